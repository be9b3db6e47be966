"""LiDAR returns as sparse depth maps: a z-buffer, and a filter for the returns that a camera cannot see."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.geometry.projection import Projection

MIN_DEPTH = 1.0
"""Metres. Nearer returns are of the car itself."""
_BEAM_GAP = (0.03, 0.015)
"""Radians, down and across, within which a surface's returns find their neighbours. nuScenes' beams are 0.023 apart."""
_OCCLUDER_RATIO = 0.8
"""A return can occlude another if it has less than this share of its depth."""


def pixel_indices(
    points: Float[Tensor, "point 3"], cameras: Cameras
) -> tuple[Int64[Tensor, "view point"], Float[Tensor, "view point"]]:
    """Each point's pixel, counted by row and then column, and its depth. Outside an image it is one past the last."""
    height, width = cameras.size
    projection = Projection.of(points[None], cameras)
    x, y = (projection.grid + 1).unbind(-1)
    pixels = (y * (height / 2)).long().clamp_(max=height - 1) * width + (x * (width / 2)).long().clamp_(max=width - 1)
    return torch.where(projection.inside & (projection.depth > MIN_DEPTH), pixels, height * width), projection.depth


def visible_returns(
    points: Float[Tensor, "point 3"], cameras: Cameras
) -> tuple[Float[Tensor, "view height width"], Int64[Tensor, "view height width"]]:
    """The depth of the nearest return in each pixel, or 0, and that return's index. Occluded returns are left out.

    With the cameras on the host, it makes no host sync.
    """
    pixels, depth = pixel_indices(points, cameras)
    z_buffer = depth.new_full((len(cameras), cameras.height * cameras.width + 1), torch.inf)
    z_buffer.scatter_reduce_(1, pixels, depth, "amin")
    winners = torch.arange(len(points), device=points.device) * (depth == z_buffer.gather(1, pixels))
    indices = torch.zeros_like(z_buffer, dtype=torch.long).scatter_reduce_(1, pixels, winners, "amax")

    nearest, indices = (values[:, :-1].reshape(-1, *cameras.size) for values in (z_buffer, indices))
    return nearest.masked_fill(nearest.isinf() | _occluded(nearest, cameras), 0), indices


def _occluded(depth: Float[Tensor, "view height width"], cameras: Cameras) -> Bool[Tensor, "view height width"]:
    """The LiDAR sees past things that block a camera. Such a return has much nearer ones on all four diagonals.

    The road has none above it, and a slanting wall none on its far side, so both stay.
    """
    windows = [tuple(max(round(gap * focal), 1) for gap in _BEAM_GAP) for focal in cameras.focal.mean(1).tolist()]
    occluders = {}
    for down, across in set(windows):
        padded = F.pad(depth, (across, across, down, down), value=torch.inf)
        quadrants = padded.unfold(1, down + 1, 1).amin(-1).unfold(2, across + 1, 1).amin(-1)
        above_and_below = torch.maximum(quadrants[:, :-down], quadrants[:, down:])
        occluders[down, across] = torch.maximum(above_and_below[..., :-across], above_and_below[..., across:])
    return torch.stack([occluders[window][view] for view, window in enumerate(windows)]) < _OCCLUDER_RATIO * depth
