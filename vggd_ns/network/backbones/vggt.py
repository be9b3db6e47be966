"""VGGT's aggregator: DINOv2, then attention that alternates between one view and all views."""

from collections.abc import Collection

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.backbones.dino import PATCH, REGISTERS, Dino
from vggd_ns.network.backbones.transformer import Block, Rotary

SPECIAL_TOKENS = 1 + REGISTERS


class Aggregator(nn.Module):
    def __init__(self, width: int, heads: int, encoder_depth: int, table_side: int, rounds: int) -> None:
        super().__init__()
        self.head_width = width // heads
        self.patch_embed = Dino(width, heads, encoder_depth, table_side, class_position=True)
        # The first set is for the first view, which is VGGT's reference; the second for all others.
        self.camera_token = nn.Parameter(torch.zeros(1, 2, 1, width))
        self.register_token = nn.Parameter(torch.zeros(1, 2, REGISTERS, width))
        self.frame_blocks, self.global_blocks = (
            nn.ModuleList(Block(width, heads, eps=1e-5, normalise_queries_and_keys=True) for _ in range(rounds))
            for _ in range(2)
        )

    def forward(
        self, images: Float[Tensor, "view 3 height width"], rounds: Collection[int]
    ) -> tuple[Float[Tensor, "view patch channel"], list[Float[Tensor, "view token double_channel"]]]:
        """The DINO patch tokens, and the frame and global tokens of `rounds`, special tokens first."""
        last = len(self.patch_embed.blocks) - 1
        patches = self.patch_embed(images, [last])[last]
        sets = torch.arange(len(images), device=images.device).clamp(max=1)
        tokens = torch.cat([self.camera_token[0, sets], self.register_token[0, sets], patches], dim=1)

        rows, columns = (torch.arange(1.0, side // PATCH + 1, device=images.device) for side in images.shape[-2:])
        positions = torch.cat([rows.new_zeros(SPECIAL_TOKENS, 2), torch.cartesian_prod(rows, columns)])
        rotary = Rotary(positions, self.head_width)

        kept = []
        for number, (frame_block, global_block) in enumerate(zip(self.frame_blocks, self.global_blocks)):
            within = frame_block(tokens, rotary)
            tokens = global_block(within.flatten(0, 1)[None], rotary).view_as(within)
            if number in rounds:
                kept.append(torch.cat([within, tokens], dim=-1))
        return patches, kept
