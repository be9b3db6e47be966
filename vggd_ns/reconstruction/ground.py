"""The plane that the car stands on."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras

_REACH = 25.0
"""Metres within which the road counts as a plane."""
_CAMERA_HEIGHTS = (0.3, 6.0)
_MAX_TILT = math.radians(30)
"""Against the rig frame, which leans with the cameras."""
_ON_PLANE = 0.08
_UNDER_PLANE = 0.3
_LEAST_POINTS = 30
_SAMPLES = 2000
_TRIES = 256


@dataclass(frozen=True, eq=False)
class Ground:
    """In the rig frame."""

    normal: Float[Tensor, "3"]
    clearance: Float[Tensor, ""]
    """The height of the frame's origin."""

    def height(self, points: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch"]:
        return points @ self.normal + self.clearance

    def disparity(self, cameras: Cameras) -> Float[Tensor, "view height width"]:
        """One over the depth at which each pixel's ray meets the plane. Negative above the horizon."""
        heights = self.height(cameras.positions.float()).clamp(min=0.1)
        return -(cameras.rays() @ self.normal) / heights[:, None, None]


def find_ground(points: Float[Tensor, "point 3"]) -> Ground | None:
    """The nearly level plane under the cameras that holds the most points and has the fewest beneath it."""
    points = points[(points[:, 2] < 0) & (points[:, :2].norm(dim=1) < _REACH)]
    if len(points) < _LEAST_POINTS:
        return None
    generator = torch.Generator().manual_seed(0)
    points = points[torch.randint(len(points), (_SAMPLES,), generator=generator).to(points.device)]
    first, second, third = points[: 3 * _TRIES].chunk(3)
    normals = F.normalize(torch.linalg.cross(second - first, third - first), dim=1)
    normals = normals * normals[:, 2:].sign()
    clearances = -(normals * first).sum(1)
    heights = points @ normals.T + clearances
    support = (heights.abs() < _ON_PLANE).sum(0) - 2 * (heights < -_UNDER_PLANE).sum(0)
    lowest, highest = _CAMERA_HEIGHTS
    plausible = (normals[:, 2] > math.cos(_MAX_TILT)) & (clearances > lowest) & (clearances < highest)
    support = support * plausible
    if support.max() < _SAMPLES // 20:
        return None
    on_plane = points[heights[:, support.argmax()].abs() < 2 * _ON_PLANE]
    middle = on_plane.mean(0)
    normal = torch.linalg.eigh(torch.cov(on_plane.T)).eigenvectors[:, 0]
    normal = normal * normal[2].sign()
    return Ground(normal, -middle @ normal) if normal[2] > math.cos(_MAX_TILT) else None
