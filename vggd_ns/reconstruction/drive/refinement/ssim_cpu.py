"""The photometric loss's gradient as a compiled kernel. A CPU's convolutions would cost more than the rendering."""

import numpy as np
import torch
from jaxtyping import Float32
from numba import njit

from vggd_ns.reconstruction.drive.refinement.ssim import C1, C2, RADIUS, TAPS, Image
from vggd_ns.rendering.cpu.rasterise import share

_Plane = Float32[np.ndarray, "height width"]

_kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})


def gradient_on_cpu(image: Image, photo: Image, ssim_weight: float) -> Image:
    ours, theirs = image.detach().contiguous().numpy(), photo.contiguous().numpy()
    gradient = np.empty_like(ours)
    share(
        lambda channel: _gradient(ours[channel], theirs[channel], np.float32(ssim_weight), gradient[channel]), range(3)
    )
    return torch.from_numpy(gradient)


@_kernel
def _blur_row(padded: Float32[np.ndarray, " padded"], out: Float32[np.ndarray, " width"]) -> None:
    for x in range(len(out)):
        total = np.float32(0)
        for tap in range(2 * RADIUS + 1):
            total += TAPS[tap] * padded[x + tap]
        out[x] = total


@_kernel
def _gradient(ours: _Plane, theirs: _Plane, weight: np.float32, out: _Plane) -> None:
    height, width = ours.shape
    two = np.float32(2)
    padded, means = np.zeros((4, width + 2 * RADIUS), np.float32), np.empty((4, width), np.float32)
    inner = [padded[plane][RADIUS : RADIUS + width] for plane in range(4)]
    # SSIM's derivatives by the local means of x, of x x + y y, and of x y.
    slopes = np.empty((3, height, width), np.float32)

    for row in range(height):
        padded[:] = 0
        sum_x, sum_y, sum_squares, sum_product = inner[0], inner[1], inner[2], inner[3]
        for other in range(max(row - RADIUS, 0), min(row + RADIUS + 1, height)):
            tap, xs, ys = TAPS[other - row + RADIUS], ours[other], theirs[other]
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
            a, b = two * x * y + C1, two * (means[3, n] - x * y) + C2
            c, d = power + C1, means[2, n] - power + C2
            inverse = np.float32(1) / (c * d)
            ssim = a * b * inverse
            by_mean[n] = two * inverse * (y * (b - a) - ssim * x * (d - c))
            by_squares[n] = -ssim * c * inverse
            by_product[n] = two * a * inverse

    for row in range(height):
        padded[:] = 0
        for plane in range(3):
            total = inner[plane]
            for other in range(max(row - RADIUS, 0), min(row + RADIUS + 1, height)):
                tap, values = TAPS[other - row + RADIUS], slopes[plane, other]
                for n in range(width):
                    total[n] += tap * values[n]
            _blur_row(padded[plane], means[plane])
        xs, ys, gradients = ours[row], theirs[row], out[row]
        for n in range(width):
            ssim_slope = means[0, n] + two * xs[n] * means[1, n] + ys[n] * means[2, n]
            sign = np.float32(xs[n] > ys[n]) - np.float32(xs[n] < ys[n])
            gradients[n] = sign - weight * (sign + ssim_slope)
