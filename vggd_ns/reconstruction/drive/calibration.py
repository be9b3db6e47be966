"""The recorded cameras' exposures and pose errors along the path, interpolated to any view.

They depend on where a camera is and not on the time, so a car that stands sees the same street at every tick.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Float64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.exposure import Exposure

_GENERATORS = torch.zeros(6, 16)
_GENERATORS[range(6), [9, 2, 4, 3, 7, 11]] = 1
_GENERATORS[range(3), [6, 8, 1]] = -1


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


def small_motions(twists: Float[Tensor, "*batch 6"]) -> Float[Tensor, "*batch 4 4"]:
    """The exponential map, of a rotation vector in radians and a translation."""
    return torch.linalg.matrix_exp((twists @ _GENERATORS.to(twists)).unflatten(-1, (4, 4)))
