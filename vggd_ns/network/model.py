"""The whole network: a frame's images and cameras in, Gaussians out."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor, nn

from vggd_ns.geometry import Reconstruction, Views
from vggd_ns.network.backbones.loading import BackboneConfig, Pretrained, load_backbone
from vggd_ns.network.heads.pixel import PixelHead, PixelHeadConfig
from vggd_ns.network.heads.shell import Shell
from vggd_ns.network.heads.volume import VolumeHead, VolumeHeadConfig
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.network.neck import DualPathNeck, NeckConfig
from vggd_ns.support.errors import VggdError


@dataclass
class NetworkConfig:
    """The defaults are the paper's size."""

    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    neck: NeckConfig = field(default_factory=NeckConfig)
    pixel: PixelHeadConfig = field(default_factory=PixelHeadConfig)
    volume: VolumeHeadConfig = field(default_factory=VolumeHeadConfig)
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    decoder: Literal["pixel-volume", "direct"] = "pixel-volume"
    """`direct` puts one convolution in place of both heads (ablations NH2 and NH3)."""
    shell: int = 0
    """Gaussians in a far sphere behind everything. The paper has none."""
    bfloat16: bool = True
    """Run the networks in bfloat16 on a GPU that is fast at it. A CPU always uses float32."""

    def check(self) -> None:
        """Refuse sizes that would exhaust any machine, before anything is allocated."""
        neck, pixel, volume = self.neck, self.pixel, self.volume
        widths = (*neck.level_widths, neck.fused_width // 2, *pixel.widths, volume.width, *volume.grid)
        counts = (
            len(pixel.widths),
            pixel.heads,
            volume.heads,
            volume.layers,
            volume.plane_anchors,
            *volume.image_anchors,
        )
        for name, values, least, most in (
            ("widths and grid sides", widths, 1, 4096),
            ("stages, heads, layers and anchors", counts, 1, 64),
            ("key strides", pixel.key_strides, 0, 64),
            ("volume Gaussians", [math.prod(volume.grid) * volume.gaussians_per_voxel], 1, 50_000_000),
            ("shell Gaussians", [self.shell], 0, 1_000_000),
            ("backbone zoom", [self.backbone.zoom], 0.25, 4),
            ("street depth and canonical focal length", [neck.street_depth, neck.canonical_focal], 0.01, 100_000),
        ):
            if not all(least <= value <= most for value in values):
                raise VggdError(f"The network's {name} must be from {least} to {most:,}, not {list(values)}.")

    def dtype(self, device: torch.device) -> torch.dtype:
        fast = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if self.bfloat16 and fast else torch.float32


class Vggd(nn.Module):
    def __init__(self, config: NetworkConfig, pretrained: Pretrained) -> None:
        super().__init__()
        self.config = config
        self.backbone = pretrained.backbone
        self.neck = DualPathNeck(config.neck, pretrained, config.memory)
        channels, direct = self.neck.channels, config.decoder == "direct"
        self.pixel_head = PixelHead(None if direct else config.pixel, channels, config.memory)
        self.volume_head = None if direct else VolumeHead(config.volume, channels, config.memory)
        self.shell = Shell(config.shell, channels) if config.shell else None

    @staticmethod
    def build(config: NetworkConfig, device: torch.device, seed: int = 0) -> "Vggd":
        """Load the backbone, and start the rest from `seed`, so that all ranks start alike."""
        config.check()
        pretrained = load_backbone(config.backbone, config.dtype(device))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return Vggd(config, pretrained).to(device, memory_format=torch.channels_last)  # pyright: ignore

    @property
    def device(self) -> torch.device:
        return self.pixel_head.output.weight.device

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.config.dtype(self.device) == torch.bfloat16)

    def forward(self, views: Views) -> Reconstruction:
        """The cameras must be in the rig frame. Only images, cameras and masks are read."""
        if views.masks is not None:
            views = replace(views, images=views.images.masked_fill(~views.masks[:, None], 0.5))
        with self.autocast():
            with torch.no_grad():
                tokens = self.backbone(views.images, self.config.backbone.zoom)
            depth, features = self.neck(tokens, views.images, views.cameras)
            pixel, volume, shell = (
                None if head is None else head(features, depth, views)
                for head in (self.pixel_head, self.volume_head, self.shell)
            )
        assert pixel is not None
        return Reconstruction(depth, pixel, volume, shell, features.detach())

    def trained_state(self) -> dict[str, Tensor]:
        """Everything but the frozen backbone."""
        return {name: value for name, value in self.state_dict().items() if not name.startswith("backbone.")}

    def load_trained_state(self, state: dict[str, Tensor], fingerprint: str, source: object) -> None:
        """Strictly, and only onto the backbone that it was trained on. `source` names it in errors."""
        if fingerprint != self.backbone.fingerprint:
            raise VggdError(
                f"{source} was trained on other backbone weights (checksum {fingerprint}, not "
                f"{self.backbone.fingerprint}). Set VGGD_BACKBONE to the weights that it was trained on."
            )
        own, given = ({name: value.shape for name, value in part.items()} for part in (self.trained_state(), state))
        if wrong := sorted(name for name in own | given if own.get(name) != given.get(name)):
            raise VggdError(
                f"{source} does not fit this network: {len(wrong)} tensors are missing, extra or of another shape, "
                f"such as {wrong[0]}. Use the network settings that it was trained with."
            )
        self.load_state_dict(state, strict=False)
