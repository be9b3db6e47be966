"""What a rendered view is asked to match."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.reconstruction.drive.observations import Observation
from vggd_ns.reconstruction.drive.refinement.ssim import photometric_gradient
from vggd_ns.reconstruction.rgbd import SKY_DEPTH
from vggd_ns.rendering import NEAR, Render

_MIN_ALPHA = 0.05
"""A fainter pixel's depth is too noisy to have a useful gradient."""


@dataclass(frozen=True)
class Losses:
    """Weights, beside a photometric loss of 1. Each loss is a mean."""

    ssim: float = 0.3
    """Its share of the photometric loss. The rest is L1."""
    lidar: float = 0.1
    """The error in log depth at the returns."""
    prior: float = 0.04
    """The same against a keyframe's RGB-D depth, apart from its sky."""
    coverage: float = 0.05
    """The sky that shows through where either of them has a surface."""

    def __call__(self, image: Float[Tensor, "3 height width"], drawn: Render, view: Observation) -> Float[Tensor, ""]:
        """A number with the loss's gradient. Its value means nothing."""
        photo, valid = view.photo.pixels / 255, view.photo.valid
        if valid is not None:
            photo = torch.where(valid, photo, image.detach())
        gradient = photometric_gradient(image, photo, self.ssim)
        total = torch.dot(image.flatten(), (gradient if valid is None else gradient * valid).flatten()) / image.numel()

        pixels, depths = view.return_pixels, view.return_depths
        weights = torch.full_like(depths, self.lidar / max(len(depths), 1))
        if view.prior is not None:
            more_pixels, disparity = _prior_samples(view)
            pixels, depths = torch.cat([pixels, more_pixels]), torch.cat([depths, 1 / disparity])
            weights = torch.cat([weights, (disparity > 1 / SKY_DEPTH) * (self.prior / len(disparity))])
        if valid is not None:
            weights = weights * valid.take(pixels)
        alpha, depth = drawn.alpha.take(pixels), drawn.depth.take(pixels)
        error = ((depth / alpha.clamp(min=_MIN_ALPHA)).clamp(min=NEAR) / depths).log().abs() * (alpha > _MIN_ALPHA)
        return total + torch.dot(weights, error) - self.coverage * (alpha * (weights > 0)).sum() / max(len(alpha), 1)


def _prior_samples(view: Observation) -> tuple[Tensor, Tensor]:
    """The photo's pixel in the middle of each of the prior's, and the disparity there."""
    assert view.prior is not None
    rows, columns = (
        ((torch.arange(coarse, device=view.prior.device) + 0.5) * (fine / coarse)).long()
        for coarse, fine in zip(view.prior.shape, view.camera.size)
    )
    return (rows[:, None] * view.camera.width + columns).flatten(), view.prior.flatten()
