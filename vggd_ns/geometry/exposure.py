"""The recorded cameras' exposures, interpolated to any other view."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.support.transfers import upload_like

_ZOOM_WEIGHT = 0.2
"""The radians of turn that count as much as a factor of e in the focal length."""
_POSITION_WEIGHT = 0.02
"""The radians of turn that count as much as a metre. It tells the two cameras of a stereo pair apart."""


def view_coordinates(cameras: Cameras) -> Float[Tensor, "view 7"]:
    """Direction, position and zoom, scaled so that the distance between two views says how unlike they are."""
    zoom = (cameras.focal[:, :1] / cameras.width).log()
    return torch.cat([cameras.rotations[:, :, 2], _POSITION_WEIGHT * cameras.positions, _ZOOM_WEIGHT * zoom], dim=1)


def view_distances(camera: Cameras, recorded: Cameras) -> Float[Tensor, " view"]:
    """How unlike one camera each of the recorded ones is."""
    return (view_coordinates(recorded) - view_coordinates(camera)).norm(dim=1)


@dataclass(frozen=True, eq=False)
class Exposure:
    cameras: Cameras
    """The recorded ones, in the Gaussians' world and on the host. Their size does not matter."""
    gains: Float[Tensor, "view 3"]
    """A camera's photo is the Gaussians' colours times its gain."""

    @staticmethod
    def of(cameras: Sequence[Cameras], gains: Float[Tensor, "view 3"]) -> "Exposure":
        return Exposure(Cameras.cat([camera.resized(1, 1) for camera in cameras]).to("cpu"), gains.cpu())

    def transformed(self, old_to_new: Float[Tensor, "4 4"]) -> "Exposure":
        return Exposure(self.cameras.transformed(old_to_new), self.gains)

    def weights_for(self, cameras: Cameras) -> Float[Tensor, "view recorded"]:
        """A recorded camera gets its own weight alone, and a view between several a smooth blend."""
        views = view_coordinates(cameras)
        recorded = upload_like(view_coordinates(self.cameras), views)
        return _inverse_distance_weights((views[:, None] - recorded).square().sum(-1))

    def gains_for(self, cameras: Cameras) -> Float[Tensor, "view 3"]:
        return self._interpolated(self.weights_for(cameras)).float()

    def at(self, cameras: Sequence[Cameras]) -> "Exposure":
        """The gains of these cameras alone."""
        return Exposure.of(cameras, torch.cat([self.gains_for(camera) for camera in cameras]))

    def gains_towards(self, offsets: Float[Tensor, "point 3"]) -> Float[Tensor, "point 3"]:
        """The gain of a view from the rig's middle along each offset."""
        directions = upload_like(self.cameras.rotations[:, :, 2], offsets)
        return self._interpolated(
            _inverse_distance_weights((2 - 2 * F.normalize(offsets, dim=1) @ directions.T).relu())
        )

    def _interpolated(self, weights: Float[Tensor, "query view"]) -> Float[Tensor, "query 3"]:
        return (weights @ upload_like(self.gains.log(), weights)).exp()


def _inverse_distance_weights(squared_distances: Float[Tensor, "query view"]) -> Float[Tensor, "query view"]:
    """With a power of 4, which is flat around each camera."""
    weights = (squared_distances + 1e-6).pow(-2)
    return weights / weights.sum(1, keepdim=True)
