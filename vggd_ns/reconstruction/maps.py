"""Filters on batches of image-shaped maps."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

Maps = Float[Tensor, "*batch height width"]
Masks = Bool[Tensor, "*batch height width"]


def resize(maps: Shaped[Tensor, "*batch row column"], size: tuple[int, ...], mode: str = "bilinear") -> Maps:
    """`mode` is bilinear, area or nearest-exact."""
    if maps.shape[-2:] == tuple(size):
        return maps.float()
    planes = maps.reshape(1, -1, *maps.shape[-2:]).float()
    return F.interpolate(planes, size, mode=mode).view(*maps.shape[:-2], *size)


def resize_mask(masks: Masks, size: tuple[int, ...]) -> Masks:
    return resize(masks, size, "nearest-exact") > 0


def low_pass(maps: Maps, cell: int) -> Maps:
    """Keep only what is wider than `cell` pixels."""
    coarse = tuple(max(round(side / cell), 1) for side in maps.shape[-2:])
    return resize(resize(maps, coarse, "area"), maps.shape[-2:])


def box_blur(maps: Maps) -> Maps:
    """The mean of each pixel and its eight neighbours."""
    for axis in (-2, -1):
        before, centre, after = shifts(maps, axis, 1)
        maps = before + centre + after
    return maps / 9


def median_blur(maps: Maps) -> Maps:
    """A separable 3 x 3 median."""
    for axis in (-2, -1):
        before, centre, after = shifts(maps, axis, 1)
        maps = after.clamp(torch.minimum(before, centre), torch.maximum(before, centre))
    return maps


def dilate(maps: Shaped[Tensor, "*batch height width"], radius: int) -> Shaped[Tensor, "*batch height width"]:
    """The greatest value within so many pixels. It takes booleans too."""
    for axis in (-2, -1):
        maps, *others = shifts(maps, axis, radius)
        for other in others:
            maps = torch.maximum(maps, other)
    return maps


def erode(masks: Masks, radius: int) -> Masks:
    return ~dilate(~masks, radius)


def shifts(maps: Tensor, axis: int, radius: int) -> list[Tensor]:
    """The maps shifted along an axis by each step from -radius to radius, with the border repeated."""
    count = maps.shape[axis]
    first, last = maps.narrow(axis, 0, 1), maps.narrow(axis, count - 1, 1)
    padded = torch.cat([first] * radius + [maps] + [last] * radius, dim=axis)
    return [padded.narrow(axis, start, count) for start in range(2 * radius + 1)]


def local_range(maps: Maps) -> Maps:
    """The morphological gradient: from the least to the greatest among a pixel and its neighbours."""
    return dilate(maps, 1) + dilate(-maps, 1)


def slope(maps: Maps, axis: int) -> Maps:
    """The minmod derivative: the gentler of the steps to a pixel's two neighbours, or 0 if their signs differ."""
    if maps.shape[axis] < 3:
        return torch.zeros_like(maps)
    steps = maps.diff(dim=axis)
    count = steps.shape[axis]
    before = torch.cat([steps.narrow(axis, 1, 1), steps], dim=axis)
    after = torch.cat([steps, steps.narrow(axis, count - 2, 1)], dim=axis)
    return torch.minimum(before, after).relu() + torch.maximum(before, after).clamp(max=0)


def robust_line(
    x: Float[Tensor, "row point"],
    y: Float[Tensor, "row point"],
    weights: Float[Tensor, "row point"],
    noise: Tensor | float,
) -> tuple[Float[Tensor, "row 1"], Float[Tensor, "row 1"]]:
    """Each row's gradient and intercept of least absolute error, by iteratively reweighted least squares."""

    def fit(weights: Tensor) -> tuple[Tensor, Tensor]:
        weights = weights / weights.sum(1, keepdim=True)
        mean_x, mean_y = ((weights * values).sum(1, keepdim=True) for values in (x, y))
        centred = weights * (x - mean_x)
        gradient = (centred * y).sum(1, keepdim=True) / (centred * (x - mean_x)).sum(1, keepdim=True)
        return gradient, mean_y - gradient * mean_x

    gradient, intercept = fit(weights / noise)
    for _ in range(4):
        gradient, intercept = fit(weights / ((y - gradient * x - intercept).abs() + noise))
    return gradient, intercept


def weighted_mode(
    values: Float[Tensor, "*batch candidate pixel"],
    weights: Float[Tensor, "*batch candidate pixel"],
    width: Tensor | float,
) -> Float[Tensor, "*batch pixel"]:
    """A weighted mode, by reweighting with a Cauchy kernel: the mean of the heaviest cluster."""
    mean = (values * weights).sum(-2, keepdim=True) / weights.sum(-2, keepdim=True)
    for _ in range(3):
        reweighted = weights / (values - mean).square_().add_(width**2)
        mean = (values * reweighted).sum(-2, keepdim=True) / reweighted.sum(-2, keepdim=True)
    return mean.squeeze(-2)
