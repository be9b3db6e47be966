"""The user's edits to a drive's actors, and the scene that they give."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from scipy.optimize import approx_fprime, least_squares

from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.simulation.edits import Edits, Placement
from vggd_ns.simulation.route import Pose, Route
from vggd_ns.simulation.trajectory import Waypoint

_STEP = 0.5
"""Metres and degrees, for derivatives. A smaller step would follow the noise of a recorded track."""


class Offset(NamedTuple):
    """Added to each of an actor's waypoints."""

    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0


class Editor:
    """An actor that `edits` does not place is moved along and beside its own recorded track."""

    def __init__(self, recorded: DriveScene, edits: Edits) -> None:
        edits.check(recorded.actors, recorded.span[1] - recorded.span[0])
        self.recorded = recorded
        self.hidden = set(map(str, edits.remove))
        self._given = {str(placement.track): placement for placement in edits.place}
        self._offsets: dict[str, Offset] = {}
        self._unshifted = Edits(place=edits.place).apply(recorded).actors
        self.actors: dict[str, Actor] = dict(self._unshifted)
        """With the hidden ones."""

    def scene(self) -> DriveScene:
        shown = {track: actor for track, actor in self.actors.items() if track not in self.hidden}
        return replace(self.recorded, actors=shown)

    def edits(self) -> Edits:
        """Applied to the recorded scene, they give `scene`."""
        placed = [track for track in {**self._given, **self._offsets} if track not in self.hidden]
        return Edits(
            remove=tuple(track for track in self.recorded.actors if track in self.hidden),
            place=tuple(self._placement(track, self.offset(track)) for track in placed),
        )

    def offset(self, track: str) -> Offset:
        return self._offsets.get(track, Offset())

    def can_turn(self, track: str) -> bool:
        """Waypoints without a yaw head the way that they move."""
        return self._placement(track, Offset()).waypoints[0].yaw is not None

    def shift(self, track: str, offset: Offset) -> None:
        if offset == self.offset(track):
            return
        if any(offset):
            self.actors[track] = Edits(place=(self._placement(track, offset),)).apply(self.recorded).actors[track]
            self._offsets[track] = offset
        else:
            self.actors[track] = self._unshifted[track]
            del self._offsets[track]

    def offset_to(self, track: str, time: float, box_to_world: Pose) -> Offset:
        """The one that puts the actor there at that time. Its x follows the bends of the track."""
        placement, route = self._placement(track, Offset()), Route.of(self.recorded.recording.path)
        own = Route.of(self.recorded.actors[placement.source or track].track) if placement.frame == "own" else None
        count = 3 if self.can_turn(track) else 2

        def residuals(values: np.ndarray) -> np.ndarray:
            course = self._placement(track, Offset(*values.tolist())).course(route, own)
            error = (invert(box_to_world) @ course(time)).numpy()
            return np.array([error[0, 3], error[1, 3], np.degrees(np.arctan2(error[1, 0], error[0, 0]))])[:count]

        start = np.array(self.offset(track)[:count])
        jacobian: Any = partial(approx_fprime, f=residuals, epsilon=_STEP)
        found = least_squares(residuals, start, jacobian, method="lm", max_nfev=20)
        return Offset(*(found.x.round(2) + 0.0).tolist())  # Adding zero drops the sign of -0.0.

    def _placement(self, track: str, offset: Offset) -> Placement:
        given = self._given.get(track) or Placement((Waypoint(0.0, yaw=0.0),), "own", track=track)
        waypoints = tuple(
            Waypoint(at.time, at.x + offset.x, at.y + offset.y, None if at.yaw is None else at.yaw + offset.yaw)
            for at in given.waypoints
        )
        return structs.replace(given, waypoints=waypoints)
