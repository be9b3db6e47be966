"""The Dual-Path Neck: a geometry path that also predicts depth, and an appearance path."""

import math
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Cameras
from vggd_ns.network.backbones.base import Tokens
from vggd_ns.network.backbones.loading import Pretrained
from vggd_ns.network.dpt import DepthDpt, Dpt
from vggd_ns.network.heads.composer import Composer
from vggd_ns.network.layers import Maps
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.network.parts import Kinds
from vggd_ns.network.road import Level, Plane, Road, RoadConfig


@dataclass
class NeckConfig:
    level_widths: tuple[int, int, int, int] = (256, 512, 1024, 1024)
    """Channels of a path's four levels. A geometry path that starts from VGGT's depth head has that head's widths."""
    fused_width: int = 256
    """Channels in which the levels are fused. The neck's output has half as many."""
    appearance_path: bool = True
    """Without it the heads read geometry features alone (ablations NH1 and NH2)."""
    guided_geometry: bool = False
    """Let the geometry path see the image and each ray's slope. It helps a backbone that has learned no geometry."""
    street_depth: float = 20.0
    """The metres that the depth head's unit stands for. 1 gives it no scale (ablation SW1)."""
    canonical_focal: float = 316.0
    """Depth is predicted for this focal length, in pixels at the working size, and rescaled by each camera's own."""
    road: RoadConfig = field(default_factory=RoadConfig)
    kind: str = "dual-path"
    """dual-path, or your own class as module:name."""


class Neck(nn.Module):
    """A subclass sets `channels`, makes its layers for the backbone's widths, and writes `forward`."""

    channels: int
    """Of the features that it gives to the heads."""

    def __init__(self, config: NeckConfig, pretrained: Pretrained, memory: MemoryConfig, composer: Composer) -> None:
        super().__init__()
        self.config = config
        self.memory = memory
        self.composer = composer

    def forward(
        self, tokens: Tokens, images: Maps, cameras: Cameras
    ) -> tuple[Float[Tensor, "view height width"], Maps]:
        """Float32 depth in metres, and features, both at the images' size."""
        raise NotImplementedError


class DualPathNeck(Neck):
    def __init__(self, config: NeckConfig, pretrained: Pretrained, memory: MemoryConfig, composer: Composer) -> None:
        super().__init__(config, pretrained, memory, composer)
        backbone = pretrained.backbone
        widths = (config.level_widths, config.fused_width)
        if pretrained.depth_head:
            self.geometry = DepthDpt.pretrained(pretrained.depth_head)
        else:
            self.geometry = DepthDpt(backbone.geometry_width, *widths, hidden=config.fused_width // 2)
        self.channels = self.geometry.channels
        self.guide = nn.Conv2d(4, self.channels, 3, padding=1) if config.guided_geometry else None
        self.appearance = Dpt(backbone.appearance_width, *widths, self.channels) if config.appearance_path else None
        self.detail = nn.Conv2d(3, self.channels, 3, padding=1) if config.appearance_path else None
        self.road = Road(config.road, backbone.geometry_width, config.canonical_focal) if config.road.width else None

    def forward(
        self, tokens: Tokens, images: Maps, cameras: Cameras
    ) -> tuple[Float[Tensor, "view height width"], Maps]:
        """Depth in metres, and the sum of the two paths' features. Without tokens, the appearance path is skipped."""
        images = (2 * images - 1).contiguous(memory_format=torch.channels_last)
        levels, plane = (tokens.geometry, None) if self.road is None else self.road(tokens.geometry, cameras)
        guides = torch.cat([images, (4 * cameras.rays()[:, None, ..., 2]).tanh()], dim=1)
        features = self.memory.by_view(self._geometry_path, guides, *levels)
        depth = self._metres(self.memory.by_view(self.geometry.logs, features), cameras, plane)
        if self.appearance is not None and tokens.appearance:
            features = self.memory.by_view(self._with_appearance, features, images, *tokens.appearance)
        return depth, features

    def _geometry_path(self, guides: Maps, *levels: Level) -> Maps:
        features = self.geometry(*levels, size=guides.shape[2:])
        return features if self.guide is None else features + self.guide(guides)

    def _with_appearance(self, features: Maps, images: Maps, *levels: Level) -> Maps:
        assert self.appearance is not None and self.detail is not None
        return features + self.appearance(*levels, size=images.shape[2:]) + self.detail(images)

    def _metres(self, raw: Maps, cameras: Cameras, plane: Plane | None) -> Float[Tensor, "view height width"]:
        lens = cameras.focal.float().log().mean(-1) + math.log(self.config.street_depth / self.config.canonical_focal)
        log_depth = raw[:, 0] + lens[:, None, None]
        if plane is not None:
            log_depth = plane.blend(log_depth, choice=raw[:, 1])
        return self.composer.depth(log_depth)


NECK_KINDS = Kinds("neck", Neck, {"dual-path": DualPathNeck})
