"""KITTI's odometry benchmark. Its world is the left grey camera's first frame, so y points down."""

from typing import ClassVar

import numpy as np

from vggd_ns.data.recordings.folders import first_of, parsing
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.recordings.streams import Recording
from vggd_ns.data.sources.kitti import common
from vggd_ns.data.timing import as_microseconds
from vggd_ns.support.errors import BadFileError

_EGO_TO_CAMERA = np.array([[0, -1, 0, -0.32], [0, 0, -1, 1.65], [1, 0, 0, -1.08], [0, 0, 0, 1]])
"""The road under the GPS unit, as in the raw data, from the makers' drawing of the car."""


class KittiOdometry(DriveSource):
    title = "KITTI odometry"
    homes: ClassVar[tuple[str, ...]] = ("", "*", "sequences/*", "dataset/sequences/*")
    needs: ClassVar[tuple[str, ...]] = ("calib.txt", "times.txt", "image_2|image_3|image_0|image_1")
    watched = ("calib.txt", "times.txt", "poses.txt", "../../poses/*.txt", "image_*", "velodyne")

    def read(self, scene: str) -> Recording:
        folder = self.places[scene]
        poses_file = first_of(folder, f"../../poses/{scene}.txt|poses.txt")
        if poses_file is None:
            raise BadFileError(
                f"The sequence {folder} has no poses/{scene}.txt. Unpack the ground truth poses beside `sequences`; "
                "KITTI gives them for 00 to 10."
            )
        with parsing(poses_file):
            left_to_world = common.as_pose(np.loadtxt(poses_file, ndmin=2, encoding="utf-8-sig").reshape(-1, 3, 4))
        with parsing(folder / "times.txt"):
            times = as_microseconds(np.loadtxt(folder / "times.txt", ndmin=1, encoding="utf-8-sig"), "seconds")
        if len(times) != len(left_to_world):
            raise BadFileError(
                f"{poses_file} has {len(left_to_world)} poses for the {len(times)} lines of {folder / 'times.txt'}. "
                "Give one for each."
            )
        frames = range(len(times))
        ego_to_world = left_to_world @ _EGO_TO_CAMERA
        numbers = [number for number in (*common.COLOUR, *common.GREY) if (folder / f"image_{number}").is_dir()]
        calibration = common.Calibration(folder / "calib.txt")

        recording = Recording([])
        for number in numbers:
            pattern = f"image_{number}/{{:06d}}"
            projection = calibration.matrix(f"P{number}", 3, 4)
            grey = number in common.GREY
            stream = common.camera(folder, pattern, frames, times, projection, left_to_world, ego_to_world, grey)
            recording.cameras.append(stream)
        if "Tr" in calibration.lines:
            to_world = left_to_world @ common.as_pose(calibration.matrix("Tr", 3, 4))
            recording.lidar = common.velodyne(folder, "velodyne/{:06d}", frames, times, to_world, ego_to_world)
        elif (folder / "velodyne").is_dir():
            recording.notes.append(
                f"Left out {folder / 'velodyne'}: calib.txt has no Tr line. Unpack KITTI's calibration archive over it."
            )
        return recording
