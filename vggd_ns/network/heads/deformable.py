"""The volume head's two deformable attentions: among the planes, and from the planes into the images."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.heads.sampling import sample_and_mix
from vggd_ns.network.heads.triplane import PLANES, Grid, Plane
from vggd_ns.network.heads.visibility import VisibleCells
from vggd_ns.network.memory import MemoryConfig

OFFSETS = 2
"""Samples around each anchor."""


def _starting_at(width: int, bias: Tensor) -> nn.Linear:
    """A layer that starts by giving `bias` whatever its input."""
    layer = nn.Linear(width, bias.numel())
    nn.init.zeros_(layer.weight)
    layer.bias.data.copy_(bias.flatten())
    return layer


def _fan(heads: int, distances: Float[Tensor, "*point"]) -> Float[Tensor, "head *point 2"]:
    """First offsets: each head looks its own way."""
    angles = torch.arange(heads) * 2 * math.pi / heads
    directions = torch.stack([angles.cos(), angles.sin()], dim=-1)
    return torch.einsum("hd,...->h...d", directions / directions.abs().amax(-1, keepdim=True), distances)


class PlaneAttention(nn.Module):
    """Each cell reads its own plane around itself, and the other two along its pillar."""

    def __init__(self, grid: Grid, width: int, heads: int, anchors: int, memory: MemoryConfig) -> None:
        super().__init__()
        self.grid = grid
        self.heads = heads
        self.anchors = anchors
        self.memory = memory
        points = anchors * OFFSETS
        near = torch.arange(1, points + 1) / 2
        across = torch.tensor([1.0, 2.0]).repeat(anchors)
        self.offsets = nn.ModuleList(
            _starting_at(width, torch.stack([_fan(heads, near if other == number else across) for other in range(3)]))
            for number in range(3)
        )
        self.plane_weights = nn.ModuleList(
            _starting_at(width, 10 * one_hot[:, None].expand(3, heads)) for one_hot in torch.eye(3)
        )
        self.point_weights = nn.ModuleList(_starting_at(width, torch.zeros(3, heads, points)) for _ in PLANES)
        self.values, self.outputs = (nn.ModuleList(nn.Linear(width, width) for _ in PLANES) for _ in range(2))

    def forward(self, planes: Sequence[Plane]) -> list[Plane]:
        values = [layer(plane).unflatten(-1, (self.heads, -1)) for layer, plane in zip(self.values, planes)]
        results = []
        for number, plane in enumerate(planes):
            queries = plane.flatten(0, 1)
            anchors = self.grid.pillars(number, self.anchors, plane.device)[:, None, :, None]
            offsets = self.offsets[number](queries).view(len(queries), 3, self.heads, self.anchors, OFFSETS, 2)
            shares = self.plane_weights[number](queries).view(len(queries), 3, self.heads, 1).softmax(1)
            logits = self.point_weights[number](queries).view(len(queries), 3, self.heads, -1)
            with torch.autocast(logits.device.type, enabled=False):  # It would copy them to float32.
                weights = logits.softmax(-1)
            mixed = []
            for value, (row, column), offset, share, weight in zip(
                values, PLANES, offsets.unbind(1), shares.unbind(1), weights.unbind(1)
            ):
                places = anchors[..., row : column + 1 : column - row] + offset
                mixed.append(sample_and_mix(value, places.flatten(2, 3), weight * share, self.memory))
            results.append(self.outputs[number]((mixed[0] + mixed[1] + mixed[2]).view(plane.shape)))
        return results


class ImageAttention(nn.Module):
    """Each cell reads the images around its pillar, averaged over the cameras that see it."""

    def __init__(self, width: int, heads: int, anchors: Sequence[int], memory: MemoryConfig) -> None:
        super().__init__()
        self.heads = heads
        self.memory = memory
        self.offsets = nn.ModuleList(
            _starting_at(width, _fan(heads, torch.tensor([1.0, 2.0]).repeat(count))) for count in anchors
        )
        self.weights = nn.ModuleList(_starting_at(width, torch.zeros(heads, count, OFFSETS)) for count in anchors)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)

    def forward(
        self, planes: Sequence[Plane], features: Float[Tensor, "view row column channel"], visible: list[VisibleCells]
    ) -> list[Plane]:
        padded = F.pad(self.value(features), (0, 0, 0, 0, 1, 1))
        values = rearrange(padded, "view row column (head part) -> (view row) column head part", head=self.heads)
        results = []
        for plane, offset_layer, weight_layer, pairs in zip(planes, self.offsets, self.weights, visible):
            queries = plane.flatten(0, 1).index_select(0, pairs.cells)
            offsets = offset_layer(queries).unflatten(-1, (self.heads, -1, OFFSETS, 2))
            places = (pairs.anchors[:, None, :, None] + offsets).flatten(2, 3)
            # A place above or below its own image stops on the zeros, short of the next camera's.
            top = pairs.first_rows[:, None, None, None] + 0.5
            low = F.pad(top, (0, 1), value=-math.inf)
            high = F.pad(top + (padded.shape[1] - 1), (0, 1), value=math.inf)
            weights = weight_layer(queries).unflatten(-1, (self.heads, -1)).softmax(-1)
            mixed = sample_and_mix(values, places.clamp(low, high), weights, self.memory).flatten(1)
            totals = mixed.new_zeros(plane.flatten(0, 1).shape).index_add(0, pairs.cells, mixed * pairs.shares[:, None])
            results.append(self.output(totals).view(plane.shape))
        return results
