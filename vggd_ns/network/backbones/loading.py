"""The frozen backbones: what each hands to the neck, and strict loading of their published files."""

import math
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.backbones.dino import PATCH, Dino
from vggd_ns.network.backbones.vggt import SPECIAL_TOKENS, Aggregator
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.hub import fetch, open_weights


@dataclass
class BackboneConfig:
    kind: Literal["vggt", "dinov2"] = "vggt"
    """The architecture. Its size is read from the weights."""
    weights: str = "facebook/VGGT-1B"
    """A hub id, such as facebook/VGGT-1B-Commercial, or a local model.safetensors. VGGD_BACKBONE overrides it."""
    zoom: float = 1.0
    """The backbone sees the images enlarged by this, rounded to multiples of 14 pixels."""


@dataclass(frozen=True)
class Tokens:
    """Four levels for each path of the neck."""

    geometry: list[Float[Tensor, "view row column channel"]]
    appearance: list[Float[Tensor, "view row column channel"]]


class Backbone(nn.Module):
    geometry_width: int
    appearance_width: int
    fingerprint: str = ""
    """A checksum of the weights that were read."""

    def forward(self, images: Float[Tensor, "view 3 height width"], zoom: float) -> Tokens:
        rows, columns = (max(round(side * zoom / PATCH), 1) for side in images.shape[-2:])
        size = (rows * PATCH, columns * PATCH)
        levels = self.levels(F.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1))
        return Tokens(*([level.unflatten(1, (rows, columns)) for level in path] for path in levels))

    def levels(self, images: Float[Tensor, "view 3 height width"]) -> tuple[list[Tensor], list[Tensor]]:
        raise NotImplementedError


class DinoBackbone(Backbone):
    def __init__(self, width: int, depth: int, table_side: int) -> None:
        super().__init__()
        self.dino = Dino(width, max(width // 64, 1), depth, table_side, class_position=False)
        self.geometry_width = self.appearance_width = width
        self.late, self.spread = ([n * depth // 12 for n in layers] for layers in ((5, 8, 10, 11), (1, 4, 8, 11)))

    def levels(self, images: Float[Tensor, "view 3 height width"]) -> tuple[list[Tensor], list[Tensor]]:
        tokens = self.dino(images, self.late + self.spread)
        return [tokens[layer] for layer in self.late], [tokens[layer] for layer in self.spread]


class VggtBackbone(Backbone):
    def __init__(self, width: int, heads: int, encoder_depth: int, table_side: int, rounds: int) -> None:
        super().__init__()
        self.aggregator = Aggregator(width, heads, encoder_depth, table_side, rounds)
        self.geometry_width, self.appearance_width = 2 * width, 3 * width
        self.rounds = [n * rounds // 24 for n in (4, 11, 17, 23)]

    def levels(self, images: Float[Tensor, "view 3 height width"]) -> tuple[list[Tensor], list[Tensor]]:
        dino, rounds = self.aggregator(images, self.rounds)
        geometry = [tokens[:, SPECIAL_TOKENS:] for tokens in rounds]
        return geometry, [torch.cat([tokens, dino], dim=-1) for tokens in geometry]


@dataclass
class Pretrained:
    backbone: Backbone
    depth_head: dict[str, Tensor] = field(default_factory=dict)
    """VGGT's, from which the geometry path starts."""


def load_backbone(config: BackboneConfig, dtype: torch.dtype = torch.float32) -> Pretrained:
    """Read the tensors that are used, one at a time. Matrices take `dtype`; norms and tokens stay float32."""
    remedy = "Or download it elsewhere, and set VGGD_BACKBONE to the file's path."
    if override := os.environ.get("VGGD_BACKBONE"):
        say(f"The backbone comes from VGGD_BACKBONE: {override}")
    path = fetch(override or config.weights, "model.safetensors", remedy)
    with open_weights(path) as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    try:
        with torch.device("meta"):
            backbone = _vggt_shaped(shapes) if config.kind == "vggt" else _dino_shaped(shapes)
    except KeyError as error:
        raise VggdError(
            f"{path} is not a {config.kind} checkpoint: it lacks {error}. Check the weights' name."
        ) from None

    def stored(name: str) -> str:  # timm's file has no prefix, and its own name for the registers
        return name if config.kind == "vggt" else name.removeprefix("dino.").replace("register_tokens", "reg_token")

    wanted = {stored(name): tuple(tensor.shape) for name, tensor in backbone.state_dict().items()}
    offered = {name: shape for name, shape in shapes.items() if name.startswith("aggregator.") or config.kind != "vggt"}
    offered.pop("aggregator.patch_embed.mask_token", None)
    if wrong := sorted(name for name in wanted | offered if wanted.get(name) != offered.get(name)):
        raise VggdError(
            f"{path} does not fit {config.kind}: {len(wrong)} tensors are missing, extra or of another shape, "
            f"such as {wrong[0]}. Use the published weights."
        )

    state, checksum = {}, 0
    for name in sorted(backbone.state_dict()):
        tensor = _read(path, stored(name))
        checksum = zlib.crc32(tensor.numpy().data, checksum)
        state[name] = tensor.to(dtype if tensor.ndim == 2 else torch.float32, copy=True)
    backbone.load_state_dict(state, assign=True)
    backbone.fingerprint = f"{checksum:08x}"
    head = {name.removeprefix("depth_head."): _read(path, name) for name in shapes if name.startswith("depth_head.")}
    if config.kind == "vggt" and not head:
        raise VggdError(f"{path} lacks VGGT's depth head. Use the whole published model.safetensors.")
    return Pretrained(backbone.requires_grad_(False).eval(), head)


def _read(path: Path, name: str) -> Tensor:
    """Mapping the file anew for each tensor keeps 5 GB of its pages out of the process."""
    with open_weights(path) as file:
        return file.get_tensor(name).float()


def _count(shapes: dict[str, tuple[int, ...]], name: Callable[[int], str]) -> int:
    return next(number for number in range(1, len(shapes) + 2) if name(number) not in shapes)


def _dino_shaped(shapes: dict[str, tuple[int, ...]]) -> Backbone:
    _, rows, width = shapes["pos_embed"]
    return DinoBackbone(width, _count(shapes, "blocks.{}.norm1.weight".format), math.isqrt(rows))


def _vggt_shaped(shapes: dict[str, tuple[int, ...]]) -> Backbone:
    _, rows, width = shapes["aggregator.patch_embed.pos_embed"]
    return VggtBackbone(
        width,
        heads=width // shapes["aggregator.frame_blocks.0.attn.q_norm.weight"][0],
        encoder_depth=_count(shapes, "aggregator.patch_embed.blocks.{}.norm1.weight".format),
        table_side=math.isqrt(rows),
        rounds=max(_count(shapes, "aggregator.frame_blocks.{}.norm1.weight".format), 4),
    )
