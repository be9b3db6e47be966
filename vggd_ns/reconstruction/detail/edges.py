"""Carrying depth up to a photo's size, with its edges on the photo's."""

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.reconstruction.detail.maps import Map, blurred, filled, scaled, slope
from vggd_ns.reconstruction.detail.surfaces import EDGE, SKY, Photo, Surface
from vggd_ns.reconstruction.sight import dilated

_COLOR_SPREAD = 0.06
_STANDS_OUT = 0.04
"""How much darker than the sky around it."""
_GROWTH = 8
_FOREGROUND = 1.3
"""Doubt goes to the nearer side: a rim of background on a pole shows less than a piece of pole left behind."""


def sharpened(surface: Surface) -> Surface:
    """The network blurs an edge into a ramp, which would show as a stretched sheet. Each pixel of it takes a side."""
    disparity = _take_sides(surface, surface.disparity, surface.colors, reach=3)
    return Surface(surface.camera, _out_of_the_sky(disparity, surface.colors), surface.colors, surface.kept)


def _out_of_the_sky(disparity: Map, colors: Float[Tensor, "3 height width"]) -> Map:
    """The network leaves twigs and the tops of poles in the sky. What stands out there joins what it touches."""
    sky = disparity < 1 / SKY
    open_sky = ~dilated(~sky, 2)
    if not open_sky.any():
        return disparity
    expected = blurred(filled(colors, open_sky), 3)
    stands_out = sky & ((expected - colors).mean(0) > _STANDS_OUT)
    for _ in range(_GROWTH):
        disparity = torch.where(stands_out & (disparity < 1 / SKY), dilated(disparity, 1), disparity)
    return disparity


def enlarged(surface: Surface, photo: Photo, doublings: int) -> Surface:
    """Up to the photo's own size."""
    for _ in range(doublings):
        height, width = (min(2 * side, most) for side, most in zip(surface.camera.size, photo.camera.size))
        size = (height, width)
        if size == surface.camera.size:
            break
        colors = photo.colors(size)
        disparity = _take_sides(surface, scaled(surface.disparity, size), colors, reach=2)
        surface = Surface(photo.camera.resized(*size), disparity, colors, photo.kept_at(size))
    return surface


def span(disparity: Map) -> Map:
    """From the least to the greatest among a pixel and its neighbours."""
    return dilated(disparity, 1) + dilated(-disparity, 1)


def near_edges(disparity: Map, focal: float) -> Map:
    """Whether a pixel or one of its neighbours lies at an edge."""
    return span(disparity) * focal > 2 * EDGE


def _take_sides(coarse: Surface, smooth: Map, colors: Float[Tensor, "3 height width"], reach: int) -> Map:
    """Near an edge, the coarse pixels around a pixel vote for their own side, the more the more alike they look."""
    height, width = coarse.camera.size
    at_edge = scaled(near_edges(coarse.disparity, coarse.focal), smooth.shape, "nearest-exact") > 0
    rows, columns = at_edge.nonzero().unbind(1)
    y = (rows + 0.5) * (height / smooth.shape[0])
    x = (columns + 0.5) * (width / smooth.shape[1])
    steps = torch.arange(-reach, reach + 1, device=smooth.device)
    voter_rows = (y.long() + steps[:, None]).clamp(0, height - 1)[:, None]
    voter_columns = (x.long() + steps[:, None]).clamp(0, width - 1)[None]
    voters = (voter_rows * width + voter_columns).flatten(0, 1)
    distance = ((voter_rows + 0.5 - y).square() + (voter_columns + 0.5 - x).square()).flatten(0, 1)

    unlike = sum((own[rows, columns] - theirs.take(voters)).abs() for own, theirs in zip(colors, coarse.colors)) / 3
    steepness = (slope(coarse.disparity, 0).abs() + slope(coarse.disparity, 1).abs()) * coarse.focal / EDGE
    trust = 1 / (1 + steepness.square())
    weights = (-distance / (0.7 * reach**2) - unlike / _COLOR_SPREAD).softmax(0) * trust.take(voters)

    values = coarse.disparity.take(voters)
    near = values > (values * weights).sum(0) / weights.sum(0)
    near_wins = _FOREGROUND * (weights * near).sum(0) > (weights * ~near).sum(0)
    weights = weights * (near == near_wins)
    chosen = (values * weights).sum(0) / weights.sum(0).clamp(min=1e-30)
    for _ in range(2):  # The winning side may itself hold several depths.
        own = weights / (EDGE**2 + ((values - chosen) * coarse.focal).square())
        chosen = (values * own).sum(0) / own.sum(0).clamp(min=1e-30)
    return smooth.index_put((rows, columns), torch.maximum(chosen, values.amin(0)))
