"""A drive's coloured points: the LiDAR's, and the model's where it has none."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int64, UInt8

from vggd_ns.data.frames import Frame
from vggd_ns.data.records import Box
from vggd_ns.geometry import RigFrame
from vggd_ns.geometry.lidar import visible_returns
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.motion import Mask, in_box
from vggd_ns.reconstruction.reconstructor import Reconstructor

Positions = Float[np.ndarray, "point 3"]

_SPACING = 0.05
"""Metres between the nearest points."""
_GUESS_ANGLE = 0.01
"""Radians between the model's points, so that far ones are sparser."""
_GUESS_EVERY = 3.0
"""Metres that the car goes before the model is asked again."""
_REACH = np.radians(1.5)
"""The LiDAR reaches a direction if it has a return within about this angle."""
_COLOR_SIDE = 640
_BOX_MARGIN = 0.3


@dataclass(frozen=True)
class Points:
    positions: Positions
    colors: UInt8[np.ndarray, "point 3"]
    measured: Bool[np.ndarray, " point"]
    levels: Int64[np.ndarray, " point"]
    """Each keeps others of its level out of a cube whose side is the spacing, doubled so many times."""

    @staticmethod
    def cat(parts: Sequence["Points"]) -> "Points":
        return Points(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts))))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: np.ndarray) -> "Points":
        return Points(*(array[index] for array in vars(self).values()))

    def thinned(self, spacing: float) -> "Points":
        """One point in each cube, and a measured one if there is any."""
        ordered = self[np.argsort(~self.measured, kind="stable")]
        cubes = np.floor(ordered.positions / (spacing * 2.0 ** ordered.levels[:, None])).astype(np.int64)
        keys = cubes @ np.array([1 << 44, 1 << 24, 1 << 4]) + ordered.levels
        return ordered[np.unique(keys, return_index=True)[1]]


def _direction_cells(positions: Positions) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = positions.T
    return (np.arctan2(np.hypot(x, y), z) / _REACH).astype(int), ((np.arctan2(y, x) + np.pi) / _REACH).astype(int)


def _reached(positions: Positions, returns: Positions) -> Bool[np.ndarray, " point"]:
    """Both are in the rig frame."""
    rows = int(np.pi / _REACH) + 2
    grid = np.zeros((rows, 2 * rows), np.uint8)
    grid[_direction_cells(returns)] = 1
    return cv2.morphologyEx(grid, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))[_direction_cells(positions)] > 0


def _colored_returns(frame: Frame) -> tuple[Positions, UInt8[np.ndarray, "point 3"]]:
    """In the world, the nearest return in each pixel that shows the scene."""
    positions = [np.zeros((0, 3))]
    colors = [np.zeros((0, 3), np.uint8)]
    if frame.points is None or not len(frame.points):
        return positions[0], colors[0]
    small = frame.reduced(_COLOR_SIDE)
    for camera, image, mask in zip(small.cameras, small.images, small.masks):
        (depth,), (indices,) = visible_returns(frame.points, camera)
        seen = depth > 0 if mask is None else (depth > 0) & mask
        positions.append(frame.points[indices[seen]].numpy())
        colors.append(image[:, seen].T.numpy())
    return np.concatenate(positions), np.concatenate(colors)


def _moved(positions: Positions, old_to_new: Float[torch.Tensor, "4 4"]) -> Positions:
    return positions @ old_to_new[:3, :3].numpy().T + old_to_new[:3, 3].numpy()


class Cloud:
    """Gathers frames' points in `world`. It thins them as it goes, so a long drive needs no more memory."""

    def __init__(self, reconstructor: Reconstructor, world: RigFrame, max_points: int) -> None:
        self._reconstructor = reconstructor
        self._from_dataset = invert(world.rig_to_world)
        self._max_points = max_points
        self._spacing = _SPACING
        self._parts: list[Points] = []
        self._last_guess: torch.Tensor | None = None

    def add(self, frame: Frame, moving: Sequence[Box], moved: Sequence[Mask] = ()) -> None:
        """Without what is in the `moving` boxes, or behind each camera's mask of what `moved`."""
        returns, colors = _colored_returns(frame)
        count = len(returns)
        positions = _moved(returns, self._from_dataset)
        points = Points(positions, colors, np.ones(count, bool), np.zeros(count, np.int64))
        place = frame.cameras[0].positions
        if self._last_guess is None or (place - self._last_guess).norm() >= _GUESS_EVERY:
            self._last_guess = place
            points = Points.cat([points, self._guesses(frame, returns)])
        in_dataset = torch.from_numpy(_moved(points.positions, invert(self._from_dataset)))
        static = torch.ones(len(points), dtype=torch.bool)
        for box in moving:
            static &= ~in_box(in_dataset, box, _BOX_MARGIN)
        for camera, mask in zip(frame.cameras, moved):
            projection = Projection.of(in_dataset[None], camera)
            static &= ~(projection.inside & (projection.sample(mask[None], "nearest") > 0))[0]
        self._parts.append(points[static.numpy()])
        if sum(map(len, self._parts)) > 3 * self._max_points:
            self._parts = [self.points()]

    def _guesses(self, frame: Frame, returns: Positions) -> Points:
        scene = self._reconstructor.scene(frame, detail=False, part="pixel")
        gaussians = scene.gaussians[scene.gaussians.opacities > 0.3].to("cpu")
        means = gaussians.means.double().numpy()
        colors = (255 * gaussians.colors.clamp(0, 1)).round().byte().numpy()
        levels = np.log2((np.linalg.norm(means, axis=1) * _GUESS_ANGLE / _SPACING).clip(1)).astype(np.int64)
        positions = _moved(means, self._from_dataset @ scene.rig.rig_to_world)
        points = Points(positions, colors, np.zeros(len(means), bool), levels)
        return points[~_reached(means, _moved(returns, invert(scene.rig.rig_to_world)))]

    def points(self) -> Points:
        points = Points.cat(self._parts).thinned(self._spacing)
        while len(points) > self._max_points:
            self._spacing *= 1.25
            points = points.thinned(self._spacing)
        return points
