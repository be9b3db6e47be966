"""DINOv2: the backbone of `vggd-lite`, and VGGT's patch encoder."""

import math
from collections.abc import Collection

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.backbones.base import Backbone, Images, Levels
from vggd_ns.network.backbones.published import WeightsFile
from vggd_ns.network.backbones.transformer import Block
from vggd_ns.support.transfers import constant

PATCH = 14
REGISTERS = 4
_MEAN_AND_DEVIATION = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Dino(nn.Module):
    def __init__(
        self, width: int, heads: int, depth: int, table_side: int, class_position: bool, registers: int = REGISTERS
    ) -> None:
        """With `class_position`, the position table begins with a row for the class token, as in Meta's files."""
        super().__init__()
        self.table_side = table_side
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH, stride=PATCH)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.register_tokens = nn.Parameter(torch.zeros(1, registers, width)) if registers else None
        self.pos_embed = nn.Parameter(torch.zeros(1, class_position + table_side**2, width))
        self.blocks = nn.ModuleList(Block(width, heads, eps=1e-6) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, images: Images, layers: Collection[int]) -> dict[int, Float[Tensor, "view patch channel"]]:
        """The normalised patch tokens after each of `layers`. Image sides must be multiples of 14."""
        mean, deviation = constant(_MEAN_AND_DEVIATION, images)[..., None, None]
        patches = self.patch_embed["proj"]((images - mean) / deviation)
        class_position, table = self.pos_embed.tensor_split([-(self.table_side**2)], dim=1)
        table = rearrange(table, "1 (row column) channel -> 1 channel row column", row=self.table_side)
        table = F.interpolate(table, patches.shape[-2:], mode="bicubic", antialias=True)
        patches = rearrange(patches + table, "view channel row column -> view (row column) channel")
        special = self.cls_token + class_position.sum(1)
        if self.register_tokens is not None:
            special = torch.cat([special, self.register_tokens], dim=1)
        tokens = torch.cat([special.expand(len(images), -1, -1), patches], dim=1)
        outputs = {}
        for layer, block in enumerate(self.blocks):
            tokens = block(tokens)
            if layer in layers:
                outputs[layer] = self.norm(tokens[:, special.shape[1] :])
        return outputs


class DinoBackbone(Backbone):
    """From timm's files of the small, base and large models, with registers or without."""

    MARK = "pos_embed"
    """A tensor that tells its files from others."""

    def __init__(
        self, width: int, depth: int, table_side: int, class_position: bool = False, registers: int = REGISTERS
    ) -> None:
        super().__init__()
        self.dino = Dino(width, max(width // 64, 1), depth, table_side, class_position, registers)
        self.geometry_width = self.appearance_width = width
        self.late = [layer * depth // 12 for layer in (5, 8, 10, 11)]
        self.spread = [layer * depth // 12 for layer in (1, 4, 8, 11)]

    @classmethod
    def load(cls, weights: str, dtype: torch.dtype) -> Backbone:
        file = WeightsFile(weights, "dinov2")
        _, rows, width = file.shape(cls.MARK, axes=3)
        side = math.isqrt(rows)
        registers = file.shape("reg_token", axes=3)[1] if "reg_token" in file.shapes else 0
        with torch.device("meta"):
            backbone = cls(width, file.count("blocks.{}.norm1.weight"), side, rows > side**2, registers)
        stored_as = {
            name: name.removeprefix("dino.").replace("register_tokens", "reg_token") for name in backbone.state_dict()
        }
        file.fill(backbone, stored_as, set(file.shapes), dtype)
        return backbone

    def levels(self, images: Images) -> tuple[Levels, Levels]:
        tokens = self.dino(images, self.late + self.spread)
        return [tokens[layer] for layer in self.late], [tokens[layer] for layer in self.spread]

    def batched_levels(self, images: Images, frames: int) -> tuple[Levels, Levels]:
        """Each view is encoded alone. A CPU takes them in turn, so that their tokens stay in its cache."""
        return super().batched_levels(images, len(images)) if images.device.type == "cpu" else self.levels(images)
