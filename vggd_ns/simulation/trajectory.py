"""Another path for the car or for an actor, as waypoints on the road."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicHermiteSpline, PchipInterpolator

from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, rigid
from vggd_ns.simulation.documents import Document, read_document, write_document
from vggd_ns.simulation.route import Pose, Route
from vggd_ns.support.errors import VggdError

Course = Callable[[float], Pose]
"""From a time, as `frame.time` gives it, to a pose in the world."""
Values = Float[np.ndarray, "3"]
"""x, y and yaw, or their rates."""

_EXAMPLE = "waypoints:\n  - {time: 0, y: 0}\n  - {time: 3, y: 3.5}"
_STANDING = 1e-3
"""Metres a second."""
_CRAWLING = 1.0
"""Metres a second. A car that is slower than this and moves aside turns no further."""
_SPEED_SPAN = 0.5
"""Seconds over which a recorded speed is taken."""


class Waypoint(Document, frozen=True):
    time: float
    """Seconds after the scene's first frame."""
    x: float = 0.0
    y: float = 0.0
    yaw: float | None = None
    """Degrees to the left. By default the vehicle heads the way that it moves."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.time, self.x, self.y, self.yaw or 0))):
            raise VggdError("A waypoint's numbers must be finite")


class Trajectory(Document, frozen=True):
    """Before the first waypoint and after the last, their values hold."""

    waypoints: tuple[Waypoint, ...]
    frame: Literal["recorded", "own", "start", "world"] = "recorded"
    """What x and y are measured from. `recorded`: x along the recorded car's path, from where it was at that time, and
    y to its left. `own`: the same for an actor's own recorded path. `start`: ahead and left of the car's first pose.
    `world`: the drive's own x and y."""

    def __post_init__(self) -> None:
        if not self.waypoints:
            raise VggdError("Give at least one waypoint")
        for before, after in pairwise(self.waypoints):
            if after.time <= before.time:
                raise VggdError(f"The waypoints' times must rise, but {after.time:g} follows {before.time:g}")
        if len({waypoint.yaw is None for waypoint in self.waypoints}) > 1:
            raise VggdError("Give a yaw in every waypoint, or in none")

    @staticmethod
    def read(path: str | Path) -> "Trajectory":
        return read_document(path, Trajectory, _EXAMPLE)

    def write(self, path: str | Path) -> None:
        write_document(path, self)

    @staticmethod
    def through(poses: Mapping[float, Pose], route: Route) -> "Trajectory":
        """From poses in the world, by times as `frame.time` gives them. `route` is the recorded car's."""
        waypoints = []
        for time in sorted(poses):
            local = invert(route.poses[0]) @ poses[time].double().cpu()
            values = (time - route.times[0], local[0, 3], local[1, 3], local[1, 0].atan2(local[0, 0]).rad2deg())
            waypoints.append(Waypoint(*(round(float(value), 4) for value in values)))
        return Trajectory(tuple(waypoints), "start")

    def check_times(self, duration: float) -> None:
        """Refuse waypoints that begin after a drive of this many seconds has ended."""
        if self.waypoints[0].time > duration:
            raise VggdError(
                f"The first waypoint is at {self.waypoints[0].time:g} s, but the drive lasts {duration:.2f} s. "
                "Count seconds from its first frame."
            )

    def course(self, route: Route, own: Route | None = None) -> Course:
        """`route` is the recorded car's, and `own` that of the actor that is to follow the waypoints."""
        start = float(route.times[0])
        self.check_times(float(route.times[-1]) - start)
        if self.frame == "recorded":
            return lambda time: self._beside(route, time, *self._values(time - start))
        if self.frame == "own":
            return lambda time: self._beside(own or route, time, *self._values(time - start))
        if self.frame == "world" and route.poses[:, 2, 2].mean() < 0.9:
            raise VggdError("This drive's world does not have z up, so x and y give no place. Use `frame: start`.")
        anchor = route.poses[0] if self.frame == "start" else motion(up=float(route.poses[:, 2, 3].mean()))
        return lambda time: self._on_road(route, anchor, time - start)

    def _values(self, seconds: float) -> tuple[Values, Values]:
        """A monotone cubic, which never overshoots a waypoint. Offsets from a recorded path ease in and out."""
        times = np.array([waypoint.time for waypoint in self.waypoints])
        values = np.array([(waypoint.x, waypoint.y, waypoint.yaw or 0) for waypoint in self.waypoints], float)
        values[:, 2] = np.unwrap(values[:, 2], period=360)
        if len(times) == 1:
            return values[0], np.zeros(3)
        rates = PchipInterpolator(times, values)(times, 1)
        if self.frame in ("recorded", "own"):
            rates[[0, -1]] = 0
        spline = CubicHermiteSpline(times, values, rates)
        held = np.clip(seconds, times[0], times[-1])
        return spline(held), spline(held, 1)

    def _beside(self, route: Route, time: float, values: Values, rates: Values) -> Pose:
        x, y, yaw = values.tolist()
        if self.waypoints[0].yaw is None:
            first, last = np.clip([time - _SPEED_SPAN / 2, time + _SPEED_SPAN / 2], route.times[0], route.times[-1])
            speed = (route.distance(last) - route.distance(first)) / max(last - first, 1e-3) + rates[0]
            yaw = math.degrees(math.atan2(rates[1], max(abs(speed), _CRAWLING))) * (-1 if speed < -_CRAWLING else 1)
        distance = route.distance(time)
        ahead = route.along(distance + x) @ invert(route.along(distance)) @ route.pose(time)
        return ahead @ motion(left=y, yaw=yaw)

    def _on_road(self, route: Route, anchor: Pose, seconds: float) -> Pose:
        values, rates = self._values(seconds)
        x, y, yaw = values.tolist()
        heading = self._heading(seconds, rates) if self.waypoints[0].yaw is None else yaw
        pose = route.on_road(anchor @ motion(x, y, yaw=heading or 0))
        return rigid(route.nearest(pose[:3, 3])[:3, :3], pose[:3, 3]) if heading is None else pose

    def _heading(self, seconds: float, rates: Values) -> float | None:
        """The way that it moves, or while it stands, the way that it moved nearest in time. None if it never does."""
        if math.hypot(rates[0], rates[1]) > _STANDING:
            return math.degrees(math.atan2(rates[1], rates[0]))
        legs = [(a, b) for a, b in pairwise(self.waypoints) if (a.x, a.y) != (b.x, b.y)]
        if not legs:
            return None
        before, after = min(legs, key=lambda leg: max(leg[0].time - seconds, seconds - leg[1].time))
        return math.degrees(math.atan2(after.y - before.y, after.x - before.x))
