"""Which cells of the volume's planes each camera sees. It depends on the rig alone, so it is worked out once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.network.heads.triplane import Grid

_HEADROOM = 1.05
"""Padding for a rig that moves a little from frame to frame, as one whose cameras fire at different times does."""
_DECIMALS = 8
"""A rig is rounded to this, which is finer than float32. It removes the noise of the way through world coordinates."""


@dataclass(frozen=True)
class VisibleCells:
    """Pairs of a camera and a cell of one plane that it sees, followed by any padding.

    Places are rows and columns in one tall map: the cameras' feature maps, each between two rows of zeros.
    """

    cells: Int[Tensor, " pair"]
    anchors: Float[Tensor, "pair anchor 2"]
    first_rows: Float[Tensor, " pair"]
    """Where the camera's part of the tall map begins."""
    shares: Float[Tensor, " pair"]
    """One over the number of cameras that see the cell, and 0 in the padding."""


def visible_cells(
    grid: Grid, anchors: Sequence[int], cameras: Cameras, padded_to: Sequence[int] | None = None
) -> list[VisibleCells]:
    """For each plane. A camera sees a cell if any anchor of its pillar falls in the image. It takes one host sync.

    A plane's pairs are padded to its `padded_to`, or with headroom if they are more than that.
    """
    places = [_places(grid, plane, count, cameras) for plane, count in enumerate(anchors)]
    seen = [_in_image(plane, cameras).any(-1) for plane in places]
    counts = torch.stack([plane.sum() for plane in seen]).tolist()
    if padded_to is not None:
        counts = [room if count <= room else math.ceil(_HEADROOM * count) for count, room in zip(counts, padded_to)]
    return [_pairs(*parts, cameras.height) for parts in zip(places, seen, counts)]


def _places(grid: Grid, plane: int, anchors: int, cameras: Cameras) -> Float[Tensor, "view cell anchor 2"]:
    pillars = grid.to_metres(grid.pillars(plane, anchors, cameras.device))
    pixels, depth = cameras.project(pillars.flatten(0, 1))
    places = pixels.flip(-1).masked_fill(depth[..., None] <= 1e-5, -1e4).clamp(-1e4, 1e4)
    return places.unflatten(1, (-1, anchors))


def _in_image(places: Float[Tensor, "*batch 2"], cameras: Cameras) -> Bool[Tensor, "*batch"]:
    rows, columns = places.unbind(-1)
    return (places > 0).all(-1) & (rows < cameras.height) & (columns < cameras.width)


def _pairs(
    places: Float[Tensor, "view cell anchor 2"], seen: Bool[Tensor, "view cell"], count: int, rows: int
) -> VisibleCells:
    pairs = (~seen).flatten().byte().argsort(stable=True)[:count]  # `nonzero` would be another host sync.
    view = pairs // seen.shape[1]
    first_rows = (view * (rows + 2)).float()
    shift = F.pad(first_rows[:, None, None] + 1, (0, 1))
    anchors = places.flatten(0, 1).index_select(0, pairs) + shift
    shares = (seen / seen.sum(0).clamp(min=1)).flatten().index_select(0, pairs)
    return VisibleCells(pairs % seen.shape[1], anchors, first_rows, shares)


@dataclass(frozen=True, eq=False)
class _Entry:
    cameras: Cameras
    key: tuple
    planes: list[VisibleCells]


class VisibilityCache:
    """The last rig's visible cells. With padding, a rig that differs a little gets the same shapes."""

    def __init__(self, grid: Grid, anchors: Sequence[int], stride: int) -> None:
        self.grid = grid
        self.anchors = anchors
        self.stride = stride
        self._last: _Entry | None = None
        self._lengths: dict[int, list[int]] = {}
        """Of each plane's padded pairs, by the number of cameras. They only grow."""

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy starts empty, since a key may hold addresses."""
        return VisibilityCache, (self.grid, self.anchors, self.stride)

    def pooled(self, cameras: Cameras) -> Cameras:
        """At the size of the feature maps that the planes read."""
        return cameras.resized(*(max(side // self.stride, 1) for side in cameras.size))

    def get(self, cameras: Cameras, device: torch.device, padded: bool) -> list[VisibleCells]:
        if cameras.device.type == "cpu":
            cameras = cameras.with_(
                intrinsics=cameras.intrinsics.round(decimals=_DECIMALS),
                camera_to_world=cameras.camera_to_world.round(decimals=_DECIMALS),
            )
        key = (device, padded, cameras.size, _identity(cameras.intrinsics), _identity(cameras.camera_to_world))
        last = self._last
        if last is not None and last.key == key:
            return last.planes
        lengths = self._lengths.get(len(cameras), [0, 0, 0]) if padded else None
        with torch.inference_mode(False), torch.no_grad():  # Training cannot use inference tensors.
            planes = visible_cells(self.grid, self.anchors, self.pooled(cameras.to(device)), lengths)
        if padded:
            self._lengths[len(cameras)] = [len(plane.cells) for plane in planes]
        self._last = _Entry(cameras, key, planes)
        return planes


def _identity(tensor: Tensor) -> object:
    """Equal for equal values. On a GPU, where reading them is a host sync, only for the same unchanged tensor."""
    if tensor.device.type == "cpu":
        return tensor.tolist()
    return object() if tensor.is_inference() else (id(tensor), tensor._version)
