"""The volume head's two deformable attentions: among the planes, and from the planes into the images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from vggd_ns.geometry import Cameras
from vggd_ns.network.heads.sampling import sample_and_mix
from vggd_ns.network.heads.triplane import PLANES, Grid, Plane
from vggd_ns.network.memory import MemoryConfig

OFFSETS = 2
"""Samples around each anchor."""


def _constant(width: int, bias: Tensor) -> nn.Linear:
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
        self.grid, self.heads, self.anchors, self.memory = grid, heads, anchors, memory
        points = anchors * OFFSETS
        near, across = torch.arange(1, points + 1) / 2, torch.tensor([1.0, 2.0]).repeat(anchors)
        self.offsets = nn.ModuleList(
            _constant(width, torch.stack([_fan(heads, near if other == own else across) for other in range(3)]))
            for own in range(3)
        )
        self.plane_weights = nn.ModuleList(_constant(width, 10 * own[:, None].expand(3, heads)) for own in torch.eye(3))
        self.point_weights = nn.ModuleList(_constant(width, torch.zeros(3, heads, points)) for _ in PLANES)
        self.values, self.outputs = (nn.ModuleList(nn.Linear(width, width) for _ in PLANES) for _ in range(2))

    def forward(self, planes: Sequence[Plane]) -> list[Plane]:
        values = [layer(plane).unflatten(-1, (self.heads, -1)) for layer, plane in zip(self.values, planes)]
        results = []
        for own, plane in enumerate(planes):
            queries = plane.flatten(0, 1)
            anchors = self.grid.pillars(own, self.anchors, plane.device)[:, None, :, None]
            offsets = self.offsets[own](queries).view(len(queries), 3, self.heads, self.anchors, OFFSETS, 2)
            shares = self.plane_weights[own](queries).view(len(queries), 3, self.heads, 1).softmax(1)
            weights = shares * self.point_weights[own](queries).view(len(queries), 3, self.heads, -1).softmax(-1)
            mixed = [
                sample_and_mix(value, (anchors[..., a : b + 1 : b - a] + offset).flatten(2, 3), weight, self.memory)
                for value, (a, b), offset, weight in zip(values, PLANES, offsets.unbind(1), weights.unbind(1))
            ]
            results.append(self.outputs[own]((mixed[0] + mixed[1] + mixed[2]).view(plane.shape)))
        return results


@dataclass(frozen=True)
class Sight:
    """The cells of one plane that one camera sees."""

    cells: Int[Tensor, " seen"]
    anchors: Float[Tensor, "seen anchor 2"]
    """Row and column in the camera's feature map."""


def sights(grid: Grid, anchors: Sequence[int], cameras: Cameras) -> list[list[Sight]]:
    """For each plane and camera. A camera sees a cell if any anchor of its pillar falls in the image."""
    found = []
    for plane, count in enumerate(anchors):
        pillars = grid.to_metres(grid.pillars(plane, count, cameras.device))
        pixels, depth = cameras.project(pillars.flatten(0, 1))
        places = pixels.flip(-1).masked_fill(depth[..., None] <= 1e-5, -1e4).clamp(-1e4, 1e4).unflatten(1, (-1, count))
        seen = ((places > 0) & (places < places.new_tensor(cameras.size))).all(-1).any(-1)
        cells = [row.nonzero()[:, 0] for row in seen]
        found.append([Sight(own, camera_places[own]) for own, camera_places in zip(cells, places)])
    return found


class ImageAttention(nn.Module):
    """Each cell reads the images around its pillar, averaged over the cameras that see it."""

    def __init__(self, width: int, heads: int, anchors: Sequence[int], memory: MemoryConfig) -> None:
        super().__init__()
        self.heads, self.memory = heads, memory
        self.offsets = nn.ModuleList(
            _constant(width, _fan(heads, torch.tensor([1.0, 2.0]).repeat(count))) for count in anchors
        )
        self.weights = nn.ModuleList(_constant(width, torch.zeros(heads, count, OFFSETS)) for count in anchors)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)

    def forward(
        self, planes: Sequence[Plane], features: Float[Tensor, "view row column channel"], seen: list[list[Sight]]
    ) -> list[Plane]:
        values = self.value(features).unflatten(-1, (self.heads, -1)).unbind()
        results = []
        for plane, offset_layer, weight_layer, plane_sights in zip(planes, self.offsets, self.weights, seen):
            cells = torch.cat([sight.cells for sight in plane_sights])
            counts = [len(sight.cells) for sight in plane_sights]
            queries = plane.flatten(0, 1).index_select(0, cells)
            anchors = torch.cat([sight.anchors for sight in plane_sights])[:, None, :, None]
            places = (anchors + offset_layer(queries).unflatten(-1, (self.heads, -1, OFFSETS, 2))).flatten(2, 3)
            weights = weight_layer(queries).unflatten(-1, (self.heads, -1)).softmax(-1)
            pieces = zip(values, places.split(counts), weights.split(counts))
            mixed = torch.cat([sample_and_mix(*piece, self.memory) for piece in pieces]).flatten(1)
            totals = mixed.new_zeros(plane.flatten(0, 1).shape).index_add(0, cells, mixed)
            viewers = mixed.new_zeros(len(totals)).index_add(0, cells, mixed.new_ones(len(cells))).clamp(min=1)
            results.append(self.output(totals / viewers[:, None]).view(plane.shape))
        return results
