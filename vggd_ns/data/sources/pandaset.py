"""PandaSet. Its poses, points and boxes are all in the world."""

import json
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from vggd_ns.data.recordings.folders import parsing
from vggd_ns.data.recordings.outliers import in_order
from vggd_ns.data.recordings.poses import Poses, Rows, as_rows, interpolated, matrices, shift, turns
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.recordings.streams import CameraStream, LidarStream, Listings, Optics, Recording, names_in, pinhole
from vggd_ns.data.records import Box
from vggd_ns.data.sensors.clouds import Returns, finite_returns, transformed_returns
from vggd_ns.data.sensors.lens import refuse_unread_lens
from vggd_ns.data.sensors.pickles import read_table
from vggd_ns.data.timing import Times, as_microseconds, time_unit
from vggd_ns.support.errors import BadFileError

_CAMERAS = ("front", "front_right", "front_left", "back", "left", "right")
"""In the order of nuScenes' six."""
_EGO_TO_CAR = turns("z", np.pi / 2)[0] @ shift(z=-0.27)
"""What the files call the LiDAR's pose is the car's, with y forward, at the height of its axle."""
_LIDAR_TO_EGO = shift(x=0.6, z=2.1)
"""About where the spinning LiDAR is. No file says, and no point depends on it."""


class PandaSet(DriveSource):
    title = "PandaSet"
    needs: ClassVar[tuple[str, ...]] = ("camera", "lidar/poses.json|meta/timestamps.json")
    watched = ("camera/*", "camera/*/*.json", "lidar", "lidar/*.json", "annotations/cuboids")

    def read(self, scene: str) -> Recording:
        folder = self.places[scene]
        usual = [f"{name}_camera" for name in _CAMERAS]
        found = [path.name for path in sorted((folder / "camera").glob("[!.]*")) if path.is_dir()]
        names = [name for name in usual if name in found] + [name for name in found if name not in usual]
        recording = Recording([_camera(folder / "camera" / name) for name in names])
        if (folder / "lidar" / "poses.json").exists():
            times, rows = _path(folder / "lidar")
            ego_to_world = matrices(rows) @ _EGO_TO_CAR
            recording.lidar = _lidar(folder / "lidar", times, ego_to_world)
            known = recording.lidar.posed() & in_order(times) & ~recording.lidar.jumps
            for stream in recording.cameras:
                stream.ego_to_world = interpolated(times[known], as_rows(ego_to_world[known]), stream.times)
        cuboids = folder / "annotations" / "cuboids"
        if there := set(names_in(cuboids)):
            count = max((len(stream.times) for stream in recording.cameras), default=0)
            files = _pickle_names(there, count)
            if absent := [name for name in files if name not in there]:
                recording.notes.append(f"{len(absent):,} frames lack their boxes (the first: {cuboids / absent[0]}).")
            recording.boxes = lambda frame, _: _cuboids(cuboids / files[frame])
        return recording


def _json(path: Path) -> Any:
    with parsing(path):
        return json.loads(path.read_bytes())


def _path(sensor: Path) -> tuple[Times, Rows]:
    with parsing(sensor / "timestamps.json"):
        stamps = np.array(_json(sensor / "timestamps.json"), float)
        times = as_microseconds(stamps, time_unit(stamps, np.diff(stamps), "seconds"))
    with parsing(sensor / "poses.json"):
        rows = [_row(pose) for pose in _json(sensor / "poses.json")]
        if len(rows) != len(times):
            raise ValueError(f"it has {len(rows)} poses for {len(times)} timestamps")
        return times, np.array(rows, float).reshape(-1, 7)


def _row(pose: Any) -> list[float]:
    """NaN for a pose with a missing value, which costs its frame."""
    try:
        return [*(float(pose["position"][axis]) for axis in "xyz"), *(float(pose["heading"][axis]) for axis in "wxyz")]
    except (LookupError, TypeError, ValueError):
        return [np.nan] * 7


def _pickle_names(there: set[str], count: int) -> list[str]:
    unpacked = [f"{frame:02d}.pkl" for frame in range(count)]
    return [name if name in there else f"{name}.gz" for name in unpacked]


def _camera(sensor: Path) -> CameraStream:
    times, rows = _path(sensor)
    with parsing(sensor / "intrinsics.json"):
        given = _json(sensor / "intrinsics.json")
        intrinsics = pinhole(*(given[name] for name in ("fx", "fy", "cx", "cy")))
        refuse_unread_lens(given, (), "PandaSet's images are undistorted; for other lenses write a drives.json.")
    files = [f"{sensor.name}/{frame:02d}.jpg" for frame in range(len(times))]
    return CameraStream(
        name=sensor.name,
        folder=sensor.parent,
        files=files,
        times=times,
        to_world=matrices(rows),
        samples=np.arange(len(times)),
        present=Listings(sensor.parent).present(files),
        optics=Optics(intrinsics),
    )


def _lidar(sensor: Path, times: Times, ego_to_world: Poses) -> LidarStream:
    there = set(names_in(sensor))
    files = _pickle_names(there, len(times))
    to_world = ego_to_world @ _LIDAR_TO_EGO
    return LidarStream(
        name="lidar",
        folder=sensor,
        files=files,
        times=times,
        to_world=to_world,
        ego_to_world=ego_to_world,
        samples=np.arange(len(times)),
        present=np.array([name in there for name in files], bool),
        read=partial(_returns, dict(zip(files, to_world))),
    )


def _returns(poses: dict[str, Poses], path: Path) -> Returns:
    """Of both LiDARs."""
    table = read_table(path)
    with parsing(path):
        returns = np.stack([table[name] for name in ("xyzi" if "i" in table else "xyz")], axis=1).astype(float)
    return transformed_returns(np.linalg.inv(poses[path.name]), finite_returns(returns))


def _cuboids(path: Path) -> list[Box]:
    """A cuboid's length is along its y. Of an object's two, one for each LiDAR, the spinning one's is used."""
    if not path.exists():
        raise BadFileError(f"{path} is missing, so its frame's boxes are unknown. Take it from the dataset's archive.")
    table = read_table(path)
    with parsing(path):
        poses = turns("z", table["yaw"].astype(float) + np.pi / 2)
        poses[:, :3, 3] = np.stack([table[f"position.{axis}"] for axis in "xyz"], axis=1)
        sizes = np.stack([table[f"dimensions.{axis}"] for axis in "yxz"], axis=1).astype(float)
        tracks = table["uuid"].tolist()
        twins = (table["cuboids.sensor_id"] == 1) & np.isin(table["cuboids.sibling_id"].astype(str), tracks)
        return [
            Box(tracks[row], str(table["label"][row]), torch.from_numpy(poses[row]), tuple(sizes[row].tolist()))
            for row in np.flatnonzero(~twins)
        ]
