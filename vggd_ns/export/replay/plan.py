"""What a replay is asked for, and so which new cameras each recorded frame gets."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.drives import Drives
from vggd_ns.data.frames import Drive, Frame
from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sensors.masks import beside
from vggd_ns.data.sources.nuscenes.writer import LIDAR, file_name
from vggd_ns.data.sources.own.rig import Mountings
from vggd_ns.data.splits import Splits
from vggd_ns.export.replay.lidar import Scan, with_y_forward
from vggd_ns.export.replay.names import Names
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.exposure import view_distances
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert
from vggd_ns.support.errors import BadFileError, VggdError

Pose = Float[Tensor, "4 4"]

_SCALES = (0.02, 4.0)


@dataclass(frozen=True)
class Settings:
    left: float = 0.0
    forward: float = 0.0
    yaw: float = 0.0
    up: float = 0.0
    scale: float = 1.0
    pinhole: bool = False
    png: bool = False
    key_frames: bool = False
    lidar: bool = True
    detail: bool = True
    neighbours: bool = True
    keep_names: bool = False
    frame_range: tuple[int | None, int | None] = (None, None)
    """Of each scene: the first, and the one after the last."""

    def check(self) -> None:
        if not math.isfinite(self.left + self.up + self.forward + self.yaw):
            raise VggdError("The shift and the turn must be finite numbers.")
        if not _SCALES[0] <= self.scale <= _SCALES[1]:
            raise VggdError(f"--scale must be from {_SCALES[0]} to {_SCALES[1]:g}, not {self.scale}.")

    @property
    def move(self) -> Pose:
        """The new car's pose in the recorded one's frame."""
        return motion(self.forward, self.left, 0, self.yaw)


@dataclass(frozen=True, eq=False)
class Target:
    """One new image."""

    channel: str
    """As the source or the rig's file names it."""
    shot: Shot
    """The recorded image whose time it has."""
    camera: Cameras
    """In the world."""
    lens: Lens | None
    car_to_world: Pose
    filename: str

    @property
    def mounting(self) -> Pose:
        return invert(self.car_to_world) @ self.camera.camera_to_world[0]

    @property
    def bearing(self) -> float:
        """Degrees to the left of the car's heading."""
        ahead, left = self.mounting[:2, 2].tolist()
        return math.degrees(math.atan2(left, ahead))

    def beside(self, folder: str) -> str:
        """The name of its depth map or mask."""
        return str(beside(PurePosixPath(self.filename), folder))


@dataclass(frozen=True, eq=False)
class Plan:
    drives: Drives
    scenes: Sequence[str]
    settings: Settings
    rig: Mountings | None
    keeps_tables: bool
    """Whether the source's own tables are carried over, tokens and all."""
    names: Names = Names()
    height: float = 0.0
    """Of the cameras' middle above the road, where the data has no pose of the car."""

    @property
    def version(self) -> str:
        return self.names.version

    @property
    def splits(self) -> Splits:
        return {"train": self.drives.source.train.scenes, "val": self.drives.source.val.scenes}

    @property
    def unmoved(self) -> bool:
        settings = self.settings
        return self.rig is None and not (settings.left or settings.forward or settings.yaw or settings.up)

    def drive(self, scene: str) -> Drive:
        return self.drives[scene]

    def span(self, scene: str) -> range:
        """The numbers of the frames that are replayed."""
        return range(len(self.drive(scene)))[slice(*self.settings.frame_range)]

    def keys(self, scene: str) -> list[int]:
        span = self.span(scene)
        return [number for number in self.drive(scene).keys if number in span]

    def drawn(self, scene: str) -> Sequence[int]:
        """The frames that get pictures."""
        return self.keys(scene) if self.settings.key_frames else self.span(scene)

    def numbers(self, scene: str) -> Sequence[int]:
        """Those that get files. Where the source's tables are kept, their LiDAR is written with them."""
        return self.drawn(scene) if self.keeps_tables else self.span(scene)

    def frame(self, scene: str, number: int) -> Frame:
        """Tables need a key frame. Where there is none among the frames, the first is made one."""
        frame = self.drive(scene)[number]
        return replace(frame, key=True) if number == self.span(scene).start and not self.keys(scene) else frame

    def mask_values(self, scene: str) -> Mapping[str, int] | None:
        """Each track's value in the instance masks. None where there are no such masks."""
        return None

    def listed_targets(self, scene: str, number: int) -> list[Target]:
        """With the poses that the tables give them."""
        frame = self.frame(scene, number)
        return self.targets(scene, frame.as_recorded() if self.keeps_tables else frame)

    def car(self, frame: Frame, at_sensor: Pose | None = None) -> Pose:
        """The recorded car's pose: at a sensor's own time if that is given."""
        if frame.ego_to_world is None:
            return frame.rig_frame().rig_to_world @ motion(up=-self.height)
        return frame.ego_to_world if at_sensor is None else at_sensor

    def targets(self, scene: str, frame: Frame) -> list[Target]:
        settings = self.settings
        recorded = [shot.camera.transformed(invert(self.car(frame, shot.ego_to_world))) for shot in frame.shots]
        if self.rig is None:
            mounted = zip(frame.names, recorded, [shot.lens for shot in frame.shots])
        else:
            mounted = zip(self.rig.names, self.rig.on_car(recorded), self.rig.lenses)

        targets = []
        for channel, camera, lens in mounted:
            shot = self._shot_for(channel, camera, frame, recorded)
            car = self.car(frame, shot.ego_to_world) @ settings.move
            size = (max(int(settings.scale * side), 2) for side in camera.size)
            placed = camera.resized(*size).transformed(car @ motion(up=settings.up))
            filename = self._image_name(scene, channel, shot, frame.key)
            targets.append(Target(channel, shot, placed, None if settings.pinhole else lens, car, filename))
        return targets

    def _shot_for(self, channel: str, camera: Cameras, frame: Frame, recorded: Sequence[Cameras]) -> Shot:
        if channel in frame.names:
            return frame.shots[frame.names.index(channel)]
        return min(zip(frame.shots, recorded), key=lambda pair: float(view_distances(camera, pair[1])))[0]

    def _image_name(self, scene: str, channel: str, shot: Shot, key: bool) -> str:
        suffix = "png" if self.settings.png else "jpg"
        name = self.names.camera(channel)
        if self.keeps_tables and channel == shot.channel and shot.path.is_relative_to(self.drives.root):
            listed = shot.path.relative_to(self.drives.root)
            if is_in_the_layout(listed, name):
                return listed.with_suffix(f".{suffix}").as_posix()
        return file_name(scene, name, shot.timestamp, key, suffix)

    def scan(self, scene: str, number: int, frame: Frame) -> Scan | None:
        """A frame's new LiDAR file, where the tables are made anew."""
        sweep = frame.sweep
        if self.keeps_tables or sweep is None or (not frame.key and self._borrows(scene, number, sweep.timestamp)):
            return None
        recorded_car = self.car(frame, sweep.ego_to_world)
        car = recorded_car @ self.settings.move
        lidar = car @ with_y_forward(invert(recorded_car) @ sweep.lidar_to_world)
        filename = file_name(scene, LIDAR, sweep.timestamp, frame.key, "pcd.bin")
        return Scan(filename, sweep.timestamp, lidar, car, invert(lidar) @ sweep.lidar_to_world)

    def _borrows(self, scene: str, number: int, timestamp: int) -> bool:
        """Where cameras are faster than the LiDAR, frames share a sweep. It is a key frame's, or else the first's."""
        for other in (number - 1, number + 1):
            with suppress(BadFileError):
                frame = self.frame(scene, other) if other in self.span(scene) else None
                if frame and frame.sweep and frame.sweep.timestamp == timestamp and (frame.key or other < number):
                    return True
        return False


def is_in_the_layout(listed: Path, channel: str) -> bool:
    """Whether a file's name in the source's tables can be its name in the replay too."""
    return listed.parts[:-1] in (("samples", channel), ("sweeps", channel))
