"""The recorded cameras' exposures and pose errors along the path, interpolated to any view.

They depend on where a camera is and not on the time, so a car that stands sees the same street at every tick.
"""

from dataclasses import dataclass, replace

import torch.nn.functional as F
from jaxtyping import Float, Float64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.rotations import quaternion_to_matrix, rigid


@dataclass(frozen=True, eq=False)
class Calibration:
    """On the host."""

    exposure: Exposure
    """Its cameras are the knots: recorded views that lie some way apart."""
    pose_errors: Float[Tensor, "knot 6"]
    """From the true camera to the logged one, as in `small_motions`."""

    def corrected(self, cameras: Cameras) -> Cameras:
        errors = self.exposure.weights_for(cameras) @ self.pose_errors.double()
        return cameras.with_(camera_to_world=cameras.camera_to_world @ small_motions(errors))

    def transformed(self, old_to_new: Float64[Tensor, "4 4"]) -> "Calibration":
        return replace(self, exposure=self.exposure.transformed(old_to_new))


def small_motions(values: Float[Tensor, "*batch 6"]) -> Float[Tensor, "*batch 4 4"]:
    """Poses from a rotation vector of a few degrees, in radians, and a translation."""
    return rigid(quaternion_to_matrix(F.pad(values[..., :3] / 2, (1, 0), value=1.0)), values[..., 3:])
