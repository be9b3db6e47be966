"""Which returns each camera sees, and which lie nearest to each pixel."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras

NEAREST = 1.0
"""Metres. Nearer returns are of the car itself."""
_GAP = (0.03, 0.015)
"""Radians, down and across, within which a surface's returns find their neighbours."""
_NEARER = 0.8


@dataclass(frozen=True, eq=False)
class Returns:
    """One camera's, at most one in a pixel."""

    pixels: Int64[Tensor, " seen"]
    """Counted by row, then column."""
    points: Float[Tensor, "seen 3"]
    depth: Float[Tensor, " seen"]


def pixels_of(
    points: Float[Tensor, "point 3"], camera: Cameras
) -> tuple[Int64[Tensor, " inside"], Int64[Tensor, " inside"], Float[Tensor, " inside"]]:
    """The points that fall in one camera's image: their numbers, their pixels and their depths."""
    (places,), (depth,) = camera.project(points)
    x, y = places.unbind(1)
    inside = ((depth > NEAREST) & (x >= 0) & (y >= 0) & (x < camera.width) & (y < camera.height)).nonzero()[:, 0]
    return inside, y[inside].long() * camera.width + x[inside].long(), depth[inside]


def seen_returns(points: Float[Tensor, "point 3"], camera: Cameras, kept: Bool[Tensor, "height width"]) -> Returns:
    """The nearest return in each pixel, unless something that the LiDAR saw past hides it from the camera."""
    numbers, pixels, depth = pixels_of(points, camera)
    disparity = depth.new_zeros(kept.numel()).scatter_reduce(0, pixels, 1 / depth, "amax")
    nearest = 1 / depth == disparity[pixels]
    owners = pixels.new_full((kept.numel(),), -1).scatter_reduce(0, pixels[nearest], numbers[nearest], "amax")
    hidden = _hidden(disparity.view(kept.shape), float(camera.focal.mean()))
    seen = ((owners >= 0) & (kept & ~hidden).flatten()).nonzero()[:, 0]
    return Returns(seen, points[owners[seen]], 1 / disparity[seen])


def _hidden(disparity: Float[Tensor, "height width"], focal: float) -> Bool[Tensor, "height width"]:
    """Much nearer returns lie on all four diagonals. The road has none above it, and a wall none on its far side."""
    down, across = (max(round(gap * focal), 1) for gap in _GAP)
    padded = F.pad(disparity, (across, across, down, down))
    quadrants = padded.unfold(0, down + 1, 1).amax(-1).unfold(1, across + 1, 1).amax(-1)
    above_and_below = torch.minimum(quadrants[:-down], quadrants[down:])
    return _NEARER * torch.minimum(above_and_below[:, :-across], above_and_below[:, across:]) > disparity


def nearest_returns(
    pixels: Int64[Tensor, " seen"], size: tuple[int, int]
) -> tuple[Int64[Tensor, "height width"], Float[Tensor, "height width"]]:
    """For each pixel, the number of about the nearest return, and how many pixels away that is."""
    height, width = size
    rows = torch.arange(height, device=pixels.device, dtype=torch.float32)[:, None]
    columns = torch.arange(width, device=pixels.device, dtype=torch.float32)
    numbers = pixels.new_full((height * width,), -1)
    numbers[pixels] = torch.arange(len(pixels), device=pixels.device)
    hit = numbers.view(size) >= 0

    # Exactly within each column, then by jumps of falling length along each row.
    far = 10.0 * (height + width)
    above = torch.where(hit, rows, -far).cummax(0).values
    below = torch.where(hit, rows, far).flip(0).cummin(0).values.flip(0)
    best = torch.stack([torch.where(rows - above <= below - rows, above, below), columns.expand(size)])
    squared = (best[0] - rows).square()
    for power in reversed(range(width.bit_length())):
        for jump in (2**power, -(2**power)):
            other = best.roll(jump, -1)
            other_squared = (other[0] - rows).square() + (other[1] - columns).square()
            best = torch.where(other_squared < squared, other, best)
            squared = torch.minimum(other_squared, squared)
    return numbers[(best[0].clamp(0, height - 1) * width + best[1]).long()].clamp(min=0), squared.sqrt()
