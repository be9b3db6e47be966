"""nuScenes' tables of sensors and files as arrays, with only the fields that we use."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Bool, Float64, Int64, Shaped

from vggd_ns.data.caching import Arrays, Stamps, cached_arrays
from vggd_ns.data.recordings.streams import Listings
from vggd_ns.data.records import NUSCENES_CAMERAS
from vggd_ns.data.sensors.lens import LENS_KEYS, Lens, lens_of, refuse_unread_lens
from vggd_ns.data.sources.nuscenes.ego_poses import read_ego_poses
from vggd_ns.data.sources.nuscenes.files import read_files
from vggd_ns.data.sources.nuscenes.rows import Pose, read_rows, table_stamps
from vggd_ns.data.splits import Splits, official_splits
from vggd_ns.data.timing import as_microseconds, time_unit
from vggd_ns.support.errors import VggdError

TABLES = ("sample_data", "sensor", "calibrated_sensor", "scene", "sample", "ego_pose")
_LENS_REMEDY = "Give it as camera_distortion, in OpenCV's order, or undistort the images and remove it."


class _Sensor(msgspec.Struct, gc=False):
    token: str
    channel: str
    modality: str


class _Calibration(Pose, gc=False):
    sensor_token: str
    camera_intrinsic: list[tuple[float, float, float]] | None = None


class _Scene(msgspec.Struct, gc=False):
    token: str
    name: str


class _Sample(msgspec.Struct, gc=False):
    token: str
    scene_token: str


class Summary(msgspec.Struct):
    scene_names: list[str]
    cameras: list[str]
    """nuScenes' own in the benchmark's order, and then any others."""
    lenses: dict[int, Lens]
    """By calibration."""
    official: Splits | None
    notes: list[str]
    time_unit: str


@dataclass
class Tables:
    """One row for each camera or LiDAR file, by scene, channel and time. A pose is a translation and a quaternion."""

    summary: Summary
    stamps: Stamps
    stream: Int64[np.ndarray, " row"]
    """The scene times the number of channels, plus the channel. The cameras come first, and then the LiDAR."""
    sample: Int64[np.ndarray, " row"]
    """A key frame's, or -1."""
    timestamp: Int64[np.ndarray, " row"]
    size: Int64[np.ndarray, "row 2"]
    filename: Shaped[np.ndarray, " row"]
    present: Bool[np.ndarray, " row"]
    ego_pose: Float64[np.ndarray, "row 7"]
    calibration: Int64[np.ndarray, " row"]
    sensor_poses: Float64[np.ndarray, "calibration 7"]
    intrinsics: Float64[np.ndarray, "calibration 3 3"]
    """With pixel centres at +0.5."""
    sample_tokens: Shaped[np.ndarray, " sample"]

    def rows(self, scene: int, channel: int) -> slice:
        stream = scene * (len(self.summary.cameras) + 1) + channel
        return slice(*np.searchsorted(self.stream, [stream, stream + 1]))


def open_tables(root: Path, folder: Path) -> Tables:
    arrays, stamps = cached_arrays("tables", (root, folder, folder.resolve()), lambda: _read_tables(root, folder))
    return Tables(msgspec.json.decode(arrays.pop("summary").item(), type=Summary), stamps, **arrays)


def _channels(folder: Path, sensors: list[_Sensor]) -> tuple[list[str], list[str]]:
    """The cameras, and the LiDARs with the best first."""
    listed = list(dict.fromkeys(sensor.channel for sensor in sensors if sensor.modality == "camera"))
    if not listed:
        raise VggdError(f'{folder / "sensor.json"} lists no sensor whose modality is "camera". Add the cameras.')
    cameras = [name for name in NUSCENES_CAMERAS if name in listed] + [n for n in listed if n not in NUSCENES_CAMERAS]
    lidars = {sensor.channel for sensor in sensors if sensor.modality == "lidar"}
    return cameras, best_first(lidars)


def best_first(lidars: Iterable[str]) -> list[str]:
    return sorted(lidars, key=lambda name: ("CONCAT" not in name, "TOP" not in name, name))


def _lenses(folder: Path, of_camera: list[bool]) -> dict[int, Lens]:
    lenses = {}
    for number, row in enumerate(read_rows(folder, "calibrated_sensor", dict[str, Any])):
        if not of_camera[number]:
            continue
        try:
            refuse_unread_lens(row, LENS_KEYS, _LENS_REMEDY)
            lens = lens_of(row)
        except VggdError as error:
            raise VggdError(f"{folder / 'calibrated_sensor.json'}, row {number + 1}: {error}") from None
        if lens is not None:
            lenses[number] = lens
    return lenses


def _intrinsics(calibrations: list[_Calibration]) -> Float64[np.ndarray, "calibration 3 3"]:
    intrinsics = np.full((len(calibrations), 3, 3), np.nan)
    for matrix, row in zip(intrinsics, calibrations):
        if len(row.camera_intrinsic or []) == 3:
            matrix[:] = row.camera_intrinsic
    intrinsics[:, :2, 2] += 0.5
    return intrinsics


def _read_tables(root: Path, folder: Path) -> tuple[Arrays, Stamps]:
    stamps = table_stamps(folder, TABLES)
    sensors = list(read_rows(folder, "sensor", _Sensor))
    cameras, lidars = _channels(folder, sensors)
    numbers = {name: number for number, name in enumerate(cameras + lidars[:1])}
    channel_of = {sensor.token: numbers.get(sensor.channel, -1) for sensor in sensors}
    calibrations = list(read_rows(folder, "calibrated_sensor", _Calibration))
    calibration_of = {row.token: number for number, row in enumerate(calibrations)}
    channels = [channel_of.get(row.sensor_token, -1) for row in calibrations]
    lenses = _lenses(folder, [0 <= channel < len(cameras) for channel in channels])

    scenes = list(read_rows(folder, "scene", _Scene))
    scene_of = {row.token: number for number, row in enumerate(scenes)}
    samples = [row for row in read_rows(folder, "sample", _Sample) if row.scene_token in scene_of]
    sample_of = {row.token: number for number, row in enumerate(samples)}

    listings = Listings(root)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_ego_poses, folder)
        files = read_files(folder, calibration_of, [channel >= 0 for channel in channels], sample_of, listings)
    ego_poses = reading.result()

    scene = np.array([scene_of[row.scene_token] for row in samples], np.int64)[files.sample]
    stream = scene * (len(cameras) + 1) + np.array(channels, np.int64)[files.calibration]
    order = np.lexsort((files.timestamp, stream))
    stamped = files.timestamp[order]
    unit = time_unit(stamped, np.diff(stamped)[np.diff(stream[order]) == 0], "microseconds")

    notes = files.notes + ego_poses.notes
    if lidars[1:]:
        notes.append(f"Left out {', '.join(lidars[1:])}: of several LiDARs, {lidars[0]} is used.")
    if unit != "microseconds":
        notes.append(f"Its timestamps are read as {unit}.")
    names = [row.name for row in scenes]
    summary = Summary(names, cameras, lenses, official_splits(names, folder.name), notes, unit)
    arrays = {
        "summary": np.array(msgspec.json.encode(summary)),
        "stream": stream[order],
        "sample": np.where(files.is_key_frame, files.sample, -1)[order],
        "timestamp": as_microseconds(stamped, unit),
        "size": files.size[order],
        "filename": files.filename[order],
        "present": files.present[order],
        "ego_pose": ego_poses.of(files.ego_pose_token)[order],
        "calibration": files.calibration[order],
        "sensor_poses": np.array([row.translation + row.rotation for row in calibrations]).reshape(-1, 7),
        "intrinsics": _intrinsics(calibrations),
        "sample_tokens": np.array([row.token for row in samples], str),
    }
    return arrays, stamps | listings.stamps
