"""The pixel head's U-Net, whose attention reaches across views."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.heads.norm import GroupNorm
from vggd_ns.network.layers import Maps, resize
from vggd_ns.network.memory import MemoryConfig

Pixels = Float[Tensor, "view height width channel"]


class _Residual(nn.Module):
    def __init__(self, inputs: int, width: int, single_group: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            GroupNorm(inputs, single_group),
            nn.SiLU(),
            nn.Conv2d(inputs, width, 3, padding=1),
            GroupNorm(width, single_group),
            nn.SiLU(),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.shortcut = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)

    def forward(self, maps: Maps, *skip: Maps) -> Maps:
        maps = torch.cat([maps, *skip], dim=1) if skip else maps
        return self.shortcut(maps) + self.body(maps)


class _CrossViewAttention(nn.Module):
    """Every pixel queries a shrunken copy of all views."""

    def __init__(self, width: int, heads: int, stride: int, single_group: bool, memory: MemoryConfig) -> None:
        super().__init__()
        self.heads = heads
        self.stride = stride
        self.memory = memory
        self.norm = GroupNorm(width, single_group)
        self.shrink = nn.Parameter(torch.full((stride, 1, stride, width), 1 / stride**2))
        self.shrunk_norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, maps: Maps) -> Maps:
        if not self.memory.splits_views(maps):
            pixels = self._normed(maps)
            return self._attend(maps, self.query(pixels), *self._keys_and_values(self._shrunk(pixels)))

        # A CPU keeps float32 and needs the room, so it norms twice and recomputes the attention.
        keys, values = self._keys_and_values(self.memory.by_view(lambda view: self._shrunk(self._normed(view)), maps))
        return self.memory.by_view(lambda view: self._attend(view, self.query(self._normed(view)), keys, values), maps)

    def _normed(self, maps: Maps) -> Pixels:
        return self.norm(maps).permute(0, 2, 3, 1)

    def _shrunk(self, pixels: Pixels) -> Pixels:
        """A depthwise convolution whose kernel is its stride, which cuDNN does slowly."""
        height, width = pixels.shape[1:3]
        if height % self.stride or width % self.stride:
            # torch 2.1 cannot replicate the edges of bfloat16 maps.
            pixels = torch.cat([pixels, pixels[:, -1:].expand(-1, -height % self.stride, -1, -1)], dim=1)
            pixels = torch.cat([pixels, pixels[:, :, -1:].expand(-1, -1, -width % self.stride, -1)], dim=2)
        cells = rearrange(
            pixels, "view (row y) (column x) channel -> view row y column x channel", y=self.stride, x=self.stride
        )
        with torch.autocast(pixels.device.type, enabled=False):
            return (cells * self.shrink.to(cells.dtype)).sum((2, 4))

    def _keys_and_values(self, shrunk: Pixels) -> tuple[Tensor, Tensor]:
        shrunk = self.shrunk_norm(shrunk)
        return self._by_head(self.key(shrunk)), self._by_head(self.value(shrunk))

    def _attend(self, maps: Maps, queries: Pixels, keys: Tensor, values: Tensor) -> Maps:
        mixed = F.scaled_dot_product_attention(self._by_head(queries), keys, values)
        return maps + self.out(mixed.transpose(1, 2).reshape(queries.shape)).permute(0, 3, 1, 2)

    def _by_head(self, pixels: Pixels) -> Float[Tensor, "1 head token part"]:
        return pixels.reshape(1, -1, self.heads, pixels.shape[-1] // self.heads).transpose(1, 2)


class _Stage(nn.Module):
    def __init__(
        self, inputs: int, width: int, heads: int, stride: int, memory: MemoryConfig, single_group: bool = False
    ) -> None:
        super().__init__()
        self.memory = memory
        self.residual = _Residual(inputs, width, single_group)
        self.attention = _CrossViewAttention(width, heads, stride, single_group, memory) if stride else nn.Identity()

    def forward(self, *parts: Maps) -> Maps:
        return self.attention(self.memory.by_view(self.residual, *parts))


class UNet(nn.Module):
    def __init__(
        self, inputs: int, widths: Sequence[int], key_strides: Sequence[int], heads: Sequence[int], memory: MemoryConfig
    ) -> None:
        super().__init__()
        self.memory = memory
        self.down = nn.ModuleList(
            _Stage(finer, width, heads[level], stride, memory, single_group=level == 0)
            for level, (finer, width, stride) in enumerate(zip([inputs, *widths], widths, key_strides))
        )
        self.reduce = nn.ModuleList(nn.Conv2d(width, width, 3, stride=2, padding=1) for width in widths[:-1])
        self.middle = _Stage(widths[-1], widths[-1], heads[-1], key_strides[-1], memory)
        self.enlarge = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for width in widths[1:])
        self.up = nn.ModuleList(
            _Stage(coarser + width, width, count, stride, memory)
            for coarser, width, count, stride in zip([*widths[1:], widths[-1]], widths, heads, key_strides)
        )
        self.norm = GroupNorm(widths[0])

    def forward(self, maps: Maps) -> Maps:
        skips = [self.down[0](maps)]
        for reduce, stage in zip(self.reduce, list(self.down)[1:]):
            skips.append(stage(reduce(skips[-1])))
        maps = self.up[-1](self.middle(skips[-1]), skips[-1])
        for enlarge, stage, skip in reversed(list(zip(self.enlarge, self.up, skips))):
            maps = stage(self._enlarged(enlarge, maps, skip.shape[2:]), skip)
        return self.memory.by_view(lambda view: F.gelu(self.norm(view)), maps)

    def _enlarged(self, convolution: nn.Module, maps: Maps, size: tuple[int, ...]) -> Maps:
        return self.memory.by_view(lambda coarse: convolution(resize(coarse, size, "nearest")), maps)
