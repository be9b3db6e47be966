"""Plain operations on image-shaped maps."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

Map = Float[Tensor, "height width"]
Maps = Float[Tensor, "*channel height width"]


def scaled(maps: Maps, size: tuple[int, ...], mode: str = "bilinear") -> Maps:
    """`mode` is bilinear, area or nearest-exact."""
    if maps.shape[-2:] == tuple(size):
        return maps.float()
    planes = maps.reshape(1, -1, *maps.shape[-2:]).float()
    return F.interpolate(planes, size, mode=mode).view(*maps.shape[:-2], *size)


def blurred(maps: Maps, cell: int) -> Maps:
    """Keep only what is wider than `cell` pixels."""
    coarse = [max(round(side / cell), 1) for side in maps.shape[-2:]]
    return scaled(scaled(maps, tuple(coarse), "area"), maps.shape[-2:])


def softened(maps: Maps) -> Maps:
    """The mean of each pixel and its eight neighbours."""
    planes = F.pad(maps.reshape(-1, *maps.shape[-2:]), (1, 1, 1, 1), "replicate")
    planes = planes[:, :-2] + planes[:, 1:-1] + planes[:, 2:]
    return ((planes[..., :-2] + planes[..., 1:-1] + planes[..., 2:]) / 9).view(maps.shape)


def filled(maps: Maps, weights: Map, steps: tuple[int, int] = (2, 2)) -> Maps:
    """Values where the weight is 1 or more, and elsewhere a smooth blend of the nearest that have weight.

    `steps` shrink the rows and the columns from each level to the next. Values carry further along the larger.
    """
    size = weights.shape
    if size == (1, 1):
        return maps
    weights = weights.float().clamp(max=1)
    coarse = tuple(-(-side // step) for side, step in zip(size, steps))
    coarse_weights = scaled(weights, coarse, "area")
    coarse_maps = scaled(maps * weights, coarse, "area") / coarse_weights.clamp(min=1e-12)
    around = scaled(filled(coarse_maps, 3 * coarse_weights), size)
    return torch.lerp(around, maps, weights)


def slope(values: Map, axis: int) -> Map:
    """The gentler of the steps to a pixel's two neighbours, or 0 if they disagree. An edge so has no slope."""
    if values.shape[axis] < 3:
        return torch.zeros_like(values)
    steps = values.diff(dim=axis)
    count = steps.shape[axis]
    before = torch.cat([steps.narrow(axis, 1, 1), steps], dim=axis)
    after = torch.cat([steps, steps.narrow(axis, count - 2, 1)], dim=axis)
    return torch.minimum(before, after).relu() - torch.maximum(before, after).neg().relu()
