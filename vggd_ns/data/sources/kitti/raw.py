"""KITTI's raw data, synced and rectified: a drive, a day or all days."""

from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import ClassVar
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Float, Int64

from vggd_ns.data.recordings.annotations import Annotations
from vggd_ns.data.recordings.folders import first_of, parsing
from vggd_ns.data.recordings.outliers import pose_jumps
from vggd_ns.data.recordings.poses import Poses, Rows, as_rows, interpolated, shift, turns
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.recordings.streams import Recording
from vggd_ns.data.sources.kitti import common
from vggd_ns.data.sources.kitti.clocks import Clock, read_clocks
from vggd_ns.data.timing import Times
from vggd_ns.support.errors import BadFileError

_EARTH_RADIUS = 6_378_137.0
_IMU_HEIGHT = 0.93
_CALIBRATION = ("../calib_cam_to_cam.txt", "../calib_velo_to_cam.txt", "../calib_imu_to_velo.txt")
_SENSORS = ("oxts", "velodyne_points", "image_00", "image_01", "image_02", "image_03")


class KittiRaw(DriveSource):
    title = "KITTI raw"
    homes: ClassVar[tuple[str, ...]] = ("", "*", "*/*_drive_*")
    needs: ClassVar[tuple[str, ...]] = (
        "oxts/timestamps.txt",
        "image_02/data|image_03/data|image_00/data|image_01/data",
        *_CALIBRATION,
    )
    watched = (
        *_CALIBRATION,
        "oxts/data/*",
        *(f"{name}/{part}" for name in _SENSORS for part in ("data", "timestamps.txt")),
    )

    def read(self, scene: str) -> Recording:
        folder = self.places[scene]
        if scene.endswith("_extract"):
            raise BadFileError(f"{folder} is unsynced and unrectified. Download the drive's synced+rectified data.")
        cameras_file, velodyne_file, imu_file = (first_of(folder, name) or folder / name for name in _CALIBRATION)
        numbers = [number for number in (*common.COLOUR, *common.GREY) if (folder / f"image_0{number}").is_dir()]
        optics = common.Calibration(cameras_file)
        velodyne_to_imu = np.linalg.inv(_transform(imu_file))
        rectified_to_velodyne = np.linalg.inv(
            common.as_pose(optics.matrix("R_rect_00", 3, 3)) @ _transform(velodyne_file)
        )

        recording = Recording([])
        sensors = read_clocks([folder / name for name in _SENSORS if (folder / name).is_dir()], recording.notes)
        clocks = {number: sensors[f"image_0{number}"] for number in numbers}
        sweeps = sensors.get("velodyne_points", {})
        triggers = _triggers(clocks, sweeps)
        imu_to_world = interpolated(*_imu_path(folder / "oxts", sensors["oxts"], recording.notes), triggers)
        ego_to_world = imu_to_world @ shift(z=-_IMU_HEIGHT)
        velodyne_to_world = imu_to_world @ velodyne_to_imu

        for number, clock in clocks.items():
            frames = list(clock)
            stream = common.camera(
                folder,
                f"image_0{number}/data/{{:010d}}",
                frames,
                np.array([*clock.values()], np.int64),
                optics.matrix(f"P_rect_0{number}", 3, 4),
                velodyne_to_world[frames] @ rectified_to_velodyne,
                ego_to_world[frames],
                grey=number in common.GREY,
                size=optics.size(f"S_rect_0{number}"),
            )
            recording.cameras.append(stream)
        if frames := [frame for frame in sweeps if frame < len(triggers)]:
            pattern = "velodyne_points/data/{:010d}"
            poses = velodyne_to_world[frames], ego_to_world[frames]
            recording.lidar = common.velodyne(folder, pattern, frames, triggers[frames], *poses)
        if (folder / "tracklet_labels.xml").exists():
            tracklets = cache(partial(_tracklets, folder / "tracklet_labels.xml", triggers, velodyne_to_world))
            recording.boxes = lambda frame, _: tracklets().at(triggers[frame])
        return recording


def _transform(path: Path) -> Poses:
    parts = common.Calibration(path)
    return common.as_pose(np.hstack([parts.matrix("R", 3, 3), parts.matrix("T", 3, 1)]))


def _triggers(clocks: dict[int, Clock], sweeps: Clock) -> Int64[np.ndarray, " frame"]:
    """When each frame was exposed: the Velodyne fires the cameras as it faces forward, and they stamp it later."""
    stamped = {frame: time for clock in reversed(clocks.values()) for frame, time in clock.items()}
    delays = [stamped[frame] - time for frame, time in sweeps.items() if frame in stamped]
    delay = int(np.median(delays)) if delays else 0
    frames = range(max(stamped, default=-1) + 1)
    return np.array([sweeps.get(frame, stamped.get(frame, 0) - delay) for frame in frames], np.int64)


def _imu_path(sensor: Path, clock: Clock, notes: list[str]) -> tuple[Times, Rows]:
    """Without the fixes that are missing, damaged or far off the path."""
    files = [sensor / "data" / f"{frame:010d}.txt" for frame in clock]
    times = np.array([*clock.values()], np.int64)
    fixes = np.array([_fix(file) for file in files]).reshape(-1, 6)
    sound = np.isfinite(fixes).all(1)
    if not sound.any():
        raise BadFileError(f"{sensor / 'data'} holds no fix, so the drive has no poses. Unpack it again.")
    sound &= ~pose_jumps(times, _mercator(fixes, np.nanmedian(fixes, axis=0)))
    if damaged := [file for file in compress(files, ~sound) if file.exists()]:
        notes.append(f"Left out {len(damaged):,} GPS fixes that are damaged or off the path (the first: {damaged[0]}).")
    times, order = np.unique(times[sound], return_index=True)
    return times, as_rows(_mercator(fixes[sound], fixes[sound][0])[order])


def _fix(path: Path) -> Float[np.ndarray, "6"]:
    """Latitude, longitude, altitude, roll, pitch and yaw. NaN if they cannot be read."""
    try:
        return np.array(path.read_bytes().split()[:6], float).reshape(6)
    except (OSError, ValueError):
        return np.full(6, np.nan)


def _mercator(fixes: Float[np.ndarray, "fix 6"], origin: Float[np.ndarray, "6"]) -> Poses:
    """East, north and up from one fix, by the devkit's projection."""
    fixes = np.vstack([origin, fixes])
    latitude, longitude = np.radians(fixes[:, :2]).T
    altitude, roll, pitch, yaw = fixes[:, 2:].T
    scale = _EARTH_RADIUS * np.cos(latitude[0])
    positions = np.stack([scale * longitude, scale * np.log(np.tan(np.pi / 4 + latitude / 2)), altitude], axis=1)
    poses = turns("z", yaw) @ turns("y", pitch) @ turns("x", roll)
    poses[:, :3, 3] = positions - positions[0]
    return poses[1:]


def _tracklets(path: Path, triggers: Times, velodyne_to_world: Poses) -> Annotations:
    """A tracklet's poses are those of the middle of its underside, in the Velodyne's frame."""
    rows, tracks, categories = [], [], []
    with parsing(path):
        for track, item in enumerate(ElementTree.parse(path).iterfind("tracklets/item")):
            size = [float(item.findtext(side, "")) for side in "lwh"]
            for frame, pose in enumerate(item.iterfind("poses/item"), int(item.findtext("first_frame", ""))):
                if frame < len(triggers):
                    rows.append([frame, *size, *(float(pose.findtext(name, "")) for name in ("tx", "ty", "tz", "rz"))])
                    tracks.append(f"{path.parent.name}-{track}")
                    categories.append(item.findtext("objectType", ""))
    table = np.array(rows).reshape(-1, 8)
    frames = table[:, 0].astype(int)
    poses = turns("z", table[:, 7])
    poses[:, :3, 3] = table[:, 4:7]
    poses[:, 2, 3] += table[:, 3] / 2
    in_world = as_rows(velodyne_to_world[frames] @ poses)
    return Annotations(
        np.sort(triggers), triggers[frames], np.array(tracks), np.array(categories), in_world, table[:, 1:4]
    )
