"""drives.json: each scene's frames, with each camera's image, intrinsics and pose."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from unicodedata import normalize

import numpy as np

from vggd_ns.data.config import DataConfig
from vggd_ns.data.recordings.outliers import MAX_OUTLIERS, pose_jumps
from vggd_ns.data.recordings.poses import Poses, as_rows, interpolated
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.recordings.streams import CameraStream, LidarStream, Listings, Optics, Recording
from vggd_ns.data.sensors.clouds import read_returns
from vggd_ns.data.sensors.lens import LENS_KEYS, finite, lens_of
from vggd_ns.data.sources.locate import find_listing
from vggd_ns.data.sources.own import fields
from vggd_ns.data.sources.own.boxes import ListedBox, annotations_of, listed_boxes
from vggd_ns.data.timing import MAX_PAUSE, Times, as_microseconds, time_unit
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import read_json, stamp

_FRAME_KEYS = ("time", "cameras", "lidar", "ego_to_world", "boxes")
_CAMERA_KEYS = ("image", "intrinsics", "camera_to_world", "time", "mask", "width", "height", *LENS_KEYS)
_LIDAR_KEYS = ("points", "lidar_to_world", "time", "columns")
_LENS_REMEDY = "Give it as each camera's \"distortion\", in OpenCV's order, or undistort the images and remove it."


@dataclass(frozen=True)
class _Record:
    file: str
    time: float
    pose: Poses
    optics: Optics | None = None
    columns: int | None = None


@dataclass(frozen=True)
class _FrameRecord:
    time: float
    cameras: dict[str, _Record]
    lidar: _Record | None
    ego_to_world: Poses | None
    boxes: list[ListedBox] | None


class OwnDrives(DriveSource):
    title = "a drives.json"
    homes: ClassVar[tuple[str, ...]] = ("",)
    needs: ClassVar[tuple[str, ...]] = ("drives.json",)

    @classmethod
    def claims(cls, path: Path, config: DataConfig) -> bool:
        """Any JSON file but a transforms.json, whose `frames` are cameras."""
        listing = find_listing(path, "drives.json")
        if listing != path:
            return listing is not None
        frames = read_json(path).get("frames")
        if frames is None:
            return not path.name.startswith("transforms")
        return isinstance(frames, list) and any(isinstance(frame, dict) and "cameras" in frame for frame in frames)

    def find_scenes(self) -> list[str]:
        self.location = self.folder = find_listing(self.location, "drives.json") or self.location
        self.root = self.folder.parent
        self._stamp = stamp(self.folder)
        self._unread: dict[str, None] = {}
        self._listings = Listings(self.root)
        self._frame_records = {name: self._scene(name, frames) for name, frames in read_json(self.folder).items()}
        if self._unread:
            self.notes.append(f"Did not use these keys of {self.folder.name}: {', '.join(self._unread)}.")
        clocks = [np.array([moment.time for moment in moments]) for moments in self._frame_records.values()]
        gaps = np.concatenate([[], *map(np.diff, clocks)])
        self._unit = time_unit(np.concatenate([[], *clocks]), gaps, "seconds")
        if self._unit != "seconds":
            self.notes.append(f"Its times are read as {self._unit}.")
        return list(self._frame_records)

    def _records(self) -> list[_Record]:
        moments = [moment for moments in self._frame_records.values() for moment in moments]
        return [record for moment in moments for record in (*moment.cameras.values(), moment.lidar) if record]

    def stamps(self) -> object:
        self._listings.present(record.file for record in self._records())
        return self._stamp, self._listings.stamps

    def own_masks(self) -> Collection[Path]:
        return {record.optics.mask for record in self._records() if record.optics and record.optics.mask}

    def _check_keys(self, entry: Any, known: Collection[str]) -> None:
        self._unread.update(dict.fromkeys(fields.unread_keys(entry, known, _LENS_REMEDY)))

    def _scene(self, name: str, frames: Any) -> list[_FrameRecord]:
        if not isinstance(frames, list):
            raise VggdError(f'{self.folder}: {name!r} must be a list of frames: {{"scene": [{{"time": 0.0, ...}}]}}.')
        moments, faults = [], []
        for number, frame in enumerate(frames):
            try:
                with fields.within(f"{self.folder}, {name}[{number}]"):
                    moments.append(self._frame_record(frame))
            except VggdError as error:
                faults.append(error)
        if len(faults) > MAX_OUTLIERS * len(frames):
            raise faults[0]
        if faults:
            self.notes.append(f"Left out {len(faults):,} of {len(frames):,} frames. The first: {faults[0]}")
        unposed = sum(moment.ego_to_world is None for moment in moments)
        if MAX_OUTLIERS * len(moments) < unposed < len(moments):
            raise VggdError(f"{self.folder}, {name}: Give 'ego_to_world' in all of a scene's frames, or in none.")
        if 0 < unposed < len(moments):
            unknown = np.full((4, 4), np.nan)
            moments = [replace(m, ego_to_world=unknown) if m.ego_to_world is None else m for m in moments]
        return sorted(moments, key=lambda moment: moment.time)

    def _frame_record(self, frame: Any) -> _FrameRecord:
        self._check_keys(frame, _FRAME_KEYS)
        time = finite(fields.required(frame, "time", "Give it in seconds."), "time")
        entries = fields.required(frame, "cameras")
        if not isinstance(entries, dict) or not entries:
            raise VggdError('\'cameras\' must name each camera: {"front": {"image": ...}}.')
        cameras = {}
        for name, entry in entries.items():
            with fields.within(name):
                cameras[normalize("NFC", name)] = self._camera(entry, time)
        with fields.within("lidar"):
            lidar = self._lidar(frame["lidar"], time) if frame.get("lidar") else None
        ego_to_world = None if frame.get("ego_to_world") is None else fields.pose(frame, "ego_to_world")
        boxes = None if frame.get("boxes") is None else listed_boxes(frame["boxes"], self._check_keys)
        return _FrameRecord(time, cameras, lidar, ego_to_world, boxes)

    def _camera(self, entry: Any, time: float) -> _Record:
        self._check_keys(entry, _CAMERA_KEYS)
        image = fields.file_name(entry, "image", self.root)
        if not image.lower().endswith((".jpg", ".png")):
            image += fields.with_extension(self.root / image).name.removeprefix(Path(image).name)
        height, width = (round(fields.number(entry, side, 0)) for side in ("height", "width"))
        optics = Optics(
            fields.matrix(entry, "intrinsics", 3, "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels"),
            size=(height, width) if height and width else None,
            lens=lens_of(entry),
            mask=self.root / fields.file_name(entry, "mask", self.root) if entry.get("mask") else None,
        )
        return _Record(image, fields.number(entry, "time", time), fields.pose(entry, "camera_to_world"), optics)

    def _lidar(self, entry: Any, time: float) -> _Record:
        self._check_keys(entry, _LIDAR_KEYS)
        return _Record(
            fields.file_name(entry, "points", self.root),
            fields.number(entry, "time", time),
            fields.pose(entry, "lidar_to_world"),
            columns=round(fields.number(entry, "columns", 0)) or None,
        )

    def read(self, scene: str) -> Recording:
        moments = self._frame_records[scene]
        cameras: dict[str, dict[int, _Record]] = defaultdict(dict)
        for number, moment in enumerate(moments):
            for name, record in moment.cameras.items():
                cameras[name][number] = record
        recording = Recording([])
        for name, records in cameras.items():
            optics = [record.optics for record in records.values() if record.optics]
            recording.cameras.append(CameraStream(**self._stream(scene, name, records), optics=optics))
        if sweeps := {number: moment.lidar for number, moment in enumerate(moments) if moment.lidar}:
            read = partial(read_returns, columns=next(iter(sweeps.values())).columns, usual_columns=None)
            recording.lidar = LidarStream(**self._stream(scene, "lidar", sweeps), read=read)
        if any(moment.boxes is not None for moment in moments):
            annotations = annotations_of(self._clock(scene), [moment.boxes for moment in moments])
            recording.boxes = lambda _, time: annotations.at(time)
        return recording

    def _clock(self, scene: str) -> Times:
        return as_microseconds(np.array([moment.time for moment in self._frame_records[scene]]), self._unit)

    def _stream(self, scene: str, name: str, records: dict[int, _Record]) -> dict[str, Any]:
        """`records` are by the numbers of their frames."""
        moments = self._frame_records[scene]
        numbers = np.array([*records])
        clock = self._clock(scene)
        times = as_microseconds(np.array([record.time for record in records.values()]), self._unit)
        mistimed = np.abs(times - clock[numbers]) > MAX_PAUSE
        if mistimed.mean() > MAX_OUTLIERS:
            raise VggdError(
                f"{self.folder}, {scene}: a time of {name} is over 1 s from its frame's. Use one unit and clock."
            )
        to_world = np.stack([record.pose for record in records.values()])
        to_world[mistimed] = np.nan
        times = np.where(mistimed, clock[numbers], times)
        ego_to_world = None
        if moments[0].ego_to_world is not None:
            listed = np.stack([moment.ego_to_world for moment in moments if moment.ego_to_world is not None])
            sound = np.isfinite(listed).all((1, 2)) & ~pose_jumps(clock, listed)
            between = interpolated(clock[sound], as_rows(listed[sound]), times)
            ego_to_world = np.where(np.isfinite(between), between, listed[numbers])
            ego_to_world[~sound[numbers]] = np.nan
        files = [record.file for record in records.values()]
        return {
            "name": name,
            "folder": self.root,
            "files": files,
            "times": times,
            "to_world": to_world,
            "ego_to_world": ego_to_world,
            "samples": numbers,
            "present": self._listings.present(files),
        }
