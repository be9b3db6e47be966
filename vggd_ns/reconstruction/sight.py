"""Where points fall in one camera."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Cameras

NEAR = 0.1
"""Metres. A nearer point counts as behind the camera."""


@dataclass(frozen=True, eq=False)
class Sight:
    grid: Float[Tensor, "*batch 2"]
    """x and y, from -1 to 1 across the image."""
    depth: Float[Tensor, "*batch"]

    @staticmethod
    def of(points: Float[Tensor, "*batch 3"], camera: Cameras) -> "Sight":
        (places,), (depth,) = camera.project(points.reshape(-1, 3), nearest=NEAR)
        grid = places * places.new_tensor([2 / camera.width, 2 / camera.height]) - 1
        return Sight(grid.view(*points.shape[:-1], 2), depth.view(points.shape[:-1]))

    @property
    def inside(self) -> Bool[Tensor, "*batch"]:
        x, y = self.grid.unbind(-1)
        return (x.abs() < 1) & (y.abs() < 1) & (self.depth > NEAR)

    @property
    def centrality(self) -> Float[Tensor, "*batch"]:
        """1 in the image's middle, falling to 0 at its border."""
        x, y = self.grid.unbind(-1)
        return (1 - x.square()).relu() * (1 - y.square().square()).relu() * (self.depth > NEAR)

    def sample(self, maps: Float[Tensor, "*channel height width"], mode: str = "bilinear") -> Tensor:
        """The maps' values, of shape (*channel, *batch). A point outside takes those of the nearest border."""
        planes = maps.reshape(1, -1, *maps.shape[-2:]).float()
        values = F.grid_sample(planes, self.grid.reshape(1, 1, -1, 2), mode, "border", align_corners=False)
        return values.view(*maps.shape[:-2], *self.depth.shape)

    def __getitem__(self, index: int | Tensor) -> "Sight":
        return Sight(self.grid[index], self.depth[index])


def dilated(values: Float[Tensor, "height width"], reach: int) -> Float[Tensor, "height width"]:
    """The greatest value within so many pixels. It takes booleans too."""
    for axis in (0, 1):
        count = values.shape[axis]
        first, last = values.narrow(axis, 0, 1), values.narrow(axis, count - 1, 1)
        padded = torch.cat([first] * reach + [values] + [last] * reach, dim=axis)
        for start in range(2 * reach + 1):
            values = torch.maximum(values, padded.narrow(axis, start, count))
    return values
