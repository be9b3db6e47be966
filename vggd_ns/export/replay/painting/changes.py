"""What in a new view was otherwise in the neighbouring frames, where no box says so. Only the frame may draw that."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.reconstruction.detail.maps import Map, softened
from vggd_ns.reconstruction.sight import dilated

Mask = Bool[Tensor, "height width"]

_MARGIN = 3
"""Pixels around a thing that moved."""
_SAME_THING = 0.2
"""Of its disparity."""
_ASIDE = 2
"""Pixels."""
_CHANGE = 0.07
"""The neighbours' say starts to fall where the blend is this far from all the frame's own colours around."""


def moved_things(seen_through: Mask, disparity: Map) -> Mask:
    """Whole things, from the pixels where a neighbour saw only air. A sliver of those is just an error at an edge.

    Wheels and feet lie too near the road to be seen through, so a thing goes on downward, as far as its depth does.
    """
    cores = ~dilated(~seen_through, 1)
    above = dilated((disparity * cores).cummax(0).values, _MARGIN)
    return dilated(cores, _MARGIN) | ((disparity - above).abs() < _SAME_THING * above)


def recolored(colors: Float[Tensor, "3 height width"], own: Float[Tensor, "3 height width"], vouched: Mask) -> Map:
    """From 0 to 1, whether a blend shows something else than the frame did, and not just the same a little aside."""
    most = torch.stack([dilated(channel, _ASIDE) for channel in torch.where(vouched, own, 1)])
    least = -torch.stack([dilated(-channel, _ASIDE) for channel in torch.where(vouched, own, 0)])
    excess = torch.maximum(colors - most, least - colors).amax(0).relu()
    return (softened(dilated(excess, 1)) / _CHANGE - 1).clamp(0, 1)
