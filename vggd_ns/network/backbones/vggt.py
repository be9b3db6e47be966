"""VGGT's aggregator: DINOv2, then attention that alternates between one view and all views."""

import math
from collections.abc import Collection

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.backbones.base import Backbone, Images, Levels
from vggd_ns.network.backbones.dino import PATCH, REGISTERS, Dino
from vggd_ns.network.backbones.published import WeightsFile
from vggd_ns.network.backbones.transformer import Block, Rotary
from vggd_ns.support.errors import VggdError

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
        self, images: Images, rounds: Collection[int], frames: int = 1
    ) -> tuple[Float[Tensor, "view patch channel"], list[Float[Tensor, "view token double_channel"]]]:
        """The DINO patch tokens, and the frame and global tokens of `rounds`, special tokens first.

        The views of several `frames` follow each other, and global attention stays within each.
        """
        last = len(self.patch_embed.blocks) - 1
        patches = self.patch_embed(images, [last])[last]
        sets = torch.arange(len(images) // frames, device=images.device).clamp(max=1).repeat(frames)
        tokens = torch.cat([self.camera_token[0, sets], self.register_token[0, sets], patches], dim=1)

        rows, columns = (torch.arange(1.0, side // PATCH + 1, device=images.device) for side in images.shape[-2:])
        positions = torch.cat([rows.new_zeros(SPECIAL_TOKENS, 2), torch.cartesian_prod(rows, columns)])
        rotary = Rotary(positions, self.head_width, self.frame_blocks[0].get_parameter("attn.qkv.weight").dtype)

        outputs = []
        for number, (frame_block, global_block) in enumerate(zip(self.frame_blocks, self.global_blocks)):
            within = frame_block(tokens, rotary)
            tokens = global_block(within.view(frames, -1, within.shape[-1]), rotary).view_as(within)
            if number in rounds:
                outputs.append(torch.cat([within, tokens], dim=-1))
        return patches, outputs


class VggtBackbone(Backbone):
    MARK = "aggregator.patch_embed.pos_embed"
    """A tensor that tells its files from others."""

    def __init__(self, width: int, heads: int, encoder_depth: int, table_side: int, rounds: int) -> None:
        super().__init__()
        self.aggregator = Aggregator(width, heads, encoder_depth, table_side, rounds)
        self.geometry_width = 2 * width
        self.appearance_width = 3 * width
        self.rounds = [number * rounds // 24 for number in (4, 11, 17, 23)]

    @classmethod
    def load(cls, weights: str, dtype: torch.dtype) -> Backbone:
        file = WeightsFile(weights, "vggt")
        _, rows, width = file.shape(cls.MARK, axes=3)
        (head_width,) = file.shape("aggregator.frame_blocks.0.attn.q_norm.weight", axes=1)
        with torch.device("meta"):
            backbone = cls(
                width,
                heads=width // head_width,
                encoder_depth=file.count("aggregator.patch_embed.blocks.{}.norm1.weight"),
                table_side=math.isqrt(rows),
                rounds=max(file.count("aggregator.frame_blocks.{}.norm1.weight"), 4),
            )
        offered = {name for name in file.shapes if name.startswith("aggregator.")}
        offered.discard("aggregator.patch_embed.mask_token")
        file.fill(backbone, {name: name for name in backbone.state_dict()}, offered, dtype)
        return backbone

    @classmethod
    def depth_head(cls, weights: str) -> dict[str, Tensor]:
        file = WeightsFile(weights, "vggt")
        names = [name for name in file.shapes if name.startswith("depth_head.")]
        if not names:
            raise VggdError(f"{file.path} lacks VGGT's depth head. Use the whole published file.")
        return {name.removeprefix("depth_head."): file.read(name) for name in names}

    def levels(self, images: Images) -> tuple[Levels, Levels]:
        return self.batched_levels(images, frames=1)

    def batched_levels(self, images: Images, frames: int) -> tuple[Levels, Levels]:
        dino, rounds = self.aggregator(images, self.rounds, frames)
        geometry = [tokens[:, SPECIAL_TOKENS:] for tokens in rounds]
        return geometry, [torch.cat([tokens, dino], dim=-1) for tokens in geometry]
