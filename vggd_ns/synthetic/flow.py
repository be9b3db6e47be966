"""A plain street whose lanes hold moving cars."""

import copy
import math
from collections.abc import Collection
from dataclasses import dataclass
from random import Random

import numpy as np
from jaxtyping import Float64, Int64

from vggd_ns.geometry.paths import motion
from vggd_ns.synthetic.layout import Layout
from vggd_ns.synthetic.plan import OWN_LANE
from vggd_ns.synthetic.solids import SHADE, tree_of
from vggd_ns.synthetic.things import Site

_MARGIN = 100.0
"""Metres of traffic behind and ahead of the ego car, all through its drive."""


@dataclass(frozen=True)
class _Course:
    """A steady speed along x, with a slow surge and a weave."""

    x: float
    y: float
    speed: float
    phase: float

    def pose(self, time: float) -> Float64[np.ndarray, "4 4"]:
        angle = 0.9 * time + self.phase
        x, y = self.x + self.speed * time + 1.2 * math.sin(angle), self.y + 0.25 * math.cos(angle)
        yaw = math.atan2(-0.9 * 0.25 * math.sin(angle), self.speed + 0.9 * 1.2 * math.cos(angle))
        return motion(x, y, 0, math.degrees(yaw)).numpy()


class FlowLayout(Layout):
    """One car leads the ego car and one follows it. The left lane is oncoming, faster or slower."""

    def __init__(self, random: Random, speed: float, extra: float) -> None:
        """The ego car drives from the origin at `speed`, for up to `extra` metres."""
        self._speed = speed
        self._courses: dict[int, _Course] = {}
        super().__init__(random, "town", clear=0, plain=True, extra=extra)
        self.vehicles = self._build.vehicles
        self._records = self._build.solids.records()

    def _traffic(self, clear: float) -> None:
        between = self._between
        self._add_car(between(13, 20), OWN_LANE, self._speed)
        self._add_car(-between(10, 16), OWN_LANE, self._speed)

        speed = self._random.choice([-between(5, 9), -between(5, 9), self._speed + between(3, 5), self._speed / 2])
        gained = (self._speed - speed) * self._extra / self._speed
        x = min(gained, 0) - _MARGIN
        while x < max(gained, 0) + _MARGIN:
            self._add_car(x, OWN_LANE + self.road.lane, speed)
            x += between(14, 34)

    def _add_car(self, x: float, y: float, speed: float) -> None:
        """It is built at the origin, and `at` puts it in its place."""
        self._courses[len(self._build.vehicles)] = _Course(x, y, speed, self._between(0, 2 * math.pi))
        self._build.vehicle(Site(0, 0, 0), *self._build.choose_vehicle(large=False))

    @property
    def moving(self) -> Collection[int]:
        return self._courses.keys()

    def pose(self, vehicle: int, time: float) -> Float64[np.ndarray, "4 4"]:
        """Of the ground under its middle."""
        if vehicle in self._courses:
            return self._courses[vehicle].pose(time)
        site = self.vehicles[vehicle].site
        return motion(site.x, site.y, site.z, math.degrees(site.yaw)).numpy()

    def at(self, time: float, without: Collection[int] = ()) -> tuple[Layout, Int64[np.ndarray, " solid"]]:
        """The street at one moment, and each solid's vehicle or -1."""
        solids = self._records.copy()
        for number, course in self._courses.items():
            pose, rows = course.pose(time), self.vehicles[number].solids
            parts = solids[rows.start : rows.stop]
            parts["centre"] = parts["centre"] @ pose[:3, :3].T + pose[:3, 3]
            parts["axes"] = parts["axes"] @ pose[:3, :3].T

        owners = np.full(len(solids), -1)
        for number, vehicle in enumerate(self.vehicles):
            owners[vehicle.solids] = number
        kept = ~np.isin(owners, list(without))
        owners[solids["material"] == SHADE] = -1  # The shade goes with its car, but it is the road.

        layout = copy.copy(self)
        order, layout.nodes = tree_of(solids[kept])
        layout.solids = solids[kept][order]
        return layout, owners[kept][order]
