"""A feature transform that a GPU can run: the nearest set pixel of a mask, for every pixel."""

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor


def nearest_set_pixel(
    mask: Bool[Tensor, "view height width"],
) -> tuple[Int64[Tensor, "view height width"], Float[Tensor, "view height width"]]:
    """The index of about the nearest, counted by row and then column, and its distance in pixels."""
    _, height, width = mask.shape
    rows = torch.arange(height, device=mask.device, dtype=torch.float32)[:, None]
    columns = torch.arange(width, device=mask.device, dtype=torch.float32)

    # Exactly within each column.
    far = 10.0 * (height + width)
    above = torch.where(mask, rows, -far).cummax(1).values
    below = torch.where(mask, rows, far).flip(1).cummin(1).values.flip(1)
    best = torch.stack([torch.where(rows - above <= below - rows, above, below), columns.expand(mask.shape)])

    # Jump flooding along each row.
    squared = (best[0] - rows).square()
    for power in reversed(range(width.bit_length())):
        for jump in (2**power, -(2**power)):
            other = best.roll(jump, -1)
            other_squared = (other[0] - rows).square() + (other[1] - columns).square()
            best = torch.where(other_squared < squared, other, best)
            squared = torch.minimum(other_squared, squared)
    return (best[0].clamp(0, height - 1) * width + best[1]).long(), squared.sqrt()
