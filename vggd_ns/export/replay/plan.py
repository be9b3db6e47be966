"""What a replay is asked for, and so which new cameras each recorded frame gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.drives import Drives
from vggd_ns.data.frames import Drive, Frame
from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sources.nuscenes.writer import LIDAR, file_name
from vggd_ns.data.sources.own.rig import Mountings
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.exposure import view_distances
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert
from vggd_ns.support.errors import VggdError

Pose = Float[Tensor, "4 4"]

NEW_VERSION = "v1.0-mini"
"""For a source that has none. mmdetection3d takes only nuScenes' own names."""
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
    shot: Shot
    """The recorded image whose time it has."""
    camera: Cameras
    """In the world."""
    lens: Lens | None
    car_to_world: Pose
    filename: str

    def beside(self, folder: str) -> str:
        """The name of its depth map or mask."""
        return str(PurePosixPath(folder, *PurePosixPath(self.filename).parts[1:]).with_suffix(".png"))


@dataclass(frozen=True, eq=False)
class Plan:
    drives: Drives
    scenes: Sequence[str]
    settings: Settings
    rig: Mountings | None
    keeps_tables: bool
    """Whether the source's own tables are carried over, tokens and all."""
    height: float = 0.0
    """Of the cameras' middle above the road, where the data has no pose of the car."""

    @property
    def version(self) -> str:
        return self.drives.source.version if self.keeps_tables and self.drives.source.version else NEW_VERSION

    @property
    def unmoved(self) -> bool:
        settings = self.settings
        return self.rig is None and not (settings.left or settings.forward or settings.yaw or settings.up)

    def numbers(self, drive: Drive) -> Sequence[int]:
        return drive.keys if self.settings.key_frames else range(len(drive))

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
        if self.keeps_tables and channel == shot.channel and shot.path.is_relative_to(self.drives.root):
            listed = shot.path.relative_to(self.drives.root)
            if is_in_the_layout(listed):
                return listed.with_suffix(f".{suffix}").as_posix()
        return file_name(scene, channel, shot.timestamp, key, suffix)

    def sweep_name(self, scene: str, frame: Frame) -> str:
        assert frame.sweep is not None
        return file_name(scene, LIDAR, frame.sweep.timestamp, frame.key, "pcd.bin")


def is_in_the_layout(listed: Path) -> bool:
    """Whether a file's name in the source's tables can be its name in the replay too."""
    return len(listed.parts) > 1 and listed.parts[0] in ("samples", "sweeps") and ".." not in listed.parts
