"""The whole network: a frame's images and cameras in, Gaussians out."""

import gc
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from vggd_ns.geometry import Gaussians, Reconstruction, Views
from vggd_ns.network.backbones.base import Images, Tokens
from vggd_ns.network.backbones.loading import BACKBONE_KINDS, BackboneConfig, Pretrained, load_backbone
from vggd_ns.network.backbones.transformer import Block
from vggd_ns.network.compiling import prepare_compiler
from vggd_ns.network.graphs import GraphCache, exclusive
from vggd_ns.network.heads.composer import BoundsConfig, Composer
from vggd_ns.network.heads.pixel import PIXEL_KINDS, PixelHead, PixelHeadConfig
from vggd_ns.network.heads.sampling import try_fused_sampling
from vggd_ns.network.heads.shell import Shell
from vggd_ns.network.heads.visibility import VisibleCells
from vggd_ns.network.heads.volume import VOLUME_KINDS, VolumeHead, VolumeHeadConfig
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.network.neck import NECK_KINDS, NeckConfig
from vggd_ns.support.console import say
from vggd_ns.support.devices import is_fast_at_bfloat16, load_cuda_linalg
from vggd_ns.support.errors import VggdError

_KINDS = {"backbone": BACKBONE_KINDS, "neck": NECK_KINDS, "pixel": PIXEL_KINDS, "volume": VOLUME_KINDS}
T = TypeVar("T")
Heads = Literal["all", "pixel", "none"]
"""Which heads run. The shell runs with all."""

_FRAMES_AT_ONCE = 4
"""In a GPU's batch for the backbone. More would only hold more tokens."""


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
    depth_from: Literal["pixel-head", "neck"] = "pixel-head"
    """The depth that detail starts from. `neck` runs no head for it, and suits a Scale Warmup that never ends."""
    shell: int = 0
    """Gaussians in a far sphere behind everything. The paper has none."""
    bfloat16: bool = True
    """Run the networks in bfloat16 on a GPU that is fast at it."""
    cpu_bfloat16: bool = False
    """Do so on a CPU too, if it has instructions for it. Depth then differs between CPUs by about 0.3%."""
    bounds: BoundsConfig = field(default_factory=BoundsConfig)

    def check(self) -> None:
        """Refuse sizes that would exhaust any machine, before anything is allocated."""
        neck, pixel, volume = self.neck, self.pixel, self.volume
        widths = (
            *neck.level_widths,
            neck.fused_width // 2,
            *pixel.widths,
            pixel.head_width,
            volume.width,
            *volume.grid,
        )
        counts = (
            len(pixel.widths),
            1 if pixel.heads is None else pixel.heads,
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
        if self.decoder == "direct" and {"pixel", "volume"} & set(self.outside_parts()):
            raise VggdError("The `direct` decoder takes the place of both heads. Leave it out to use your own head.")
        self.bounds.check()

    def outside_parts(self) -> list[str]:
        """The parts whose `kind` is an import path."""
        return [name for name, kinds in _KINDS.items() if getattr(self, name).kind not in kinds.built_in]

    def require_trust(self, trust_code: bool) -> None:
        """Refuse import paths to which the user has not agreed."""
        for name, kinds in _KINDS.items():
            kinds.require_trust(getattr(self, name).kind, trust_code)

    def dtype(self, device: torch.device) -> torch.dtype:
        wanted = self.bfloat16 and (self.cpu_bfloat16 or device.type != "cpu")
        return torch.bfloat16 if wanted and is_fast_at_bfloat16(device) else torch.float32


@dataclass(frozen=True)
class Encoding:
    """What a frame's forward pass needs that no trained weight affects."""

    tokens: Tokens
    visible: list[VisibleCells] | None


class Vggd(nn.Module):
    def __init__(self, config: NetworkConfig, pretrained: Pretrained, trust_code: bool = False) -> None:
        super().__init__()
        self.config = config
        self.memory = memory = replace(config.memory)
        """What the parts follow. Training changes it to suit the GPU, and leaves the stored settings as they are."""
        self.backbone = pretrained.backbone
        composer = Composer(config.bounds)
        self.neck = NECK_KINDS.find(config.neck.kind, trust_code)(config.neck, pretrained, memory, composer)
        shared = (self.neck.channels, memory, composer)
        if config.decoder == "direct":
            self.pixel_head = PixelHead(config.pixel, *shared, direct=True)
            self.volume_head = None
        else:
            self.pixel_head = PIXEL_KINDS.find(config.pixel.kind, trust_code)(config.pixel, *shared)
            self.volume_head = VOLUME_KINDS.find(config.volume.kind, trust_code)(config.volume, *shared)
        self.shell = Shell(config.shell, self.neck.channels, composer) if config.shell else None
        self.compiled = False
        self._inference_graphs = GraphCache()
        self._backbone_graphs = GraphCache()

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

        A stored model gives its backbone's `checksum`. A part that is named by import path needs `trust_code`.
        """
        config.require_trust(trust_code)
        config.check()
        pretrained = load_backbone(config.backbone, config.dtype(device), checksum, trust_code)
        if device.type == "cuda":
            load_cuda_linalg(device)
        if device.type == "cuda" and config.decoder != "direct":
            try_fused_sampling(device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return Vggd(config, pretrained, trust_code).to(device, memory_format=torch.channels_last)  # pyright: ignore

    def compile_stages(self, **options: Any) -> None:
        """Run each stage as one graph of `torch.compile`, which gets the `options`. The first calls take minutes.

        The backbone's blocks are compiled one by one: they share three graphs, where the whole would be 72 blocks long.
        """
        prepare_compiler()
        if self.compiled:
            return
        blocks = [module for module in self.backbone.modules() if isinstance(module, Block)]
        for stage in (*blocks, self.neck, self.pixel_head, self.volume_head, self.shell):
            if stage is not None:
                stage.compile(**options)
        self.compiled = True
        self.release_graphs()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def autocast(self) -> torch.autocast:
        """Only training caches the cast weights. A CUDA graph must cast them itself, to see them change."""
        enabled = self.config.dtype(self.device) == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=torch.is_grad_enabled())

    def forward(self, views: Views, pixel_only: bool = False, encoding: Encoding | None = None) -> Reconstruction:
        """The cameras must be in the rig frame. Only images, cameras and masks are read, from any device.

        `pixel_only` skips the volume head and the shell. `encoding` is the frame's from `encode`.
        """
        return self._forward(views, "pixel" if pixel_only else "all", encoding)

    def _forward(self, views: Views, heads: Heads, encoding: Encoding | None = None) -> Reconstruction:
        if encoding is not None:
            return self._stages(self._uploaded(views), encoding.visible, heads, encoding.tokens)
        visible = self._visible_cells(views, heads)
        return self._stages(self._uploaded(views), visible, heads)

    @torch.no_grad()
    def infer(self, views: Views, pixel_only: bool = False, depth_only: bool = False) -> Reconstruction:
        """The forward pass without gradients, for any number of threads. The result is the caller's own.

        `depth_only` runs no more than `depth_from` needs, so there may be no Gaussians.
        On a GPU, a call that comes again at the same shapes replays a CUDA graph.
        """
        heads: Heads = "pixel" if pixel_only or depth_only else "all"
        if depth_only and self.config.depth_from == "neck":
            heads = "none"
        return self.within_memory(lambda: self._infer(views, heads))

    def within_memory(self, job: Callable[[], T]) -> T:
        """If the GPU runs out of memory while CUDA graphs hold some, they are given up and the job runs again."""
        try:
            return job()
        except torch.cuda.OutOfMemoryError:
            if not len(self._inference_graphs) + len(self._backbone_graphs):
                raise
        self.memory.cuda_graphs = False
        self.release_graphs()
        gc.collect()  # The failed job's frames hold its tensors.
        torch.cuda.empty_cache()
        say("The GPU has no room for CUDA graphs. Going on without, for the same result more slowly.")
        return job()

    def _infer(self, views: Views, heads: Heads) -> Reconstruction:
        if self.training or self.config.outside_parts() or not self._uses_graphs():
            return self._forward(views, heads)
        with exclusive(self.device):
            visible = self._visible_cells(views, heads)
            inputs = (self._uploaded(views), visible, heads)
            return self._inference_graphs.run(self._stages, inputs, self, repr(self.config))

    def encode(self, frames: Sequence[Views]) -> Iterator[Encoding]:
        """For each frame in turn. A GPU takes several through the backbone together."""
        count = _FRAMES_AT_ONCE if self.device.type == "cuda" else 1
        for _, group in itertools.groupby(frames, key=lambda views: views.images.shape):
            while batch := list(itertools.islice(group, count)):
                visible = [self._visible_cells(views, "all") for views in batch]
                inputs = (torch.cat([_masked(self._uploaded(views)).images for views in batch]), len(batch))
                if self._uses_graphs() and "backbone" not in self.config.outside_parts():
                    tokens = self._backbone_graphs.run(self._tokens, inputs, self.backbone, repr(self.config))
                else:
                    tokens = self._tokens(*inputs)
                yield from map(Encoding, tokens.chunk(len(batch)), visible)

    def _stages(
        self, views: Views, visible: list[VisibleCells] | None, heads: Heads, tokens: Tokens | None = None
    ) -> Reconstruction:
        """Static shapes, no host sync and no copy from the host, so that a CUDA graph can hold it."""
        views = _masked(views)
        if tokens is None:
            tokens = self._tokens(views.images)
        if heads == "none" and "neck" not in self.config.outside_parts():
            tokens = replace(tokens, appearance=[])
        with self.autocast():
            depth, features = self.neck(tokens, views.images, views.cameras)
            if heads == "none":
                return Reconstruction(depth, _no_gaussians(depth), None, None, features.detach())
            pixel = self.pixel_head(features, depth, views)
            if len(pixel) != depth.numel():
                raise VggdError(f"The pixel head must give one Gaussian a pixel: {depth.numel()}, not {len(pixel)}.")
            volume = shell = None
            if self.volume_head is not None and heads == "all":
                volume = self.volume_head(features, depth, views, *([] if visible is None else [visible]))
            if self.shell is not None and heads == "all":
                shell = self.shell(features, depth, views)
        return Reconstruction(depth, pixel, volume, shell, features.detach())

    def _tokens(self, images: Images, frames: int = 1) -> Tokens:
        with torch.no_grad(), self.autocast():
            return self.backbone(images, self.config.backbone.zoom, frames)

    def _uploaded(self, views: Views) -> Views:
        return Views(views.images, views.cameras, views.masks).to(self.device)

    def _visible_cells(self, views: Views, heads: Heads) -> list[VisibleCells] | None:
        """A new rig costs the one host sync. It comes first, while the GPU has nothing else to finish."""
        if heads != "all" or not isinstance(self.volume_head, VolumeHead):
            return None
        padded = self.compiled or self.device.type == "cuda"
        return self.volume_head.visibility.get(views.cameras, self.device, padded)

    def _uses_graphs(self) -> bool:
        return self.device.type == "cuda" and self.memory.cuda_graphs and not torch.cuda.is_current_stream_capturing()

    def release_graphs(self) -> None:
        """Give up the CUDA graphs and their memory. Calls that repeat are captured again."""
        self._inference_graphs.clear()
        self._backbone_graphs.clear()

    def train(self, mode: bool = True) -> "Vggd":
        """Training needs the memory of inference's graphs, and their pool is freed only with its last graph."""
        if mode and len(self._inference_graphs):
            self.release_graphs()
        elif mode:
            self._inference_graphs.clear()  # So that a viewer's calls between steps do not count as repeats.
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> "Vggd":
        """`to` and `cpu` come here. A graph would keep the old weights on the GPU."""
        self.release_graphs()
        return super()._apply(*args, **kwargs)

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
        wanted, given = ({name: value.shape for name, value in part.items()} for part in (self.trained_state(), state))
        if wrong := sorted(name for name in wanted | given if wanted.get(name) != given.get(name)):
            raise VggdError(
                f"{source} does not fit this network: {len(wrong)} tensors are missing, extra or of another shape, "
                f"such as {wrong[0]}. Use the network settings that it was trained with."
            )
        self.load_state_dict(state, strict=False)


def _masked(views: Views) -> Views:
    """The car's body is grey, so that it changes no result."""
    return views if views.masks is None else replace(views, images=views.images.masked_fill(~views.masks[:, None], 0.5))


def _no_gaussians(like: Tensor) -> Gaussians:
    means, quats, scales, opacities, colors = like.new_empty(0, 14).split([3, 4, 3, 1, 3], dim=1)
    return Gaussians(means, quats, scales, opacities[:, 0], colors)
