"""Argoverse 2's Sensor dataset: a log, a split or the root."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from vggd_ns.data.recordings.annotations import Annotations
from vggd_ns.data.recordings.folders import parsing
from vggd_ns.data.recordings.poses import Rows, as_rows, interpolated, matrices, shift
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.recordings.streams import CameraStream, LidarStream, Optics, Recording, names_in, pinhole
from vggd_ns.data.sensors.clouds import Returns, finite_returns
from vggd_ns.data.splits import Splits
from vggd_ns.data.timing import Times
from vggd_ns.support.errors import BadFileError, VggdError

Table = dict[str, np.ndarray]

_POSES = "city_SE3_egovehicle.feather"
_MOUNTINGS = "calibration/egovehicle_SE3_sensor.feather"
_INTRINSICS = "calibration/intrinsics.feather"
_POSE = ("tx_m", "ty_m", "tz_m", "qw", "qx", "qy", "qz")
_RING = ("front_center", "front_right", "front_left", "side_right", "side_left", "rear_right", "rear_left")
_CAMERAS = (*(f"ring_{name}" for name in _RING), "stereo_front_left", "stereo_front_right")
_ROAD_TO_AXLE = shift(z=-0.33)
"""The files' origin is the middle of the rear axle."""


class Argoverse(DriveSource):
    title = "Argoverse 2 Sensor"
    homes: ClassVar[tuple[str, ...]] = ("", "*", "train/*", "val/*", "test/*", "sensor/*/*")
    needs: ClassVar[tuple[str, ...]] = (_POSES, _MOUNTINGS, _INTRINSICS, "sensors/cameras")
    watched = (_POSES, _MOUNTINGS, _INTRINSICS, "sensors/lidar", *(f"sensors/cameras/{name}" for name in _CAMERAS))

    def official_splits(self) -> Splits | None:
        """By the folder that a log lies in. Without val logs, or with one log alone, the usual rule serves better."""
        found = {
            split: [name for name, place in self.places.items() if place.parent.name == split]
            for split in ("train", "val")
        }
        return found if found["val"] and len(self.places) > 1 else None

    def read(self, scene: str) -> Recording:
        folder = self.places[scene]
        poses = _read(folder / _POSES, "timestamp_ns", *_POSE)
        times, order = np.unique(poses["timestamp_ns"] // 1000, return_index=True)
        path = (times, _rows(poses)[order])
        sensors = _read(folder / _MOUNTINGS, "sensor_name", *_POSE)
        mountings = dict(zip(sensors["sensor_name"], matrices(_rows(sensors))))
        optics = _optics(folder / _INTRINSICS)

        recording = Recording([])
        for name in _CAMERAS:
            images = folder / "sensors" / "cameras" / name
            files, times = _timed_files(images, ".jpg")
            if not files:
                if name.startswith("ring") and name in optics:
                    recording.notes.append(f"{name} is calibrated, but a log has no image of it.")
                continue
            if name not in optics or name not in mountings:
                raise BadFileError(f"{folder / 'calibration'} lacks {name}. Take it again from the archive.")
            axle_to_world = interpolated(*path, times)
            stream = CameraStream(
                name=name,
                folder=images,
                files=files,
                times=times,
                to_world=axle_to_world @ mountings[name],
                ego_to_world=axle_to_world @ _ROAD_TO_AXLE,
                optics=optics[name],
                optional=name.startswith("stereo"),
            )
            recording.cameras.append(stream)

        files, times = _timed_files(folder / "sensors" / "lidar", ".feather")
        axle_to_world = interpolated(*path, times)
        place = mountings.get("up_lidar", np.eye(4))[:3, 3]
        recording.lidar = LidarStream(
            name="lidar",
            folder=folder / "sensors" / "lidar",
            files=files,
            times=times,
            to_world=axle_to_world @ shift(*place),
            ego_to_world=axle_to_world @ _ROAD_TO_AXLE,
            read=partial(_returns, place),
            slower=True,
        )
        if (folder / "annotations.feather").exists():
            cuboids = partial(_cuboids, folder / "annotations.feather", times, path)
            annotations = cache(cuboids)
            recording.boxes = lambda _, time: annotations().at(time)
        return recording


def _read(path: Path, *columns: str, optional: Sequence[str] = ()) -> Table:
    try:
        from pyarrow import feather  # It is slow to import, and only this layout needs it.
    except ImportError as error:
        raise VggdError(f"Argoverse 2 needs pyarrow, which does not import ({error}). Install 'pyarrow<26'.") from None
    with parsing(path):
        table = feather.read_table(path, memory_map=False, use_threads=False)
        names = [*columns, *(name for name in optional if name in table.column_names)]
        return {name: table[name].to_numpy() for name in names}


def _rows(table: Table) -> Rows:
    return np.stack([table[name] for name in _POSE], axis=1).astype(float)


def _optics(path: Path) -> dict[str, Optics]:
    """The file's k1 to k3 are the raw lens's. The images are undistorted, and the devkit projects without them."""
    columns = ("sensor_name", "height_px", "width_px", "fx_px", "fy_px", "cx_px", "cy_px")
    rows = zip(*_read(path, *columns).values())
    return {name: Optics(pinhole(*values), (int(height), int(width))) for name, height, width, *values in rows}


def _timed_files(folder: Path, suffix: str) -> tuple[list[str], Times]:
    """Files are named for their nanoseconds."""
    end = -len(suffix)
    files = [name for name in names_in(folder) if name[end:] == suffix and name[:end].isdecimal()]
    nanoseconds = np.array([int(name[:end]) for name in files], np.int64)
    order = nanoseconds.argsort()
    return np.array(files, object)[order].tolist(), nanoseconds[order] // 1000


def _returns(place: np.ndarray, path: Path) -> Returns:
    """The files hold both LiDARs' returns in the car's frame, with its motion undone."""
    returns = np.stack([*_read(path, *"xyz", optional=["intensity"]).values()], axis=1).astype(float)
    returns[:, :3] -= place
    return finite_returns(returns)


def _cuboids(file: Path, sweeps: Times, path: tuple[Times, Rows]) -> Annotations:
    """Each is in the car's frame at its sweep's time."""
    sides = ("length_m", "width_m", "height_m")
    table = _read(file, "timestamp_ns", "track_uuid", "category", *sides, *_POSE)
    times = table["timestamp_ns"] // 1000
    poses = as_rows(interpolated(*path, times) @ matrices(_rows(table)))
    sizes = np.stack([table[side] for side in sides], axis=1)
    return Annotations(np.union1d(times, sweeps), times, table["track_uuid"], table["category"], poses, sizes)
