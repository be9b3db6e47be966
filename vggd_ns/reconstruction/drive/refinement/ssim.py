"""The photometric loss, L1 and SSIM, as its gradient. Refinement needs no more of it.

The window is a 7-pixel Gaussian. A CPU runs it as one compiled kernel, since its convolutions would cost more than
the rendering.
"""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Float32
from numba import njit
from torch import Tensor

from vggd_ns.rendering.cpu.rasterise import share
from vggd_ns.support.transfers import upload_like

Image = Float[Tensor, "3 height width"]
_Plane = Float32[np.ndarray, "height width"]

_RADIUS = 3
_TAPS = np.exp(-(np.arange(-_RADIUS, _RADIUS + 1) ** 2) / (2 * 1.5**2))
_TAPS = np.float32(_TAPS / _TAPS.sum())
_C1, _C2 = np.float32(0.01**2), np.float32(0.03**2)

_kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})


def photometric_gradient(image: Image, photo: Image, ssim_weight: float) -> Image:
    """Of the sum over all values of (1 - weight) L1 + weight (1 - SSIM). The images are padded with black."""
    if image.is_cuda:
        return gradient_in_torch(image, photo, ssim_weight)
    ours, theirs = image.detach().contiguous().numpy(), photo.contiguous().numpy()
    gradient = np.empty_like(ours)
    share(
        lambda channel: _gradient(ours[channel], theirs[channel], np.float32(ssim_weight), gradient[channel]), range(3)
    )
    return torch.from_numpy(gradient)


@torch.enable_grad()
def gradient_in_torch(image: Image, photo: Image, ssim_weight: float) -> Image:
    x, y = image.detach().requires_grad_(), photo
    taps = upload_like(torch.from_numpy(_TAPS), x).expand(12, 1, -1)
    maps = F.conv2d(torch.cat([x, y, x * x + y * y, x * y]), taps[:, :, None], padding=(0, _RADIUS), groups=12)
    mean_x, mean_y, squares, product = F.conv2d(maps, taps[..., None], padding=(_RADIUS, 0), groups=12).chunk(4)
    power, c1, c2 = mean_x**2 + mean_y**2, float(_C1), float(_C2)
    ssim = (2 * mean_x * mean_y + c1) * (2 * (product - mean_x * mean_y) + c2) / ((power + c1) * (squares - power + c2))
    return torch.autograd.grad((1 - ssim_weight) * (x - y).abs().sum() - ssim_weight * ssim.sum(), x)[0]


@_kernel
def _blur_row(padded: Float32[np.ndarray, " padded"], out: Float32[np.ndarray, " width"]) -> None:
    for x in range(len(out)):
        total = np.float32(0)
        for tap in range(2 * _RADIUS + 1):
            total += _TAPS[tap] * padded[x + tap]
        out[x] = total


@_kernel
def _gradient(ours: _Plane, theirs: _Plane, weight: float, out: _Plane) -> None:
    height, width = ours.shape
    two = np.float32(2)
    padded, means = np.zeros((4, width + 2 * _RADIUS), np.float32), np.empty((4, width), np.float32)
    inner = [padded[plane][_RADIUS : _RADIUS + width] for plane in range(4)]
    # SSIM's derivatives by the local means of x, of x x + y y, and of x y.
    slopes = np.empty((3, height, width), np.float32)

    for row in range(height):
        padded[:] = 0
        sum_x, sum_y, sum_squares, sum_product = inner[0], inner[1], inner[2], inner[3]
        for other in range(max(row - _RADIUS, 0), min(row + _RADIUS + 1, height)):
            tap, xs, ys = _TAPS[other - row + _RADIUS], ours[other], theirs[other]
            for n in range(width):
                sum_x[n] += tap * xs[n]
                sum_y[n] += tap * ys[n]
            for n in range(width):
                sum_squares[n] += tap * (xs[n] * xs[n] + ys[n] * ys[n])
                sum_product[n] += tap * xs[n] * ys[n]
        for plane in range(4):
            _blur_row(padded[plane], means[plane])
        by_mean, by_squares, by_product = slopes[0, row], slopes[1, row], slopes[2, row]
        for n in range(width):
            x, y = means[0, n], means[1, n]
            power = x * x + y * y
            a, b = two * x * y + _C1, two * (means[3, n] - x * y) + _C2
            c, d = power + _C1, means[2, n] - power + _C2
            inverse = np.float32(1) / (c * d)
            ssim = a * b * inverse
            by_mean[n] = two * inverse * (y * (b - a) - ssim * x * (d - c))
            by_squares[n] = -ssim * c * inverse
            by_product[n] = two * a * inverse

    for row in range(height):
        padded[:] = 0
        for plane in range(3):
            total = inner[plane]
            for other in range(max(row - _RADIUS, 0), min(row + _RADIUS + 1, height)):
                tap, values = _TAPS[other - row + _RADIUS], slopes[plane, other]
                for n in range(width):
                    total[n] += tap * values[n]
            _blur_row(padded[plane], means[plane])
        xs, ys, gradients = ours[row], theirs[row], out[row]
        for n in range(width):
            ssim_slope = means[0, n] + two * xs[n] * means[1, n] + ys[n] * means[2, n]
            sign = np.float32(xs[n] > ys[n]) - np.float32(xs[n] < ys[n])
            gradients[n] = sign - weight * (sign + ssim_slope)
