"""DINOv2 with registers: the backbone of `vggd-lite`, and VGGT's patch encoder."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.backbones.transformer import Block

PATCH = 14
REGISTERS = 4


class Dino(nn.Module):
    def __init__(self, width: int, heads: int, depth: int, table_side: int, class_position: bool) -> None:
        """With `class_position`, the position table begins with a row for the class token, as in Meta's files."""
        super().__init__()
        self.table_side = table_side
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH, stride=PATCH)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.register_tokens = nn.Parameter(torch.zeros(1, REGISTERS, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, class_position + table_side**2, width))
        self.blocks = nn.ModuleList(Block(width, heads, eps=1e-6) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(
        self, images: Float[Tensor, "view 3 height width"], layers: Collection[int]
    ) -> dict[int, Float[Tensor, "view patch channel"]]:
        """The normalised patch tokens after each of `layers`. Image sides must be multiples of 14."""
        mean, deviation = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        patches = self.patch_embed["proj"]((images - mean) / deviation)
        class_position, table = self.pos_embed.tensor_split([-(self.table_side**2)], dim=1)
        table = table.mT.unflatten(-1, (self.table_side, self.table_side))
        table = F.interpolate(table, patches.shape[-2:], mode="bicubic", antialias=True)
        special = torch.cat([self.cls_token + class_position.sum(1), self.register_tokens], dim=1)
        tokens = torch.cat([special.expand(len(images), -1, -1), (patches + table).flatten(2).mT], dim=1)
        kept = {}
        for layer, block in enumerate(self.blocks):
            tokens = block(tokens)
            if layer in layers:
                kept[layer] = self.norm(tokens[:, 1 + REGISTERS :])
        return kept
