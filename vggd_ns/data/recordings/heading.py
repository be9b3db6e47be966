"""Which way the car faces, which camera leads, and whether it moves as a car does."""

from collections.abc import Sequence

import numpy as np

from vggd_ns.data.config import DataConfig
from vggd_ns.data.recordings.axes import car_axes, most_forward, named_front
from vggd_ns.data.recordings.poses import Poses
from vggd_ns.data.recordings.streams import Recording
from vggd_ns.data.timing import Times
from vggd_ns.geometry.plausibility import Vector, check_car_travel, check_rig_travel, check_speed, travel

FRONT = "CAM_FRONT"
_ASKEW = np.radians(25)
"""A forward camera travels within this of its optical axis, even in a tight turn."""
_STRAIGHT = 0.01
"""Radians a metre. Below this curvature, a camera 3 m from the rear axle travels within 2 degrees of the heading."""


class Heading:
    """Judged from all of a scene's cameras, so that it does not depend on their order, or on which are chosen."""

    def __init__(self, recording: Recording, config: DataConfig, leader: str | None = None) -> None:
        """`leader` is the camera that faces forward in the dataset's other scenes."""
        sound = {stream.name: stream.posed() & ~stream.jumps for stream in recording.cameras}
        streams = [stream for stream in recording.cameras if sound[stream.name].any()]
        self._velocities = np.empty((0, 3))
        self._course: Vector | None = None
        """Without the car's poses: the way that the cameras travel, in the world."""
        self._poses: dict[str, Poses] = {}
        """Each camera's, at about one moment: in the car's frame if there is one, or else in the world."""
        self._legacy = config.rig_axes == "cameras"
        self.has_car = all(stream.ego_to_world is not None for stream in recording.cameras)
        self.is_known = self.has_car
        """Whether `forward` is more than a guess."""
        self.forward: Vector = np.array([1.0, 0, 0])
        self.up: Vector = np.array([0.0, 0, 1])
        """Both in the frame of those poses."""
        self.reference: str | None = None
        """The camera whose optical axis stands for the heading, if one does."""
        if not streams:
            return

        first = streams[0] if self._legacy else min(streams, key=lambda stream: stream.name)
        rows = np.flatnonzero(sound[first.name])
        times = first.times[rows]
        path = (first.ego_to_world if self.has_car and first.ego_to_world is not None else first.to_world)[rows]
        self._velocities = travel(times / 1e6, path)
        for stream in streams:
            rows = np.flatnonzero(sound[stream.name])
            row = rows[np.abs(stream.times[rows] - times[len(times) // 2]).argmin()]
            car = stream.ego_to_world[row] if self.has_car and stream.ego_to_world is not None else np.eye(4)
            self._poses[stream.name] = np.linalg.inv(car) @ stream.to_world[row]
        if self.has_car:
            return

        rotation = self._poses[first.name][:3, :3]
        self._course = None if config.odd_rig else _direction(rotation @ self._velocities.sum(0))
        straight = None if config.odd_rig else _direction(rotation @ _straight_travel(times, path))
        names, poses = list(self._poses), np.stack([*self._poses.values()])
        axes = car_axes(names, poses, straight)
        self.up = axes.up
        self.is_known = axes.forward is not None or self._course is not None
        if self._legacy:
            self._follow(first.name, trusted=first.name == FRONT)
        elif axes.forward is not None and (straight is not None or self._course is None or named_front(names)):
            self.forward = axes.forward
        elif self._course is not None:  # It only turns.
            self._follow(names[most_forward(names, poses, self._course, self.up)])
        else:  # Most rigs have more cameras toward the front.
            self._follow(leader if leader in names else max(sorted(names), key=self._agreement))

    def _agreement(self, name: str) -> float:
        """Of one camera's optical axis with all the cameras'."""
        return round(float(sum(pose[:3, 2] for pose in self._poses.values()) @ self._poses[name][:3, 2]), 1)

    def _follow(self, name: str, trusted: bool = False) -> None:
        """Take a camera to face forward, unless it travels another way."""
        self.forward = self._poses[name][:3, 2]
        self.reference = name
        if self._course is None or trusted:
            return
        left = np.cross(self.up, self.forward)
        if np.arctan2(abs(self._course @ left), self._course @ np.cross(left, self.up)) > _ASKEW:
            self.forward = self._course
            self.reference = None

    def forward_first(self, names: Sequence[str]) -> list[str]:
        posed = [name for name in names if name in self._poses]
        leader = next((name for name in (FRONT, self.reference) if name in names), None)
        if leader is None and posed and self._legacy:
            leader = max(posed, key=lambda name: round(float(self._poses[name][:3, 2] @ self.forward), 3))
        elif leader is None and posed:
            leader = posed[most_forward(posed, np.stack([self._poses[name] for name in posed]), self.forward, self.up)]
        return sorted(names, key=lambda name: name != leader)

    def place_of(self, name: str) -> Vector:
        return self._poses[name][:3, 3] if name in self._poses else np.zeros(3)

    def seen_from(self, name: str) -> Vector | None:
        """Forward in one camera's own axes. None if the car's pose gives it, or this camera's optical axis."""
        if self.has_car or name == self.reference or name not in self._poses:
            return None
        return self.forward @ self._poses[name][:3, :3]

    def up_seen_from(self, name: str) -> Vector | None:
        return None if self.has_car or name not in self._poses else self.up @ self._poses[name][:3, :3]

    def check(self) -> None:
        check_speed(self._velocities)
        if self.has_car:
            check_car_travel(self._velocities)
        elif self._course is not None:
            check_rig_travel(np.stack([*self._poses.values()]), self._course)


def _direction(travelled: Vector) -> Vector | None:
    length = np.linalg.norm(travelled)
    return travelled / length if length >= 1 else None


def _straight_travel(times: Times, poses: Poses) -> Vector:
    """The sum of a camera's steps, in its own axes, while it moves and does not turn."""
    stride = int(np.clip(3e5 / max(np.median(np.diff(times)), 1), 1, len(times) - 1)) if len(times) > 1 else 1
    before, after = poses[:-stride], poses[stride:]
    steps = np.einsum("nij,ni->nj", before[:, :3, :3] + after[:, :3, :3], after[:, :3, 3] - before[:, :3, 3]) / 2
    lengths = np.linalg.norm(steps, axis=1)
    angles = np.linalg.norm(after[:, :3, :3] - before[:, :3, :3], axis=(1, 2)) / np.sqrt(2)
    return steps[(lengths > 0.3) & (angles < _STRAIGHT * lengths)].sum(0)
