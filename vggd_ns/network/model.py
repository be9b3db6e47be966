"""The whole network: a frame's images and cameras in, Gaussians out."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from vggd_ns.geometry import Reconstruction, Views
from vggd_ns.network.backbones.loading import BackboneConfig, Pretrained, load_backbone
from vggd_ns.network.backbones.transformer import Block
from vggd_ns.network.heads.composer import BoundsConfig, Composer
from vggd_ns.network.heads.deformable import Sight
from vggd_ns.network.heads.pixel import PixelHead, PixelHeadConfig
from vggd_ns.network.heads.sampling import try_fused_sampling
from vggd_ns.network.heads.shell import Shell
from vggd_ns.network.heads.volume import VolumeHead, VolumeHeadConfig
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.network.neck import DualPathNeck, NeckConfig
from vggd_ns.support.errors import VggdError

_COMPILES_FROM = "2.7"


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
    bounds: BoundsConfig = field(default_factory=BoundsConfig)

    def check(self) -> None:
        """Refuse sizes that would exhaust any machine, before anything is allocated."""
        neck, pixel, volume = self.neck, self.pixel, self.volume
        widths = (*neck.level_widths, neck.fused_width // 2, *pixel.widths, volume.width, *volume.grid)
        counts = (
            len(pixel.widths),
            pixel.heads,
            volume.heads,
            volume.layers,
            neck.road.layers,
            volume.plane_anchors,
            volume.image_stride,
            *volume.image_anchors,
        )
        for name, values, least, most in (
            ("widths and grid sides", widths, 1, 4096),
            ("stages, heads, layers, anchors and image stride", counts, 1, 64),
            ("road width", [neck.road.width], 0, 4096),
            ("key strides", pixel.key_strides, 0, 64),
            ("volume Gaussians", [math.prod(volume.grid) * volume.gaussians_per_voxel], 1, 50_000_000),
            ("shell Gaussians", [self.shell], 0, 1_000_000),
            ("backbone zoom", [self.backbone.zoom], 0.25, 4),
            ("street depth and canonical focal length", [neck.street_depth, neck.canonical_focal], 0.01, 100_000),
            ("depth unit", [pixel.depth_unit], 0.01, 100_000),
        ):
            if not all(least <= value <= most for value in values):
                raise VggdError(f"The network's {name} must be from {least} to {most:,}, not {list(values)}.")
        if neck.road.width % 4:
            raise VggdError(f"The network's road width must be a multiple of 4, not {neck.road.width}.")
        self.bounds.check()

    def dtype(self, device: torch.device) -> torch.dtype:
        fast = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if self.bfloat16 and fast else torch.float32


class Vggd(nn.Module):
    def __init__(self, config: NetworkConfig, pretrained: Pretrained) -> None:
        super().__init__()
        self.config = config
        self.backbone = pretrained.backbone
        composer = Composer(config.bounds)
        self.neck = DualPathNeck(config.neck, pretrained, config.memory, composer)
        channels = self.neck.channels
        direct = config.decoder == "direct"
        self.pixel_head = PixelHead(config.pixel, channels, config.memory, composer, direct)
        self.volume_head = None if direct else VolumeHead(config.volume, channels, config.memory, composer)
        self.shell = Shell(config.shell, channels, composer) if config.shell else None
        self.compiled = False

    @staticmethod
    def build(
        config: NetworkConfig,
        device: torch.device,
        seed: int = 0,
        *,
        checksum: str | None = None,
        trust_code: bool = False,
    ) -> "Vggd":
        """Load the backbone, and start the rest from `seed`, so that all ranks start alike.

        A stored model gives its backbone's `checksum`. A backbone that is named by import path needs `trust_code`.
        """
        config.check()
        pretrained = load_backbone(config.backbone, config.dtype(device), checksum, trust_code)
        if device.type == "cuda" and config.decoder != "direct":
            try_fused_sampling(device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return Vggd(config, pretrained).to(device, memory_format=torch.channels_last)  # pyright: ignore

    def compile_stages(self, **options: Any) -> None:
        """Run each stage as one graph of `torch.compile`, which gets the `options`. The first calls take minutes.

        The backbone's blocks are compiled one by one: they share three graphs, where the whole would be 72 blocks long.
        """
        if torch.__version__ < _COMPILES_FROM:  # torch's version compares as a version.
            raise VggdError(f"Compiling needs torch {_COMPILES_FROM} or later. Upgrade it, or turn compiling off.")
        if self.compiled:
            return
        blocks = [module for module in self.backbone.modules() if isinstance(module, Block)]
        for stage in (*blocks, self.neck, self.pixel_head, self.volume_head, self.shell):
            if stage is not None:
                stage.compile(**options)
        self.compiled = True

    @property
    def device(self) -> torch.device:
        return self.pixel_head.output.weight.device

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.config.dtype(self.device) == torch.bfloat16)

    @torch.no_grad()
    def infer(self, views: Views, pixel_only: bool = False) -> Reconstruction:
        """The forward pass without gradients."""
        return self(views, pixel_only)

    def forward(self, views: Views, pixel_only: bool = False) -> Reconstruction:
        """The cameras must be in the rig frame. Only images, cameras and masks are read, from any device.

        `pixel_only` skips the volume head and the shell.
        """
        views = Views(views.images, views.cameras, views.masks).to(self.device)
        seen = [] if pixel_only else self._sights(views)
        if views.masks is not None:
            views = replace(views, images=views.images.masked_fill(~views.masks[:, None], 0.5))
        with self.autocast():
            with torch.no_grad():
                tokens = self.backbone(views.images, self.config.backbone.zoom)
            depth, features = self.neck(tokens, views.images, views.cameras)
            pixel = self.pixel_head(features, depth, views)
            if pixel_only:
                return Reconstruction(depth, pixel, None, None, features.detach())
            volume = None if self.volume_head is None else self.volume_head(features, depth, views, seen)
            shell = None if self.shell is None else self.shell(features, depth, views)
        return Reconstruction(depth, pixel, volume, shell, features.detach())

    def _sights(self, views: Views) -> list[Sight]:
        """The one wait for a GPU. It comes first, while the GPU has nothing else to finish."""
        seen = [] if self.volume_head is None else self.volume_head.sights(views.cameras)
        if self.compiled:  # The number of pairs differs from frame to frame.
            for sight in seen:
                for tensor in (sight.cells, sight.anchors, sight.first_rows):
                    torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return seen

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
