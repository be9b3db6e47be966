"""Scores as the Omni-Scene benchmark defines them. Masks keep the car's body out."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

Images = Float[Tensor, "view 3 height width"]
Pixels = Float[Tensor, "view height width"]
Masks = Bool[Tensor, "view height width"]

MAX_LIDAR_DEPTH = 80.0
_RADIUS = 5


def _mean(values: Pixels, masks: Masks) -> Float[Tensor, " view"]:
    return (values * masks).sum((1, 2)) / masks.sum((1, 2)).clamp(min=1)


def psnr(images: Images, truth: Images, masks: Masks) -> Float[Tensor, " view"]:
    """Identical images score 100."""
    return -10 * _mean((images - truth).square().mean(1), masks).clamp(min=1e-10).log10()


def ssim(images: Images, truth: Images, masks: Masks) -> Float[Tensor, " view"]:
    """scikit-image's, with Gaussian weights: an 11-pixel window, sample covariance, and the border left out."""
    x, y = (
        (part * masks[:, None]).double() for part in (images, truth)
    )  # A GPU's float32 convolutions round too much.
    window = (-(torch.arange(-_RADIUS, _RADIUS + 1).to(x) ** 2) / (2 * 1.5**2)).softmax(0).view(1, 1, -1)
    maps = torch.stack([x, y, x * x + y * y, x * y])
    for _ in range(2):
        maps = F.conv1d(maps.reshape(-1, 1, maps.shape[-1]), window).view(*maps.shape[:-1], -1).mT
    mean_x, mean_y, squares, product = maps
    sample, power = 121 / 120, mean_x**2 + mean_y**2
    brightness = (2 * mean_x * mean_y + 0.01**2) / (power + 0.01**2)
    structure = (2 * sample * (product - mean_x * mean_y) + 0.03**2) / (sample * (squares - power) + 0.03**2)
    return _mean((brightness * structure).mean(1), masks[:, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]).float()


def depth_errors(depth: Pixels, lidar: Pixels, masks: Masks) -> tuple[float, float] | None:
    """AbsRel and the share within a factor of 1.25, with no scale alignment. None without a return under 80 m."""
    valid = masks & (lidar > 0) & (lidar < MAX_LIDAR_DEPTH)
    if not valid.any():
        return None
    ratio = depth[valid] / lidar[valid]
    return float((ratio - 1).abs().mean()), float(((ratio < 1.25) & (ratio > 1 / 1.25)).float().mean())


def relative_depth(disparity: Pixels) -> Pixels:
    """PCC's reference: each view's inverse disparity, within a range of 50 to 1, spread over 0..1."""
    low, high = disparity.amin((1, 2), keepdim=True), disparity.amax((1, 2), keepdim=True).clamp(min=1e-12)
    depth = 1 / torch.maximum(disparity, high / (high / (low + 0.001)).clamp(max=50))
    depth = depth - depth.amin((1, 2), keepdim=True)
    return depth / depth.amax((1, 2), keepdim=True).clamp(min=1e-12)


def moments(x: Float[Tensor, " sample"], y: Float[Tensor, " sample"]) -> list[float]:
    """Sums that let a correlation be pooled later, whichever process saw the samples."""
    x, y = x.double(), y.double()
    return [len(x), *torch.stack([x.sum(), y.sum(), x @ x, y @ y, x @ y]).tolist()]


def correlation(pooled: Sequence[Sequence[float]]) -> float:
    """Pearson's coefficient over all samples of several `moments`. 0 if either side is constant."""
    count, x, y, xx, yy, xy = map(math.fsum, zip(*pooled))
    spread = (count * xx - x * x) * (count * yy - y * y)
    return (count * xy - x * y) / math.sqrt(spread) if spread > 0 else 0.0
