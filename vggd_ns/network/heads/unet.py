"""The pixel head's U-Net, whose attention reaches across views."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.dpt import Maps
from vggd_ns.network.layers import resize
from vggd_ns.network.memory import MemoryConfig


class GroupNorm(nn.GroupNorm):
    """Up to 32 groups, of at least four channels."""

    def __init__(self, width: int, single_group: bool = False) -> None:
        super().__init__(1 if single_group else math.gcd(32, width, max(width // 4, 1)), width, eps=1e-6)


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
        self.heads, self.stride, self.memory = heads, stride, memory
        self.norm = GroupNorm(width, single_group)
        self.shrink = nn.Parameter(torch.full((stride, 1, stride, width), 1 / stride**2))
        self.shrunk_norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def _shrunk(self, pixels: Maps) -> Maps:
        """A depthwise convolution whose kernel is its stride, which cuDNN does slowly."""
        height, width = pixels.shape[2:]
        if height % self.stride or width % self.stride:
            pixels = F.pad(pixels, (0, -width % self.stride, 0, -height % self.stride), mode="replicate")
        cells = pixels.permute(0, 2, 3, 1).unflatten(2, (-1, self.stride)).unflatten(1, (-1, self.stride))
        return (cells * self.shrink.to(cells.dtype)).sum((2, 4))

    def forward(self, maps: Maps) -> Maps:
        shrunk = self.shrunk_norm(self.memory.by_view(lambda own: self._shrunk(self.norm(own)), maps))
        keys, values = self._by_head(self.key(shrunk)), self._by_head(self.value(shrunk))

        def attend(own: Maps) -> Maps:
            queries = self.memory.run(lambda part: self.query(self.norm(part).permute(0, 2, 3, 1)), own)
            mixed = F.scaled_dot_product_attention(self._by_head(queries), keys, values)
            return own + self.out(mixed.transpose(1, 2).reshape(queries.shape)).permute(0, 3, 1, 2)

        # The attention itself is costly to recompute. Only a CPU, which keeps float32, needs the room.
        return self.memory.by_view(attend, maps) if maps.device.type == "cpu" else attend(maps)

    def _by_head(self, pixels: Float[Tensor, "view height width channel"]) -> Float[Tensor, "1 head token part"]:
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
        self, inputs: int, widths: Sequence[int], key_strides: Sequence[int], heads: int, memory: MemoryConfig
    ) -> None:
        super().__init__()
        self.memory = memory
        self.down = nn.ModuleList(
            _Stage(finer, width, heads, stride, memory, single_group=level == 0)
            for level, (finer, width, stride) in enumerate(zip([inputs, *widths], widths, key_strides))
        )
        self.reduce = nn.ModuleList(nn.Conv2d(width, width, 3, stride=2, padding=1) for width in widths[:-1])
        self.middle = _Stage(widths[-1], widths[-1], heads, key_strides[-1], memory)
        self.enlarge = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for width in widths[1:])
        self.up = nn.ModuleList(
            _Stage(coarser + width, width, heads, stride, memory)
            for coarser, width, stride in zip([*widths[1:], widths[-1]], widths, key_strides)
        )
        self.norm = GroupNorm(widths[0])

    def forward(self, maps: Maps) -> Maps:
        skips = [self.down[0](maps)]
        for reduce, stage in zip(self.reduce, list(self.down)[1:]):
            skips.append(stage(reduce(skips[-1])))
        maps = self.up[-1](self.middle(skips[-1]), skips[-1])
        for enlarge, stage, skip in reversed(list(zip(self.enlarge, self.up, skips))):
            maps = stage(self._enlarged(enlarge, maps, skip.shape[2:]), skip)
        return self.memory.by_view(lambda own: F.gelu(self.norm(own)), maps)

    def _enlarged(self, convolution: nn.Module, maps: Maps, size: tuple[int, ...]) -> Maps:
        return self.memory.by_view(lambda coarse: convolution(resize(coarse, size, "nearest")), maps)
