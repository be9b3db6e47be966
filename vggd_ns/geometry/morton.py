"""The Morton curve, along which neighbours in space are mostly neighbours in a list."""

import torch
from jaxtyping import Int64
from torch import Tensor

_BITS = 21
_SPREAD = (
    (32, 0x1F00000000FFFF),
    (16, 0x1F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)
"""Shifts and masks that put two zeros between the bits of a number."""


def morton_order(cells: Int64[Tensor, "point 3"], groups: Int64[Tensor, " point"]) -> Int64[Tensor, " point"]:
    """By group, and then along the curve. Cells that are two million apart wrap around."""
    spread = cells & (2**_BITS - 1)
    for shift, mask in _SPREAD:
        spread = (spread | spread << shift) & mask
    order = torch.argsort(spread[:, 0] | spread[:, 1] << 1 | spread[:, 2] << 2, stable=True)
    return order[torch.argsort(groups[order], stable=True)]
