"""KITTI's raw data, synced and rectified: a drive, a day or all days."""

from functools import cache, partial
from pathlib import Path
from typing import ClassVar
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Int64

from vggd_ns.data.recordings.annotations import Annotations
from vggd_ns.data.recordings.folders import first_of, parsing
from vggd_ns.data.recordings.poses import Poses, Rows, as_rows, interpolated, shift, turns
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.recordings.streams import Listings, Recording
from vggd_ns.data.sources.kitti import common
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
    watched = (*_CALIBRATION, *(f"{name}/{part}" for name in _SENSORS for part in ("data", "timestamps.txt")))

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

        clocks = {number: _timestamps(folder / f"image_0{number}") for number in numbers}
        sweeps = _timestamps(folder / "velodyne_points") if (folder / "velodyne_points").is_dir() else {}
        triggers = _triggers(clocks, sweeps)
        imu_to_world = interpolated(*_imu_path(folder / "oxts"), triggers)
        ego_to_world = imu_to_world @ shift(z=-_IMU_HEIGHT)
        velodyne_to_world = imu_to_world @ velodyne_to_imu

        recording = Recording([])
        for number, clock in clocks.items():
            frames = list(clock)
            stream = common.camera(
                folder,
                f"image_0{number}/data/{{:010d}}.png",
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
            pattern = "velodyne_points/data/{:010d}.bin"
            poses = velodyne_to_world[frames], ego_to_world[frames]
            recording.lidar = common.velodyne(folder, pattern, frames, triggers[frames], *poses)
        if (folder / "tracklet_labels.xml").exists():
            tracklets = cache(partial(_tracklets, folder / "tracklet_labels.xml", triggers, velodyne_to_world))
            recording.boxes = lambda frame, _: tracklets().at(triggers[frame])
        return recording


def _transform(path: Path) -> Poses:
    parts = common.Calibration(path)
    return common.as_pose(np.hstack([parts.matrix("R", 3, 3), parts.matrix("T", 3, 1)]))


def _timestamps(sensor: Path) -> dict[int, int]:
    """Each frame's microseconds. A frame that the sensor dropped has an empty line."""
    path = sensor / "timestamps.txt"
    with parsing(path):
        lines = np.array([line.strip() for line in path.read_text("utf-8-sig").splitlines()], "datetime64[ns]")
    frames = np.flatnonzero(~np.isnat(lines))
    return dict(zip(frames.tolist(), ((lines[frames].astype(np.int64) + 500) // 1000).tolist()))


def _triggers(clocks: dict[int, dict[int, int]], sweeps: dict[int, int]) -> Int64[np.ndarray, " frame"]:
    """When each frame was exposed: the Velodyne fires the cameras as it faces forward, and they stamp it later."""
    stamped = {frame: time for clock in reversed(clocks.values()) for frame, time in clock.items()}
    delays = [stamped[frame] - time for frame, time in sweeps.items() if frame in stamped]
    delay = int(np.median(delays)) if delays else 0
    frames = range(max(stamped, default=-1) + 1)
    return np.array([sweeps.get(frame, stamped.get(frame, 0) - delay) for frame in frames], np.int64)


def _imu_path(sensor: Path) -> tuple[Times, Rows]:
    """East, north and up from the first fix, by the devkit's Mercator projection."""
    clock = _timestamps(sensor)
    files = np.array([f"data/{frame:010d}.txt" for frame in clock], str)
    present = Listings(sensor).present(files.tolist())
    fixes = np.empty((int(present.sum()), 6))
    for fix, file in zip(fixes, files[present]):
        with parsing(sensor / file):
            fix[:] = (sensor / file).read_bytes().split()[:6]
    if not len(fixes):
        raise BadFileError(f"{sensor / 'data'} is empty, so the drive has no poses. Unpack it again.")
    latitude, longitude = np.radians(fixes[:, :2]).T
    altitude, roll, pitch, yaw = fixes[:, 2:].T
    scale = _EARTH_RADIUS * np.cos(latitude[0])
    positions = np.stack([scale * longitude, scale * np.log(np.tan(np.pi / 4 + latitude / 2)), altitude], axis=1)
    poses = turns("z", yaw) @ turns("y", pitch) @ turns("x", roll)
    poses[:, :3, 3] = positions - positions[0]
    times, order = np.unique(np.array([*clock.values()])[present], return_index=True)
    return times, as_rows(poses[order])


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
