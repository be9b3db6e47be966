"""A dataset in nuScenes' layout."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from vggd_ns.data.config import DataConfig
from vggd_ns.data.recordings.annotations import Annotations
from vggd_ns.data.recordings.heading import FRONT
from vggd_ns.data.recordings.poses import Poses, matrices, turns
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.recordings.streams import CameraStream, LidarStream, Optics, Recording, Stream
from vggd_ns.data.records import Box
from vggd_ns.data.sensors.clouds import Returns, read_returns
from vggd_ns.data.sources.locate import find_tables
from vggd_ns.data.sources.nuscenes.boxes import BoxTable, open_boxes
from vggd_ns.data.sources.nuscenes.originals import renamed_scenes
from vggd_ns.data.sources.nuscenes.tables import TABLES, open_tables
from vggd_ns.data.splits import Splits
from vggd_ns.support.errors import VggdError


class NuScenes(DriveSource):
    title = "nuScenes"
    needs: ClassVar[tuple[str, ...]] = tuple(f"{name}.json" for name in TABLES)
    takes_version = True

    @classmethod
    def claims(cls, path: Path, config: DataConfig) -> bool:
        return find_tables(path, config.version) is not None

    def find_scenes(self) -> list[str]:
        self.root, self.folder = find_tables(self.location, self.config.version) or (self.root, self.folder)
        self.location = self.root
        self.version: str | None = self.folder.name
        self.bin_source = "cut from nuScenes-layout tables"
        self._tables = open_tables(self.root, self.folder)
        self.aliases = renamed_scenes(self.folder)
        self.time_unit = self._tables.summary.time_unit
        self._mountings = matrices(self._tables.sensor_poses)
        self.notes += self._tables.summary.notes
        names = self._tables.summary.scene_names
        self._numbers = {name: number for number, name in enumerate(names)}
        if len(self._numbers) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise VggdError(f"{self.folder / 'scene.json'} has two scenes named {twice!r}. Rename one.")
        return names

    def official_splits(self) -> Splits | None:
        return None if self.aliases else self._tables.summary.official

    def read_sweep(self, path: Path) -> Returns:
        """nuScenes' own rows have five columns. Other datasets in its layout have any number."""
        return read_returns(path, columns=None if self._tables.summary.official is None else 5)

    def stamps(self) -> object:
        return self._tables.stamps

    def read(self, scene: str) -> Recording:
        names = self._tables.summary.cameras
        *camera_rows, lidar_rows = (
            self._tables.rows(self._numbers[scene], channel) for channel in range(len(names) + 1)
        )
        car_to_ego = self._car_to_ego(dict(zip(names, camera_rows)))
        ego_to_world = matrices(self._tables.ego_pose[camera_rows[0].start : lidar_rows.stop])
        *camera_poses, lidar_poses = np.split(ego_to_world, [rows.stop - camera_rows[0].start for rows in camera_rows])
        cameras = [
            CameraStream(**self._stream(name, rows, poses, car_to_ego), optics=self._optics(rows))
            for name, rows, poses in zip(names, camera_rows, camera_poses)
        ]
        lidar = LidarStream(**self._stream("lidar", lidar_rows, lidar_poses, car_to_ego), read=self.read_sweep)
        recording = Recording(cameras, lidar, may_lack_heights=True)
        if not (self.folder / "sample_annotation.json").exists():
            return recording
        sample_times = _sample_times([*reversed(cameras), recording.lidar])

        @cache
        def annotations() -> Annotations:
            return self._boxes.of_scene(sample_times)

        def boxes(sample: int, time: int) -> list[Box]:
            return annotations().at(sample_times.get(sample, time))

        recording.boxes = boxes
        return recording

    @cached_property
    def _boxes(self) -> BoxTable:
        return open_boxes(self.root, self.folder, self._tables.sample_tokens)

    def _car_to_ego(self, cameras: dict[str, slice]) -> Poses | None:
        """Converters put other things in a table's ego pose: a camera's own pose, or a LiDAR's with y forward."""
        calibration = self._tables.calibration
        mountings = {
            name: self._mountings[calibration[rows][0]] for name, rows in cameras.items() if rows.stop > rows.start
        }
        if any(np.allclose(mounting, np.eye(4), atol=1e-5) for mounting in mountings.values()):
            return None
        leftward = mountings[FRONT][1, 2] if FRONT in mountings else 0
        return turns("z", np.sign(leftward) * np.pi / 2)[0] if abs(leftward) > 0.95 else np.eye(4)

    def _stream(self, name: str, rows: slice, ego_to_world: Poses, car_to_ego: Poses | None) -> dict[str, Any]:
        tables = self._tables
        return {
            "name": name,
            "folder": self.root,
            "files": [file.decode() for file in tables.filename[rows].tolist()],
            "times": tables.timestamp[rows],
            "to_world": ego_to_world @ self._mountings[tables.calibration[rows]],
            "ego_to_world": None if car_to_ego is None else ego_to_world @ car_to_ego,
            "samples": tables.sample[rows],
            "present": tables.present[rows],
        }

    def _optics(self, rows: slice) -> Optics | list[Optics]:
        tables = self._tables

        def optics(calibration: int, height: int, width: int) -> Optics:
            size = (height, width) if height and width else None
            return Optics(tables.intrinsics[calibration], size, tables.summary.lenses.get(calibration))

        keys = np.column_stack([tables.calibration[rows], tables.size[rows]])
        if len(keys) and (keys == keys[0]).all():
            return optics(*keys[0].tolist())
        return list(starmap(cache(optics), keys.tolist()))


def _sample_times(streams: Sequence[Stream | None]) -> dict[int, int]:
    """Each key frame's time, by the last stream that has it. Boxes are drawn on the LiDAR's sweep."""
    times = {}
    for stream in streams:
        if stream is not None and stream.samples is not None:
            keys = stream.samples >= 0
            times.update(zip(stream.samples[keys].tolist(), stream.times[keys].tolist()))
    return times
