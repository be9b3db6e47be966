"""nuScenes' JSON tables as arrays, with only the fields that we use."""

from dataclasses import dataclass
from pathlib import Path
from types import GenericAlias
from typing import Any, TypeVar

import msgspec
import numpy as np
from jaxtyping import Bool, Float64, Int64, Shaped

from vggd_ns.data.records import NUSCENES_CAMERAS
from vggd_ns.errors import VggdError

TABLES = ("sensor", "calibrated_sensor", "scene", "sample", "sample_data", "ego_pose")

T = TypeVar("T")
_NO_POSE = (np.nan,) * 7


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


def _read(folder: Path, name: str, row: type[T]) -> list[T]:
    path = folder / f"{name}.json"
    rows: Any = GenericAlias(list, row)
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=rows, strict=False)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise VggdError(f"Cannot read the table {path}: {cause}. Unpack it again, or mend it as UTF-8 JSON.") from None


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
    sensors, calibrations = _read(folder, "sensor", _Sensor), _read(folder, "calibrated_sensor", _Calibration)
    cameras = _ordered_cameras(sensors, calibrations)
    if not cameras:
        raise VggdError(f'{folder / "sensor.json"} lists no sensor whose modality is "camera". Add the cameras.')
    lidars = [sensor.channel for sensor in sensors if sensor.modality == "lidar"]
    lidars.sort(key=lambda name: ("CONCAT" not in name, "TOP" not in name, name))
    numbers = {name: number for number, name in enumerate(cameras + lidars[:1])}
    channel_of = {sensor.token: numbers.get(sensor.channel, -1) for sensor in sensors}
    channels = np.array([channel_of.get(row.sensor_token, -1) for row in calibrations] + [-1])
    intrinsics = np.array(
        [
            row.camera_intrinsic if len(row.camera_intrinsic or []) == 3 else np.full((3, 3), np.nan)
            for row in calibrations
        ],
        float,
    ).reshape(-1, 3, 3)
    intrinsics[:, :2, 2] += 0.5

    scenes, samples = _read(folder, "scene", _Scene), _read(folder, "sample", _Sample)
    scene_of, sample_of, calibration_of = (
        {row.token: number for number, row in enumerate(rows)} for rows in (scenes, samples, calibrations)
    )
    sample_scenes = np.array([scene_of.get(row.scene_token, -1) for row in samples] + [-1])

    files = _read(folder, "sample_data", _File)
    calibration = np.array([calibration_of.get(row.calibrated_sensor_token, -1) for row in files], np.int64)
    sample = np.array([sample_of.get(row.sample_token, -1) for row in files], np.int64)
    orphan = (calibration < 0) | (sample_scenes[sample] < 0)
    used = np.flatnonzero(~orphan & (channels[calibration] >= 0))
    files = [files[number] for number in used.tolist()]
    timestamp = np.array([row.timestamp for row in files], np.int64)
    key = np.array([row.is_key_frame for row in files], bool)
    size = np.array([[row.height or 0 for row in files], [row.width or 0 for row in files]], np.int64).T
    filename = np.array([row.filename.replace("\\", "/").encode() for row in files], bytes)
    pose_tokens = "\0".join(row.ego_pose_token for row in files)  # One string, so that the rows' memory is all freed.
    del files

    poses = {row.token: row for row in _read(folder, "ego_pose", _Pose)}
    rows = map(poses.get, pose_tokens.split("\0"))
    numbers_of_poses = (_NO_POSE if row is None else row.translation + row.rotation for row in rows)
    return Tables(
        scene_names=[scene.name for scene in scenes],
        channels=cameras,
        scene=sample_scenes[sample[used]],
        sample=sample[used],
        channel=channels[calibration[used]],
        timestamp=timestamp,
        key=key,
        size=size,
        filename=filename,
        ego_pose=np.fromiter(numbers_of_poses, np.dtype((float, 7)), len(used)),
        calibration=calibration[used],
        sensor_poses=np.array([row.translation + row.rotation for row in calibrations]).reshape(-1, 7),
        intrinsics=intrinsics,
        orphans=int(orphan.sum()),
    )
