"""Which way the car faces, which camera leads, and whether it moves as a car does."""

from collections.abc import Sequence

import numpy as np

from vggd_ns.data.recordings.poses import Poses
from vggd_ns.data.recordings.streams import Recording
from vggd_ns.geometry.plausibility import Vector, check_car_travel, check_rig_travel, check_speed, own_up, travel

FRONT = "CAM_FRONT"
_ASKEW = np.radians(25)
"""A forward camera travels within this of its gaze, even in a tight turn."""


class Heading:
    """Judged from all of a scene's cameras, so that it does not depend on which are chosen or on disk."""

    def __init__(self, recording: Recording, odd_rig: bool) -> None:
        streams = [stream for stream in recording.cameras if stream.posed().any()]
        self._velocities = np.empty((0, 3))
        self._course: Vector | None = None
        """Without the car's poses: the way that the first camera travels, in the world."""
        self._poses: dict[str, Poses] = {}
        """Each camera's, at about one moment: in the car's frame if there is one, or else in the world."""
        self.has_car = all(stream.ego_to_world is not None for stream in recording.cameras)
        self.forward: Vector = np.array([1.0, 0, 0])
        """In the frame of those poses."""
        self.reference = streams[0].name if streams and not self.has_car else None
        """The camera whose gaze stands for the heading, if one does."""
        if not streams:
            return

        first = streams[0]
        rows = np.flatnonzero(first.posed())
        body = first.ego_to_world if self.has_car and first.ego_to_world is not None else first.to_world
        self._velocities = travel(first.times[rows] / 1e6, body[rows])
        moment = first.times[rows[len(rows) // 2]]
        for stream in streams:
            rows = np.flatnonzero(stream.posed())
            row = rows[np.abs(stream.times[rows] - moment).argmin()]
            car = stream.ego_to_world[row] if self.has_car and stream.ego_to_world is not None else np.eye(4)
            self._poses[stream.name] = np.linalg.inv(car) @ stream.to_world[row]
        if not self.has_car:
            self._follow(self._poses[first.name], odd_rig)

    def _follow(self, first: Poses, odd_rig: bool) -> None:
        self.forward = first[:3, 2]
        drift = first[:3, :3] @ self._velocities.sum(0)
        if odd_rig or np.linalg.norm(drift) < 1:
            return
        course = self._course = drift / np.linalg.norm(drift)
        up = own_up(np.stack([*self._poses.values()]))
        left = np.cross(up, self.forward)
        off = np.arctan2(abs(course @ left), course @ np.cross(left, up))
        if off > _ASKEW and self.reference != FRONT:
            self.forward = course
            self.reference = None

    def forward_first(self, names: Sequence[str]) -> list[str]:
        def ahead(name: str) -> float:
            return round(float(self._poses[name][:3, 2] @ self.forward), 3) if name in self._poses else -1

        leader = next((name for name in (FRONT, self.reference) if name in names), None) or max(names, key=ahead)
        return [leader, *(name for name in names if name != leader)]

    def seen_from(self, name: str) -> Vector | None:
        """In one camera's own axes. None if the car's pose gives it, or this camera's gaze."""
        if self.has_car or name == self.reference or name not in self._poses:
            return None
        return self.forward @ self._poses[name][:3, :3]

    def check(self) -> None:
        check_speed(self._velocities)
        if self.has_car:
            check_car_travel(self._velocities)
        elif self._course is not None:
            check_rig_travel(np.stack([*self._poses.values()]), self._course)
