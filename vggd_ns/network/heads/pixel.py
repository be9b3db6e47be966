"""One Gaussian for each input pixel."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Gaussians, Views
from vggd_ns.network.heads.base import Head
from vggd_ns.network.heads.composer import RAW, Composer
from vggd_ns.network.heads.unet import UNet
from vggd_ns.network.layers import Maps, OutputLayer, pluecker_rays
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.network.parts import Kinds
from vggd_ns.support.errors import VggdError


@dataclass
class PixelHeadConfig:
    widths: tuple[int, ...] = (128, 256, 512, 512)
    """Channels of the U-Net's stages, from the full size down."""
    key_strides: tuple[int, ...] = (8, 8, 4, 2)
    """How much each stage shrinks its attention's keys. 0 leaves the attention out."""
    heads: int | None = None
    """Attention heads in every stage; Omni-Scene has 8. None gives each stage as many as `head_width` allows."""
    depth_unit: float = 20.0
    """The U-Net reads the logarithm of depth over this many metres."""
    head_width: int = 64
    """Channels of an attention head, unless `heads` is given. Narrow heads are slow: each takes its own softmax."""
    kind: str = "unet"
    """unet, or your own class as module:name."""

    def heads_by_stage(self) -> list[int]:
        return [self.heads or max(width // self.head_width, 1) for width in self.widths]


class PixelHead(Head):
    config: PixelHeadConfig

    def __init__(
        self, config: PixelHeadConfig, channels: int, memory: MemoryConfig, composer: Composer, direct: bool = False
    ) -> None:
        """A `direct` head is one convolution on the features (ablations NH2 and NH3)."""
        super().__init__(config, channels, memory, composer)
        self.unet = None
        if not direct:
            heads = config.heads_by_stage()
            if len(heads) != len(config.key_strides) or any(width % n for width, n in zip(config.widths, heads)):
                raise VggdError("The pixel head needs one key stride for each width, and widths that its heads divide.")
            self.embed = nn.Linear(7, channels)
            self.unet = UNet(channels, config.widths, config.key_strides, heads, memory)
        self.output = OutputLayer(channels if direct else config.widths[0], RAW)

    def forward(self, features: Maps, depth: Float[Tensor, "view height width"], views: Views) -> Gaussians:
        if self.unet is not None:
            log_depth = (depth / self.config.depth_unit).log()
            place = torch.cat([pluecker_rays(views.cameras), log_depth[..., None]], dim=-1)
            features = self.unet(features + self.embed(place).permute(0, 3, 1, 2))
        return self.composer.pixels(self.output(features.permute(0, 2, 3, 1)), depth, views)


PIXEL_KINDS = Kinds("pixel head", Head, {"unet": PixelHead})
