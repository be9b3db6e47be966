"""What KITTI's layouts share: calibration files, rectified cameras and the Velodyne."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vggd_ns.data.recordings.folders import parsing
from vggd_ns.data.recordings.poses import Poses, shift
from vggd_ns.data.recordings.streams import CameraStream, LidarStream, Listings, Optics, pinhole
from vggd_ns.data.sensors.clouds import read_returns
from vggd_ns.data.timing import Times

GREY, COLOUR = (0, 1), (2, 3)
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
"""Monodepth2's recipe turns KITTI's PNG files into JPEG."""


class Calibration:
    """A file of lines `name: numbers`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with parsing(path):
            parts = [line.partition(":") for line in path.read_text("utf-8-sig").splitlines()]
        self.lines = {name.strip(): numbers for name, _, numbers in parts}

    def matrix(self, name: str, *shape: int) -> Float[np.ndarray, "..."]:
        with parsing(self.path):
            return np.array(self.lines[name].split(), float).reshape(shape)

    def size(self, name: str) -> tuple[int, int] | None:
        """Height and width."""
        if name not in self.lines:
            return None
        width, height = self.matrix(name, 2).astype(int).tolist()
        return height, width


def as_pose(rows: Float[np.ndarray, "*record 3 column"]) -> Poses:
    """From a rotation, with or without a translation beside it."""
    poses = np.tile(np.eye(4), (*rows.shape[:-2], 1, 1))
    poses[..., :3, : rows.shape[-1]] = rows
    return poses


def _numbered(folder: Path, stem: str, frames: Sequence[int], suffixes: Sequence[str]) -> dict:
    """Each frame's file has the first of the suffixes that is on disk."""
    listings = Listings(folder)
    options = [[stem.format(frame) + suffix for suffix in suffixes] for frame in frames]
    files = [names[int(listings.present(names).argmax())] for names in options]
    return {"folder": folder, "files": files, "samples": np.array(frames, np.int64), "present": listings.present(files)}


def camera(
    scene: Path,
    pattern: str,
    frames: Sequence[int],
    times: Times,
    projection: Float[np.ndarray, "3 4"],
    rectified_to_world: Poses,
    ego_to_world: Poses,
    grey: bool,
    size: tuple[int, int] | None = None,
) -> CameraStream:
    """A projection is the intrinsics times a shift from the rectified left grey camera."""
    offset = np.linalg.solve(projection[:, :3], projection[:, 3])
    return CameraStream(
        name=pattern.partition("/")[0],
        **_numbered(scene, pattern, frames, _IMAGE_SUFFIXES),
        times=times,
        to_world=rectified_to_world @ shift(*-offset),
        ego_to_world=ego_to_world,
        optics=Optics(pinhole(projection[0, 0], projection[1, 1], projection[0, 2], projection[1, 2]), size),
        optional=grey,
    )


def velodyne(
    scene: Path, pattern: str, frames: Sequence[int], times: Times, to_world: Poses, ego_to_world: Poses
) -> LidarStream:
    return LidarStream(
        name="velodyne",
        **_numbered(scene, pattern, frames, [".bin"]),
        times=times,
        to_world=to_world,
        ego_to_world=ego_to_world,
        read=partial(read_returns, columns=4),
    )
