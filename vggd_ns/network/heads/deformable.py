"""The volume head's two deformable attentions: among the planes, and from the planes into the images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from vggd_ns.geometry import Cameras
from vggd_ns.network.heads.sampling import sample_and_mix
from vggd_ns.network.heads.triplane import PLANES, Grid, Plane
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.support.transfers import constant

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
            _starting_at(width, torch.stack([_fan(heads, near if other == own else across) for other in range(3)]))
            for own in range(3)
        )
        self.plane_weights = nn.ModuleList(
            _starting_at(width, 10 * own[:, None].expand(3, heads)) for own in torch.eye(3)
        )
        self.point_weights = nn.ModuleList(_starting_at(width, torch.zeros(3, heads, points)) for _ in PLANES)
        self.values, self.outputs = (nn.ModuleList(nn.Linear(width, width) for _ in PLANES) for _ in range(2))

    def forward(self, planes: Sequence[Plane]) -> list[Plane]:
        values = [layer(plane).unflatten(-1, (self.heads, -1)) for layer, plane in zip(self.values, planes)]
        results = []
        for own, plane in enumerate(planes):
            queries = plane.flatten(0, 1)
            anchors = self.grid.pillars(own, self.anchors, plane.device)[:, None, :, None]
            offsets = self.offsets[own](queries).view(len(queries), 3, self.heads, self.anchors, OFFSETS, 2)
            shares = self.plane_weights[own](queries).view(len(queries), 3, self.heads, 1).softmax(1)
            logits = self.point_weights[own](queries).view(len(queries), 3, self.heads, -1)
            with torch.autocast(logits.device.type, enabled=False):  # It would copy them to float32.
                weights = logits.softmax(-1)
            mixed = []
            for value, (row, column), offset, share, weight in zip(
                values, PLANES, offsets.unbind(1), shares.unbind(1), weights.unbind(1)
            ):
                places = anchors[..., row : column + 1 : column - row] + offset
                mixed.append(sample_and_mix(value, places.flatten(2, 3), weight * share, self.memory))
            results.append(self.outputs[own]((mixed[0] + mixed[1] + mixed[2]).view(plane.shape)))
        return results


@dataclass(frozen=True)
class Sight:
    """Each pair of a camera and a cell of one plane that it sees.

    Places are rows and columns in one tall map: the cameras' feature maps, each between two rows of zeros.
    """

    cells: Int[Tensor, " pair"]
    anchors: Float[Tensor, "pair anchor 2"]
    first_rows: Float[Tensor, " pair"]
    """Where the camera's part of the tall map begins."""
    viewers: Float[Tensor, " cell"]
    """How many cameras see each cell, and at least one."""


def sights(grid: Grid, anchors: Sequence[int], cameras: Cameras) -> list[Sight]:
    """For each plane. A camera sees a cell if any anchor of its pillar falls in the image.

    The number of pairs sets later shapes, so a GPU is waited for, once. Call this before giving it other work.
    """
    places = [_places(grid, plane, count, cameras) for plane, count in enumerate(anchors)]
    seen = [((own > 0) & (own < constant(cameras.size, own))).all(-1).any(-1) for own in places]
    counts = torch.stack([own.sum() for own in seen]).tolist()
    return [_sight(*parts, cameras.height) for parts in zip(places, seen, counts)]


def _places(grid: Grid, plane: int, anchors: int, cameras: Cameras) -> Float[Tensor, "view cell anchor 2"]:
    pillars = grid.to_metres(grid.pillars(plane, anchors, cameras.device))
    pixels, depth = cameras.project(pillars.flatten(0, 1))
    places = pixels.flip(-1).masked_fill(depth[..., None] <= 1e-5, -1e4).clamp(-1e4, 1e4)
    return places.unflatten(1, (-1, anchors))


def _sight(
    places: Float[Tensor, "view cell anchor 2"], seen: Bool[Tensor, "view cell"], count: int, rows: int
) -> Sight:
    pairs = (~seen).flatten().byte().argsort(stable=True)[:count].clone()  # `nonzero` would wait again.
    view = pairs // seen.shape[1]
    first_rows = (view * (rows + 2)).float()
    shift = F.pad(first_rows[:, None, None] + 1, (0, 1))
    anchors = places.flatten(0, 1).index_select(0, pairs) + shift
    return Sight(pairs % seen.shape[1], anchors, first_rows, seen.sum(0).clamp(min=1).float())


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
        self, planes: Sequence[Plane], features: Float[Tensor, "view row column channel"], seen: list[Sight]
    ) -> list[Plane]:
        padded = F.pad(self.value(features), (0, 0, 0, 0, 1, 1))
        values = rearrange(padded, "view row column (head part) -> (view row) column head part", head=self.heads)
        results = []
        for plane, offset_layer, weight_layer, sight in zip(planes, self.offsets, self.weights, seen):
            queries = plane.flatten(0, 1).index_select(0, sight.cells)
            offsets = offset_layer(queries).unflatten(-1, (self.heads, -1, OFFSETS, 2))
            places = (sight.anchors[:, None, :, None] + offsets).flatten(2, 3)
            # A place above or below its own image stops on the zeros, short of the next camera's.
            top = sight.first_rows[:, None, None, None] + 0.5
            low = F.pad(top, (0, 1), value=-math.inf)
            high = F.pad(top + (padded.shape[1] - 1), (0, 1), value=math.inf)
            weights = weight_layer(queries).unflatten(-1, (self.heads, -1)).softmax(-1)
            mixed = sample_and_mix(values, places.clamp(low, high), weights, self.memory).flatten(1)
            totals = mixed.new_zeros(plane.flatten(0, 1).shape).index_add(0, sight.cells, mixed)
            results.append(self.output(totals / sight.viewers[:, None]).view(plane.shape))
        return results
