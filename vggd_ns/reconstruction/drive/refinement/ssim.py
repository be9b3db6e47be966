"""The photometric loss, L1 and SSIM, as its gradient. Refinement needs no more of it.

The window is a 7-pixel Gaussian.
"""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.support.transfers import upload_like

Image = Float[Tensor, "3 height width"]

RADIUS = 3
TAPS = np.exp(-(np.arange(-RADIUS, RADIUS + 1) ** 2) / (2 * 1.5**2))
TAPS = (TAPS / TAPS.sum()).astype(np.float32)
C1, C2 = np.float32(0.01**2), np.float32(0.03**2)


def photometric_gradient(image: Image, photo: Image, ssim_weight: float) -> Image:
    """Of the sum over all values of (1 - weight) L1 + weight (1 - SSIM). The images are padded with black."""
    if image.is_cuda:
        return gradient_in_torch(image, photo, ssim_weight)

    from vggd_ns.reconstruction.drive.refinement.ssim_cpu import gradient_on_cpu  # numba takes a second to import

    return gradient_on_cpu(image, photo, ssim_weight)


@torch.enable_grad()
def gradient_in_torch(image: Image, photo: Image, ssim_weight: float) -> Image:
    x, y = image.detach().requires_grad_(), photo
    taps = upload_like(torch.from_numpy(TAPS), x).expand(12, 1, -1)
    maps = F.conv2d(torch.cat([x, y, x * x + y * y, x * y]), taps[:, :, None], padding=(0, RADIUS), groups=12)
    mean_x, mean_y, squares, product = F.conv2d(maps, taps[..., None], padding=(RADIUS, 0), groups=12).chunk(4)
    power, c1, c2 = mean_x**2 + mean_y**2, float(C1), float(C2)
    ssim = (2 * mean_x * mean_y + c1) * (2 * (product - mean_x * mean_y) + c2) / ((power + c1) * (squares - power + c2))
    return torch.autograd.grad((1 - ssim_weight) * (x - y).abs().sum() - ssim_weight * ssim.sum(), x)[0]
