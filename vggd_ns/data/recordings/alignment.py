"""One scene's streams, grouped into frames."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Frame
from vggd_ns.data.heights import heights_from_pitch
from vggd_ns.data.recordings.heading import Heading
from vggd_ns.data.recordings.outliers import MAX_OUTLIERS, in_order
from vggd_ns.data.recordings.streams import CameraStream, Recording, S, Stream
from vggd_ns.data.records import Shot, Sweep
from vggd_ns.data.sensors.clouds import around
from vggd_ns.data.sensors.decoding import image_size
from vggd_ns.data.timing import match, nearest
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.plausibility import MAX_LENGTH
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import digest

Records = Int64[np.ndarray, " frame"]
"""Each frame's record in one stream, or -1."""
Flags = Bool[np.ndarray, " record"]

UNMATCHED = "a camera has no image at that time"
_BORROWED = 60_000
"""Microseconds within which a frame may borrow a sweep."""


class Alignment:
    """Each image of the leading camera is a frame, if every other camera has a usable image with it."""

    def __init__(self, recording: Recording, channels: Sequence[str], heading: Heading, config: DataConfig) -> None:
        self.recording = recording
        self.heading = heading
        self.config = config
        self.losses: dict[str, tuple[int, str]] = {}
        """For each reason, how many frames it cost, and the first one's file."""
        self.notes: list[str] = []
        streams = {stream.name: stream for stream in recording.cameras}
        self.cameras = [self._in_order(streams.get(name) or _no_stream(name)) for name in channels]
        self.lidar = None if recording.lidar is None else self._in_order(recording.lidar)

        leader = self.cameras[0]
        leading = np.unique(leader.times, return_index=True)[1]
        columns = [
            leading,
            *(_nearest_in_time(leader, leading, stream, recording.either_side) for stream in self.cameras[1:]),
        ]
        self._count_unlisted(columns)
        usable = self._usable(columns)
        self.records = np.stack(columns, axis=1)[usable]
        self.keys = _keys(leader)[self.records[:, 0]]
        self.sweeps = self._sweeps(leading, usable)

    def _in_order(self, stream: S) -> S:
        ordered = in_order(stream.times)
        if ordered.all():
            return stream
        if 1 - ordered.mean() > MAX_OUTLIERS:
            raise BadFileError(f"The timestamps of {stream.folder} do not rise. Put them in order.")
        self.notes.append(f"Left out {stream.label(int(ordered.argmin()))}: its timestamp is out of order.")
        return stream.subset(ordered)

    def _jumps(self, stream: Stream) -> Bool[np.ndarray, " record"]:
        return np.zeros(len(stream.times), bool) if self.config.odd_rig else stream.jumps

    def _lose(self, reason: str, count: int, stream: Stream, record: int) -> None:
        earlier, example = self.losses.get(reason, (0, stream.label(record)))
        self.losses[reason] = (earlier + count, example)

    def _count_unlisted(self, columns: list[Records]) -> None:
        """Frames that have no row: the leader's repeated times, and moments that only the other cameras have."""
        leader = self.cameras[0]
        if repeated := np.flatnonzero(np.diff(leader.times) == 0).tolist():
            self._lose("it has the timestamp of the frame before", len(repeated), leader, repeated[0] + 1)
        spare = [len(stream.times) - int((rows >= 0).sum()) for stream, rows in zip(self.cameras[1:], columns[1:])]
        missed = min(spare, default=0) - len(repeated)
        if missed > 0:
            other = self.cameras[1]
            self._lose(UNMATCHED, missed, other, int(np.setdiff1d(np.arange(len(other.times)), columns[1])[0]))

    def _usable(self, columns: list[Records]) -> Bool[np.ndarray, " frame"]:
        def of_frames(flags: list[Flags]) -> np.ndarray:
            return np.stack([np.append(flag, False)[rows] for flag, rows in zip(flags, columns)], axis=1)

        absent = of_frames([~stream.on_disk() for stream in self.cameras])
        faults = {
            UNMATCHED: np.stack(columns, axis=1) < 0,
            "a key frame's image is not on disk": absent & of_frames([_keys(stream) for stream in self.cameras]),
            "a sweep's image is not on disk": absent,
            "a pose is missing or damaged, or its quaternion is not of length 1": of_frames(
                [~s.posed() for s in self.cameras]
            ),
            "a pose jumps away from those around it": of_frames([self._jumps(stream) for stream in self.cameras]),
        }
        usable = np.ones(len(columns[0]), bool)
        for reason, fault in faults.items():
            lost = np.flatnonzero(usable & fault.any(1))
            if len(lost):
                camera = 0 if reason == UNMATCHED else int(fault[lost[0]].argmax())
                self._lose(reason, len(lost), self.cameras[camera], columns[camera][lost[0]])
                usable[lost] = False
        return usable

    def _sweeps(self, leading: Records, usable: Bool[np.ndarray, " frame"]) -> Records:
        lidar = self.lidar
        if lidar is None or not len(lidar.times):
            return np.full(len(self.records), -1)
        sweeps = _nearest_in_time(self.cameras[0], leading, lidar, self.recording.either_side)[usable]
        if lidar.slower:
            self.keys = sweeps >= 0
            near = nearest(lidar.times, self.times)
            sweeps = np.where(~self.keys & (np.abs(lidar.times[near] - self.times) <= _BORROWED), near, sweeps)
        misplaced = ~lidar.posed() | self._jumps(lidar)
        if len(lost := sweeps[(sweeps >= 0) & (misplaced & lidar.on_disk())[sweeps]]):
            self.notes.append(
                f"Left out {lidar.label(lost[0])}: its pose is missing, or jumps away from its neighbours'."
            )
        return np.where((lidar.on_disk() & ~misplaced)[sweeps], sweeps, -1)

    @cached_property
    def _lidar_on_car(self) -> bool:
        """Points that are stored in the world have one pose for the whole drive, which is no sensor's."""
        assert self.lidar is not None
        swept = self.sweeps >= 0
        lidar = self.lidar.to_world[self.sweeps[swept], :3, 3]
        camera = self.cameras[0].to_world[self.records[swept, 0], :3, 3]
        distance = np.median(np.linalg.norm(lidar - camera, axis=1))
        stays_behind = not np.ptp(lidar, axis=0).any() and (np.ptp(camera, axis=0).max() > 1 or distance > 5)
        return bool(distance < MAX_LENGTH and not stays_behind)

    @property
    def times(self) -> Int64[np.ndarray, " frame"]:
        return self.cameras[0].times[self.records[:, 0]]

    @property
    def positions(self) -> Float[np.ndarray, "frame 3"]:
        leader = self.cameras[0]
        return (leader.to_world if leader.ego_to_world is None else leader.ego_to_world)[self.records[:, 0], :3, 3]

    @property
    def heights(self) -> Float[np.ndarray, " frame"] | None:
        """Where the car's poses have none. Records whose image is not on disk help to follow the road."""
        leader = self.cameras[0]
        if not self.recording.may_lack_heights or leader.ego_to_world is None:
            return None
        sound = leader.posed() & ~self._jumps(leader)
        heights = heights_from_pitch(leader.ego_to_world[sound])
        return None if heights is None else np.interp(self.times, leader.times[sound], heights)

    @property
    def calibration(self) -> str:
        """A digest of the cameras' intrinsics, and of their distances from each other to a centimetre."""
        records = self.records[len(self.records) // 2]
        optics = [stream.optics_of(record) for stream, record in zip(self.cameras, records)]
        places = np.stack([self.heading.place_of(stream.name) for stream in self.cameras])
        distances = np.linalg.norm(places - places[0], axis=1).round(2)
        return digest([(lens.intrinsics.tolist(), lens.size, lens.lens) for lens in optics], distances.tolist())

    def rig_at(self, number: int) -> Hashable | None:
        """Equal for frames whose cameras have the same optics and mountings. None where the car has no pose."""
        parts = []
        for stream, record in zip(self.cameras, self.records[number]):
            optics = stream.optics_of(record)
            if not self.heading.has_car or stream.ego_to_world is None or optics.size is None:
                return None
            mounting = np.linalg.solve(stream.ego_to_world[record], stream.to_world[record]).round(3) + 0.0
            parts.append((stream.name, optics.size, optics.intrinsics.tobytes(), mounting.tobytes()))
        return tuple(parts)

    def frame(self, number: int, masks: Mapping[str, Path]) -> Frame:
        shots = [self._shot(stream, record, masks) for stream, record in zip(self.cameras, self.records[number])]
        sweep = self._sweep(self.sweeps[number])
        key = bool(self.keys[number])

        samples = self.cameras[0].samples
        sample = -1 if samples is None else int(samples[self.records[number, 0]])
        moment = sweep.timestamp if key and sweep is not None else shots[0].timestamp
        read_boxes = list if self.recording.boxes is None else partial(self.recording.boxes, sample, moment)

        rotation = shots[0].camera.rotations[0]
        heading, vertical = (
            None if direction is None else rotation @ torch.from_numpy(direction)
            for direction in (self.heading.seen_from(shots[0].channel), self.heading.up_seen_from(shots[0].channel))
        )
        car, config = shots[0].ego_to_world, self.config
        return Frame(shots, sweep, car, key, read_boxes, heading, vertical, config.odd_rig, rig_axes=config.rig_axes)

    def _car(self, stream: Stream, record: int) -> Float[Tensor, "4 4"] | None:
        if not self.heading.has_car or stream.ego_to_world is None:
            return None
        return torch.tensor(stream.ego_to_world[record])

    def _shot(self, stream: CameraStream, record: int, masks: Mapping[str, Path]) -> Shot:
        path = stream.folder / stream.files[record]
        optics = stream.optics_of(record)
        size = optics.size or image_size(path)
        try:
            camera = Cameras(optics.intrinsics, stream.to_world[record], *size)
        except VggdError as error:
            raise BadFileError(f"The calibration of {path} is wrong. {error}".replace("Camera 0", "It")) from None
        mask = masks.get(stream.name) or optics.mask
        return Shot(stream.name, path, camera, int(stream.times[record]), optics.lens, mask, self._car(stream, record))

    def _sweep(self, record: int) -> Sweep | None:
        lidar = self.lidar
        if lidar is None or record < 0:
            return None
        pose = torch.tensor(lidar.to_world[record])
        path = lidar.folder / lidar.files[record]
        neighbours = [lidar.folder / file for file in around(lidar.files, record)]
        car = self._car(lidar, record)
        return Sweep(path, pose, int(lidar.times[record]), car, lidar.read, neighbours, self._lidar_on_car)


def _no_stream(name: str) -> CameraStream:
    times = np.empty(0, np.int64)
    return CameraStream(name=name, folder=Path(), files=[], times=times, to_world=np.empty((0, 4, 4)), optics=[])


def _keys(stream: Stream) -> Bool[np.ndarray, " record"]:
    return np.ones(len(stream.times), bool) if stream.samples is None else stream.samples >= 0


def _nearest_in_time(leader: Stream, leading: Records, stream: Stream, either_side: bool) -> Records:
    pairs = np.empty((0, 2), np.int64)
    if leader.samples is not None and stream.samples is not None:
        shared, ours, theirs = np.intersect1d(leader.samples[leading], stream.samples, return_indices=True)
        pairs = np.stack([leader.times[leading][ours], stream.times[theirs]], axis=1)[shared >= 0]
    return match(leader.times[leading], stream.times, pairs, either_side)
