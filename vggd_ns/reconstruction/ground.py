"""The ground plane, by RANSAC."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.support.transfers import upload_like

ON_GROUND = 0.2
"""Metres above the plane, up to which a point is of the ground: a kerb is."""
_RADIUS = 25.0
"""Metres within which the road counts as a plane."""
_CAMERA_HEIGHTS = (0.3, 6.0)
_MAX_TILT = math.radians(30)
"""Against the rig frame, which may lean with the cameras."""
_INLIER_DISTANCE = 0.08
_UNDERGROUND = 0.3
_LEAST_POINTS = 30
_SAMPLES = 2000
_HYPOTHESES = 256


@dataclass(frozen=True, eq=False)
class Ground:
    """In the rig frame, on the host."""

    normal: Float[Tensor, "3"]
    clearance: float
    """The height of the rig frame's origin."""

    def height(self, points: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch"]:
        return points @ upload_like(self.normal, points) + self.clearance

    def disparity(self, cameras: Cameras, device: torch.device) -> Float[Tensor, "view height width"]:
        """One over the depth at which each pixel's ray meets the plane. Negative above the horizon."""
        cameras = cameras.to(device)
        rays, heights = cameras.rays(), self.height(cameras.positions.float()).clamp(min=0.1)
        return -(rays @ upload_like(self.normal, rays)) / heights[:, None, None]


def find_ground(points: Float[Tensor, "*batch 3"], valid: Bool[Tensor, "*batch"] | bool = True) -> Ground | None:
    """The nearly level plane under the cameras that holds the most points and has the fewest beneath it."""
    points = points[valid & (points[..., 2] < 0) & (points[..., :2].norm(dim=-1) < _RADIUS)].cpu()
    if len(points) < _LEAST_POINTS:
        return None
    points = points[torch.randint(len(points), (_SAMPLES,), generator=torch.Generator().manual_seed(0))]
    first, second, third = points[: 3 * _HYPOTHESES].chunk(3)
    normals = F.normalize(torch.linalg.cross(second - first, third - first), dim=1)
    normals = normals * normals[:, 2:].sign()
    clearances = -(normals * first).sum(1)
    heights = points @ normals.T + clearances
    support = (heights.abs() < _INLIER_DISTANCE).sum(0) - 2 * (heights < -_UNDERGROUND).sum(0)
    lowest, highest = _CAMERA_HEIGHTS
    support = support * ((normals[:, 2] > math.cos(_MAX_TILT)) & (clearances > lowest) & (clearances < highest))
    if support.max() < _SAMPLES // 20:
        return None

    # A least-squares plane through the inliers.
    inliers = points[heights[:, support.argmax()].abs() < 2 * _INLIER_DISTANCE]
    normal = torch.linalg.eigh(torch.cov(inliers.T)).eigenvectors[:, 0]
    normal = normal * normal[2].sign()
    return Ground(normal, float(-inliers.mean(0) @ normal)) if normal[2] > math.cos(_MAX_TILT) else None
