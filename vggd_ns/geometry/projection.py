"""Projecting points into cameras, and sampling maps there."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.support.transfers import upload_like

NEAR = 0.1
"""Metres. A nearer point counts as behind the camera."""


@dataclass(frozen=True, eq=False)
class Projection:
    grid: Float[Tensor, "view *batch 2"]
    """x and y, from -1 to 1 across the image."""
    depth: Float[Tensor, "view *batch"]

    @staticmethod
    def of(points: Float[Tensor, "#view *batch 3"], cameras: Cameras, near: float = NEAR) -> "Projection":
        """Each camera gets its own points, or all get the same. Points nearer than `near` are placed as if there."""
        pose, intrinsics = cameras.world_to_camera, cameras.intrinsics
        rows = []
        for axis, side in enumerate((cameras.width, cameras.height)):
            zoom, centre = (2 / side * intrinsics[:, axis, column, None] for column in (axis, 2))
            rows.append(torch.cat([zoom * pose[:, axis], centre - 1], dim=1))
        packed = upload_like(torch.stack([*rows, F.pad(pose[:, 2], (0, 1))], dim=1), points)

        # Coordinates come first in memory, which a CPU works through several times faster.
        planar = points.reshape(len(points), -1, 3).mT.expand(len(cameras), -1, -1)
        with torch.autocast(points.device.type, enabled=False):
            local = torch.baddbmm(packed[..., 3:4], packed[..., :3], planar)
        grid = torch.addcdiv(packed[:, :2, 4:], local[:, :2], local[:, 2:].clamp(min=near))
        shape = (len(cameras), *points.shape[1:-1])
        return Projection(grid.view(len(cameras), 2, *shape[1:]).movedim(1, -1), local[:, 2].view(shape))

    @property
    def inside(self) -> Bool[Tensor, "view *batch"]:
        x, y = self.grid.abs().unbind(-1)
        return (torch.maximum(x, y) < 1) & (self.depth > NEAR)

    def sample(
        self, maps: Tensor, mode: str = "bilinear", padding: str = "border"
    ) -> Float[Tensor, "view *channel_and_batch"]:
        """Maps of shape (view, *channel, height, width), at the points. One outside takes the border's value."""
        planes = maps.reshape(len(maps), -1, *maps.shape[-2:]).to(self.grid.dtype)
        values = F.grid_sample(planes, self.grid.reshape(len(maps), 1, -1, 2), mode, padding, align_corners=False)
        return values.view(*maps.shape[:-2], *self.depth.shape[1:])

    def select(self, points: Tensor) -> "Projection":
        """Some of a flat list of points, by their indices."""
        return Projection(self.grid.mT.index_select(2, points).mT, self.depth.index_select(1, points))
