"""Scores as the Omni-Scene benchmark defines them. Masks keep the car's body out.

torchmetrics is imported where it is used, since that takes seconds and every nerfstudio command imports this.
"""

import math
from collections.abc import Sequence

import torch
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
    from torchmetrics.functional.image import peak_signal_noise_ratio

    kept = masks[:, None]
    whole = peak_signal_noise_ratio(images * kept, truth * kept, data_range=1.0, reduction="none", dim=(1, 2, 3))
    share_kept = masks.sum((1, 2)).clamp(min=1) / masks[0].numel()
    return (whole + 10 * share_kept.log10()).clamp(max=100)


def ssim(images: Images, truth: Images, masks: Masks) -> Float[Tensor, " view"]:
    """scikit-image's, with Gaussian weights: an 11-pixel window, sample covariance, and the border left out."""
    x = (images * masks[:, None]).double()  # The variances are small differences of large sums.
    y = (truth * masks[:, None]).double()
    mean_x, mean_y, squares, product = map(_blurred, (x, y, x * x + y * y, x * y))
    sample = 121 / 120
    power = mean_x**2 + mean_y**2
    brightness = (2 * mean_x * mean_y + 0.01**2) / (power + 0.01**2)
    structure = (2 * sample * (product - mean_x * mean_y) + 0.03**2) / (sample * (squares - power) + 0.03**2)
    return _mean((brightness * structure).mean(1), masks[:, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]).float()


def _blurred(maps: Images) -> Float[Tensor, "view 3 inner_height inner_width"]:
    """As a sum of shifted maps, since a float64 convolution holds a copy for each weight."""
    weights = [math.exp(-(offset**2) / (2 * 1.5**2)) for offset in range(-_RADIUS, _RADIUS + 1)]
    for axis in (2, 3):
        length = maps.shape[axis] - 2 * _RADIUS
        total = torch.zeros_like(maps.narrow(axis, 0, length))
        for start, weight in enumerate(weights):
            total.add_(maps.narrow(axis, start, length), alpha=weight / sum(weights))
        maps = total
    return maps


def depth_errors(depth: Pixels, lidar: Pixels, masks: Masks) -> tuple[float, float] | None:
    """AbsRel and the share within a factor of 1.25, with no scale alignment. None without a return under 80 m."""
    from torchmetrics.functional import mean_absolute_percentage_error

    valid = masks & (lidar > 0) & (lidar < MAX_LIDAR_DEPTH)
    if not valid.any():
        return None
    predicted, measured = depth[valid], lidar[valid]
    ratio = predicted / measured
    close = (ratio < 1.25) & (ratio > 1 / 1.25)
    return float(mean_absolute_percentage_error(predicted, measured)), float(close.float().mean())


def relative_depth(disparity: Pixels) -> Pixels:
    """PCC's reference: each view's inverse disparity, within a range of 50 to 1, spread over 0..1."""
    low = disparity.amin((1, 2), keepdim=True)
    high = disparity.amax((1, 2), keepdim=True).clamp(min=1e-12)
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
