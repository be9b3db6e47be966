"""From a frame's files to tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.labels.store import Maps
from vggd_ns.data.records import Shot, Sweep
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.data.sensors.masks import read_mask, read_seen
from vggd_ns.geometry import Cameras, Views
from vggd_ns.geometry.lidar import visible_returns
from vggd_ns.geometry.resizing import Placement, rig_aspect
from vggd_ns.geometry.rotations import invert
from vggd_ns.support.errors import BadFileError


@dataclass(frozen=True)
class _Tile:
    """One shot, and where it lies in the working size."""

    shot: Shot
    window: Window
    placement: Placement

    @property
    def camera(self) -> Cameras:
        return self.window.camera(self.shot.camera)

    def padded(self, values: np.ndarray) -> np.ndarray:
        return self.placement.padded(torch.from_numpy(values)).numpy()


@dataclass(frozen=True)
class FrameReader:
    aspect: float | None = None
    """The shape of a camera that fills the working size. By default the frame's typical one."""
    lidar: bool = False
    depth: Maps | None = None
    confidence: Maps | None = None
    disparity: Maps | None = None
    replay: Path | None = None
    """The root of a replay, whose unseen and damaged pixels are masked too."""

    def _tiles(self, shots: Sequence[Shot], window: Window) -> list[_Tile]:
        aspect = self.aspect or rig_aspect([shot.camera for shot in shots])
        placements = [Placement.of(shot.camera, window.size, aspect) for shot in shots]
        return [_Tile(shot, replace(window, size=place.inner), place) for shot, place in zip(shots, placements)]

    def cameras(self, shots: Sequence[Shot], window: Window) -> Cameras:
        return Cameras.cat([tile.placement.camera(tile.camera) for tile in self._tiles(shots, window)])

    def read(self, shots: Sequence[Shot], window: Window, sweep: Sweep | None = None) -> Views:
        """In the dataset's world. Images go through numpy: torch would start a team of threads in every worker."""
        tiles = self._tiles(shots, window)
        pixels = np.stack([tile.padded(read_image(tile.shot, tile.window).transpose(2, 0, 1)) for tile in tiles])
        images = torch.from_numpy(pixels.astype(np.float32, order="C") / 255)
        depth = _read_maps(self.depth, tiles)
        if self.depth is not None and depth is None:
            raise BadFileError(f"The frame of {shots[0].path} lacks a depth label. Let `vggd label` finish.")
        return Views(
            images,
            self.cameras(shots, window),
            masks=_read_masks(tiles, self.replay),
            depth=depth,
            confidence=_read_maps(self.confidence, tiles, most=1),
            lidar=_read_returns(sweep, tiles) if self.lidar else None,
            disparity=_read_maps(self.disparity, tiles),
        )


def _read_masks(tiles: list[_Tile], replay: Path | None) -> Tensor | None:
    found = [read_mask(tile.shot, tile.window) for tile in tiles]
    for view, (tile, mask) in enumerate(zip(tiles, found)):
        if replay is not None and (seen := read_seen(replay, tile.shot, tile.window)) is not None:
            found[view] = seen if mask is None else seen & mask
    if all(mask is None and not tile.placement.has_margin for tile, mask in zip(tiles, found)):
        return None
    masks = [tile.padded(np.ones(tile.window.size, bool) if mask is None else mask) for tile, mask in zip(tiles, found)]
    return torch.from_numpy(np.stack(masks))


def _read_returns(sweep: Sweep | None, tiles: list[_Tile]) -> Float[Tensor, "view height width"]:
    if sweep is None:
        return torch.from_numpy(np.zeros((len(tiles), *tiles[0].placement.size), np.float32))
    cameras = [tile.camera.transformed(invert(sweep.lidar_to_world)) for tile in tiles]
    origin = cameras[0].positions[0]  # A sweep may be in map coordinates, which float32 cannot hold.
    points = torch.from_numpy((sweep.points() - origin.numpy()).astype(np.float32))
    depths = [visible_returns(points, camera.shifted(-origin))[0][0] for camera in cameras]
    return torch.stack([tile.placement.padded(depth) for tile, depth in zip(tiles, depths)])


def _read_maps(
    source: Maps | None, tiles: list[_Tile], most: float = np.inf
) -> Float[Tensor, "view height width"] | None:
    maps = []
    for tile in tiles:
        values = None if source is None else source.read(tile.shot)
        if values is None:
            return None
        maps.append(tile.padded(tile.window.of_map(np.nan_to_num(values, posinf=0)).clip(0, most)))
    return torch.from_numpy(np.stack(maps))
