"""The sky: a dome of Gaussians, coloured by the far pixels of all views and inpainted between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.reconstruction.drive.fusion.infinity import at_infinity
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.stretch import SKY_DISTANCE
from vggd_ns.reconstruction.frame.surfels import GAPLESS_SCALE, from_tangents
from vggd_ns.reconstruction.inpainting import ALONG_ROWS, push_pull
from vggd_ns.reconstruction.maps import erode
from vggd_ns.reconstruction.rgbd import RgbdFrame

_ROWS = 96
_DOME_GAUSSIANS = 20_000


@dataclass(frozen=True, eq=False)
class SkyMap:
    """By latitude and longitude, with z up."""

    colors: Float[Tensor, "3 cell"]
    counts: Float[Tensor, " cell"]
    """Of the pixels that saw the sky in each cell."""

    @staticmethod
    def of(views: Sequence[RgbdFrame]) -> "SkyMap":
        """Under the horizon it takes the street's colours, so that a crack in the road does not shine."""
        sums = views[0].colors.new_zeros(5, 2 * _ROWS**2)
        for view in views:
            rays, is_sky = view.cameras.to(sums.device).rays(), erode(at_infinity(view.disparity), 1)
            counts = view.valid & (is_sky | (rays[..., 2] < 0))
            values = torch.cat([view.radiance[0], counts, is_sky])
            sums.index_add_(1, _cells(rays[counts]), values[:, counts[0]])
        colors = (sums[:3] / sums[3].clamp(min=1)).view(3, _ROWS, -1)
        return SkyMap(push_pull(colors, sums[3].view(1, _ROWS, -1), ALONG_ROWS).flatten(1), sums[4])

    def towards(self, directions: Float[Tensor, "*batch 3"]) -> Float[Tensor, "3 *batch"]:
        return self.colors[:, _cells(directions)]

    def dome(self) -> Node:
        """On a Fibonacci lattice."""
        numbers = torch.arange(_DOME_GAUSSIANS, device=self.colors.device)
        z, longitudes = 1 - (2 * numbers + 1) / _DOME_GAUSSIANS, numbers * math.pi * (3 - math.sqrt(5))
        east = torch.stack([-longitudes.sin(), longitudes.cos(), torch.zeros_like(z)], dim=1)
        radii = (1 - z**2).sqrt()
        outward = torch.stack([radii * longitudes.cos(), radii * longitudes.sin(), z], dim=1)
        scale = GAPLESS_SCALE * SKY_DISTANCE * math.sqrt(4 * math.pi / _DOME_GAUSSIANS)
        north = torch.linalg.cross(outward, east)
        gaussians = from_tangents(
            SKY_DISTANCE * outward, scale * east, scale * north, self.towards(outward).T.contiguous()
        )
        return Node(gaussians, self.counts[_cells(outward)] == 0, torch.zeros_like(z))


def _cells(directions: Float[Tensor, "*batch 3"]) -> Int64[Tensor, "*batch"]:
    x, y, z = directions.unbind(-1)
    rows = (torch.atan2(torch.hypot(x, y), z) * (_ROWS / math.pi)).long().clamp(max=_ROWS - 1)
    columns = ((torch.atan2(y, x) + math.pi) * (_ROWS / math.pi)).long().clamp(max=2 * _ROWS - 1)
    return rows * 2 * _ROWS + columns
