"""One Gaussian for each input pixel."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Gaussians, Views
from vggd_ns.geometry.rotations import rotate_quaternions
from vggd_ns.network.dpt import Maps
from vggd_ns.network.heads.unet import UNet
from vggd_ns.network.layers import OutputLayer, bounded, pluecker_rays, tint, unit_quaternions
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.support.errors import VggdError

_MAX_SHIFT = 4.0
"""Pixels that a Gaussian may move across its ray."""
_MAX_SLIDE = 0.25
"""How far it may move along its ray, in log depth."""
_SIZES = (0.03, 0.45, 16.0)
"""The least, first and greatest scale, in pixel footprints."""
_START_OPACITY_LOGIT = 4.0


@dataclass
class PixelHeadConfig:
    widths: tuple[int, ...] = (128, 256, 512, 512)
    """Channels of the U-Net's stages, from the full size down."""
    key_strides: tuple[int, ...] = (8, 8, 4, 2)
    """How much each stage shrinks its attention's keys. 0 leaves the attention out."""
    heads: int = 8
    """Attention heads."""


class PixelHead(nn.Module):
    def __init__(self, config: PixelHeadConfig | None, channels: int, memory: MemoryConfig) -> None:
        """With no config the head is one convolution on the features (ablations NH2 and NH3)."""
        super().__init__()
        self.unet = None
        if config is not None:
            if len(config.widths) != len(config.key_strides) or any(width % config.heads for width in config.widths):
                raise VggdError("The pixel head needs one key stride for each width, and widths that its heads divide.")
            self.embed = nn.Linear(7, channels)
            self.unet = UNet(channels, config.widths, config.key_strides, config.heads, memory)
        self.output = OutputLayer(channels if config is None else config.widths[0], 14)

    def forward(self, features: Maps, depth: Float[Tensor, "view height width"], views: Views) -> Gaussians:
        cameras = views.cameras
        if self.unet is not None:
            place = torch.cat([pluecker_rays(cameras), (depth / 20).log()[..., None]], dim=-1)
            features = self.unet(features + self.embed(place).permute(0, 3, 1, 2))
        shift, slide, size, turn, opacity, color = self.output(features.permute(0, 2, 3, 1)).split(
            (2, 1, 3, 4, 1, 3), -1
        )

        # Everything is predicted in the camera's own axes, and in units of the pixel's footprint.
        with torch.autocast(depth.device.type, enabled=False):
            axes, focal = cameras.rotations.float(), cameras.focal.float()[:, None, None]
            z = depth[..., None] * (_MAX_SLIDE * slide.tanh()).exp()
            sideways = (_MAX_SHIFT * (shift / _MAX_SHIFT).tanh() / focal) @ axes[:, None, :, :2].mT
            gaussians = Gaussians(
                means=(cameras.positions.float()[:, None, None] + z * (cameras.rays() + sideways)).flatten(0, 2),
                quats=rotate_quaternions(axes, unit_quaternions(turn).flatten(1, 2)).flatten(0, 1),
                scales=(z / focal.mean(-1, keepdim=True) * bounded(size, *_SIZES)).flatten(0, 2),
                opacities=((opacity[..., 0] + _START_OPACITY_LOGIT).sigmoid() * views.kept()).flatten(),
                colors=tint(views.images.permute(0, 2, 3, 1), color).flatten(0, 2),
            )
        return gaussians
