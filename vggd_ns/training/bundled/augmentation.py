"""Mirroring and photometric changes, on the device that holds the images."""

from dataclasses import replace
from random import Random

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.augmentation import mirrored
from vggd_ns.geometry import Bin, Views
from vggd_ns.training.bundled.recipe import PhotometricConfig

Images = Float[Tensor, "view 3 height width"]


def augmented_views(views: Views, config: PhotometricConfig, random: Random) -> Views:
    """Each view is changed in its own way."""
    generator = torch.Generator(views.images.device).manual_seed(random.getrandbits(32))
    draws = torch.rand((len(views), 8, 1, 1), generator=generator, device=generator.device)
    images = _recolored(views.images, config, draws[:, :6])
    blur, noise = draws[:, 6:].pow(3).split(1, dim=1)  # Most views get little of either.
    images = images.lerp(F.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False), config.blur * blur)
    images = images + config.noise * noise * torch.randn(images.shape, generator=generator, device=generator.device)
    views = replace(views, images=images.clamp(0, 1))
    return mirrored(views) if random.random() < 0.5 else views


def augmented_bin(bin: Bin, config: PhotometricConfig, random: Random) -> Bin:
    """All views are changed alike. They are also the targets, so they get no blur or noise."""
    generator = torch.Generator(bin.context.images.device).manual_seed(random.getrandbits(32))
    draws = torch.rand((1, 6, 1, 1), generator=generator, device=generator.device)
    bin = bin.map(lambda views: replace(views, images=_recolored(views.images, config, draws)))
    return bin.map(mirrored) if random.random() < 0.5 else bin


def _recolored(images: Images, config: PhotometricConfig, draws: Float[Tensor, "#view 6 1 1"]) -> Images:
    """`draws` are uniform in 0..1."""
    gamma, gain, saturation, tint = (2 * draws - 1).split([1, 1, 1, 3], dim=1)
    images = images.clamp(min=0) ** (config.gamma * gamma).exp() * (config.gain * gain + config.tint * tint).exp()
    return images.mean(1, keepdim=True).lerp(images, (config.saturation * saturation).exp()).clamp(0, 1)
