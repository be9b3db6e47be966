"""nuScenes' JSON tables as arrays, with only the fields that we use."""

from array import array
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from jaxtyping import Bool, Float64, Int64, Shaped

from vggd_ns.data.records import NUSCENES_CAMERAS
from vggd_ns.support.errors import VggdError

TABLES = ("sensor", "calibrated_sensor", "scene", "sample", "sample_data", "ego_pose")

T = TypeVar("T")


class _Sensor(msgspec.Struct, gc=False):
    token: str
    channel: str
    modality: str


class _Pose(msgspec.Struct, gc=False):
    token: str
    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float]


class _Calibration(_Pose, gc=False):
    sensor_token: str
    camera_intrinsic: list[tuple[float, float, float]] | None = None


class _Scene(msgspec.Struct, gc=False):
    token: str
    name: str


class _Sample(msgspec.Struct, gc=False):
    token: str
    scene_token: str


class _File(msgspec.Struct, gc=False):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    timestamp: float
    is_key_frame: bool
    filename: str
    height: int | None = None
    width: int | None = None


@dataclass
class Tables:
    """One row for each camera or LiDAR file. A pose is a translation and a wxyz quaternion."""

    scene_names: list[str]
    channels: list[str]
    """The cameras, the forward one first. `channel` counts them, and then the LiDAR."""
    scene: Int64[np.ndarray, " row"]
    sample: Int64[np.ndarray, " row"]
    channel: Int64[np.ndarray, " row"]
    timestamp: Int64[np.ndarray, " row"]
    key: Bool[np.ndarray, " row"]
    size: Int64[np.ndarray, "row 2"]
    filename: Shaped[np.ndarray, " row"]
    ego_pose: Float64[np.ndarray, "row 7"]
    calibration: Int64[np.ndarray, " row"]
    sensor_poses: Float64[np.ndarray, "calibration 7"]
    intrinsics: Float64[np.ndarray, "calibration 3 3"]
    """With pixel centres at +0.5."""
    orphans: int
    """Rows whose sample, scene or calibration is not in the tables."""


def _read(folder: Path, name: str, row: type[T]) -> Iterator[T]:
    """One row at a time: trainval's millions of rows, as objects, would take more memory than their text."""
    path, decode, number = folder / f"{name}.json", msgspec.json.Decoder(row, strict=False).decode, 0
    try:
        for text in msgspec.json.decode(path.read_bytes().removeprefix(BOM_UTF8), type=list[msgspec.Raw]):
            number += 1
            yield decode(text)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        cause = f"{getattr(error, 'strerror', None) or error}{f', in row {number}' if number else ''}"
        raise VggdError(f"Cannot read the table {path}: {cause}. Unpack it again, or mend it as UTF-8 JSON.") from None


def _ego_poses(folder: Path, numbers: dict[str, int]) -> Float64[np.ndarray, "pose 7"]:
    """The poses of the given tokens, by their numbers. NaN for those that the table lacks."""
    found, values = array("q"), array("d")
    for row in _read(folder, "ego_pose", _Pose):
        if (number := numbers.get(row.token)) is not None:
            found.append(number)
            values.fromlist([*row.translation, *row.rotation])
    poses = np.full((len(numbers), 7), np.nan)
    poses[np.asarray(found)] = np.asarray(values).reshape(-1, 7)
    return poses


def _ordered_cameras(sensors: list[_Sensor], calibrations: list[_Calibration]) -> list[str]:
    """nuScenes' names in the benchmark's order. With no CAM_FRONT, the one that faces most ahead leads."""
    listed = list(dict.fromkeys(sensor.channel for sensor in sensors if sensor.modality == "camera"))
    cameras = [name for name in NUSCENES_CAMERAS if name in listed] + [n for n in listed if n not in NUSCENES_CAMERAS]
    if cameras and "CAM_FRONT" not in cameras:
        names = {sensor.token: sensor.channel for sensor in sensors}
        rotations = {names.get(row.sensor_token): row.rotation for row in calibrations}
        ahead = {name: round(2 * (x * z + w * y), 3) for name, (w, x, y, z) in rotations.items()}
        cameras.insert(0, cameras.pop(cameras.index(max(cameras, key=lambda name: ahead.get(name, -1)))))
    return cameras


def read_tables(folder: Path) -> Tables:
    sensors, calibrations = [*_read(folder, "sensor", _Sensor)], [*_read(folder, "calibrated_sensor", _Calibration)]
    cameras = _ordered_cameras(sensors, calibrations)
    if not cameras:
        raise VggdError(f'{folder / "sensor.json"} lists no sensor whose modality is "camera". Add the cameras.')
    lidars = [sensor.channel for sensor in sensors if sensor.modality == "lidar"]
    lidars.sort(key=lambda name: ("CONCAT" not in name, "TOP" not in name, name))
    numbers = {name: number for number, name in enumerate(cameras + lidars[:1])}
    channel_of = {sensor.token: numbers.get(sensor.channel, -1) for sensor in sensors}
    channels = [channel_of.get(row.sensor_token, -1) for row in calibrations]
    intrinsics = np.array(
        [
            row.camera_intrinsic if len(row.camera_intrinsic or []) == 3 else np.full((3, 3), np.nan)
            for row in calibrations
        ],
        float,
    ).reshape(-1, 3, 3)
    intrinsics[:, :2, 2] += 0.5

    scenes, samples = [*_read(folder, "scene", _Scene)], [*_read(folder, "sample", _Sample)]
    scene_of, calibration_of = ({row.token: n for n, row in enumerate(rows)} for rows in (scenes, calibrations))
    sample_of = {row.token: number for number, row in enumerate(samples) if row.scene_token in scene_of}
    sample_scenes = np.array([scene_of.get(row.scene_token, -1) for row in samples], np.int64)

    values, filenames, pose_numbers, orphans = array("d"), [], {}, 0
    for row in _read(folder, "sample_data", _File):
        sensor, moment = calibration_of.get(row.calibrated_sensor_token), sample_of.get(row.sample_token)
        if sensor is None or moment is None:
            orphans += 1
        elif channels[sensor] >= 0:
            place = pose_numbers.setdefault(row.ego_pose_token, len(pose_numbers))
            values.fromlist([sensor, moment, place, row.timestamp, row.is_key_frame, row.height or 0, row.width or 0])
            filenames.append(row.filename.replace("\\", "/").encode())
    calibration, sample, pose, timestamp, key, height, width = np.asarray(values).reshape(-1, 7).T.astype(np.int64)
    return Tables(
        scene_names=[scene.name for scene in scenes],
        channels=cameras,
        scene=sample_scenes[sample],
        sample=sample,
        channel=np.array(channels, np.int64)[calibration],
        timestamp=timestamp,
        key=key > 0,
        size=np.stack([height, width], axis=1),
        filename=np.array(filenames, bytes),
        ego_pose=_ego_poses(folder, pose_numbers)[pose],
        calibration=calibration,
        sensor_poses=np.array([row.translation + row.rotation for row in calibrations]).reshape(-1, 7),
        intrinsics=intrinsics,
        orphans=orphans,
    )
