"""What a drive's scene remembers of the recording: the car's path and its sensors."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from jaxtyping import Float64
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.track import Track


@dataclass(frozen=True, eq=False)
class Recording:
    path: Track
    """The car's pose at each frame's time, with x forward and z up."""
    on_road: bool
    """Whether the path lies on the road. Where the data has no pose of the car, it is that of the cameras' middle."""
    names: tuple[str, ...]
    rig: tuple[Cameras, ...]
    """Each camera in the car's frame, at its photos' size."""
    lidar_to_ego: Float64[Tensor, "4 4"] | None
    delays: dict[str, float] = field(default_factory=dict)
    """Seconds after a frame's time at which each camera usually fires."""
    lenses: dict[str, Lens] = field(default_factory=dict)
    """Of the cameras that have distortion."""
    frames: tuple[Frame, ...] = ()
    """For their photos, which a simulator takes colours from. A scene's file does not hold them."""

    @staticmethod
    def of(frames: Sequence[Frame]) -> "Recording":
        times = torch.tensor([frame.time for frame in frames], dtype=torch.float64)
        poses = torch.stack([car_pose(frame) for frame in frames])
        first = frames[0]
        rig = tuple(camera.transformed(invert(poses[0])) for camera in first.mounted_cameras())
        mountings = (
            invert(pose if sweep.ego_to_world is None else sweep.ego_to_world) @ sweep.lidar_to_world
            for pose, sweep in zip(poses, (frame.sweep for frame in frames))
            if sweep is not None and sweep.on_car
        )
        on_road = first.ego_to_world is not None
        stamps = [[shot.timestamp - frame.shots[0].timestamp for shot in frame.shots] for frame in frames]
        delays = {name: statistics.median(column) / 1e6 for name, column in zip(first.names, zip(*stamps))}
        lenses = {shot.channel: shot.lens for shot in first.shots if shot.lens is not None}
        unread = tuple(map(replace, frames))  # Copies, which keep no pixels.
        lidar = next(mountings, None)
        return Recording(Track(times, poses), on_road, tuple(first.names), rig, lidar, delays, lenses, unread)

    def cameras(self, time: float) -> list[Cameras]:
        """The rig in the world, where the car was at that time."""
        pose = self.path.pose(time)
        return [camera.transformed(pose) for camera in self.rig]


def car_pose(frame: Frame) -> Float64[Tensor, "4 4"]:
    return (frame.rig_frame().rig_to_world if frame.ego_to_world is None else frame.ego_to_world).double()
