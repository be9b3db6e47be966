"""The cuboid's grid of voxels, and the three planes that stand for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cuboid
from vggd_ns.support.transfers import constant

PLANES = ((0, 1), (0, 2), (1, 2))
"""The axes along each plane's rows and columns: seen from above, from the side and from the front."""

Plane = Float[Tensor, "row column channel"]


@dataclass(frozen=True)
class Grid:
    """In grid coordinates a voxel is a unit cube, and voxel i has its centre at i + 0.5."""

    cuboid: Cuboid
    counts: Sequence[int]

    @property
    def voxel_size(self) -> list[float]:
        return [(high - low) / count for low, high, count in zip(self.cuboid.low, self.cuboid.high, self.counts)]

    def shape(self, plane: int) -> tuple[int, int]:
        rows, columns = PLANES[plane]
        return self.counts[rows], self.counts[columns]

    def to_metres(self, coordinates: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
        low, size = constant([self.cuboid.low, self.voxel_size], coordinates)
        return low + coordinates * size

    def centres(self, device: torch.device) -> Float[Tensor, "x y z 3"]:
        """In metres."""
        steps = [torch.arange(count, device=device) + 0.5 for count in self.counts]
        return self.to_metres(torch.stack(torch.meshgrid(*steps, indexing="ij"), dim=-1))

    def pillars(self, plane: int, anchors: int, device: torch.device) -> Float[Tensor, "cell anchor 3"]:
        """Points spread evenly through the voxels behind each cell of a plane, in grid coordinates."""
        through = 3 - sum(PLANES[plane])
        steps = [torch.arange(count, device=device) + 0.5 for count in self.counts]
        steps[through] = torch.linspace(0.5, self.counts[through] - 0.5, anchors, device=device)
        points = torch.stack(torch.meshgrid(*steps, indexing="ij"), dim=-1)
        return points.permute(*PLANES[plane], through, 3).flatten(0, 1)

    def scatter(self, points: Float[Tensor, "point 3"], features: Float[Tensor, "point channel"]) -> list[Plane]:
        """On each plane, the mean feature of the points in each cell. Points outside the cuboid are ignored."""
        low, size, counts = constant([self.cuboid.low, self.voxel_size, self.counts], points)
        voxels = torch.minimum((points - low) / size, counts - 1).long()
        inside = self.cuboid.inside(points)
        features = features.float()
        planes = []
        for plane, (row, column) in enumerate(PLANES):
            cells = math.prod(self.shape(plane))
            index = torch.where(inside, voxels[:, row] * self.counts[column] + voxels[:, column], cells)
            totals = features.new_zeros(cells + 1, features.shape[1]).index_add(0, index, features)
            members = features.new_zeros(cells + 1).index_add(0, index, inside.float()).clamp(min=1)
            planes.append((totals / members[:, None])[:cells].unflatten(0, self.shape(plane)))
        return planes
