"""A road and places along it. It runs along x, with z up, and the car's own lane passes `OWN_LANE` from the origin."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Literal

import numpy as np

from vggd_ns.synthetic.kernels import Vector
from vggd_ns.synthetic.things import Builder, Site

Kind = Literal["town", "suburb", "works", "country", "motorway"]
OWN_LANE = -1.2
_PIECE = 6.0
"""Metres of fence or barrier that are laid straight."""


@dataclass(frozen=True)
class Road:
    """Places across it are in metres to the left."""

    bend: float
    """Its curvature, within `bend_reach` of the origin."""
    bend_reach: float
    right: float
    """The edge of the rightmost lane."""
    lane: float
    lanes: float
    right_kerb: float
    left_kerb: float
    pavement: float
    crossing: float
    crossing_width: float
    zebra: float
    edge_lines: float
    double_line: float
    """Which line between lanes is one, counted from the right."""
    yellow: float
    pattern: float
    """How far the ground's textures are shifted."""
    dash: float
    paint: float
    wear: float
    wet: float
    slab: float
    paved: float
    """From -1 to 1, how much of the land beyond the pavement is."""
    bareness: float
    asphalt: Vector
    paving: Vector
    grass: Vector
    soil: Vector
    soaked: float = 0.0
    """1 if it is wet enough to mirror the street."""
    overpass: float = 1e6
    """Where a deck's middle line has y = 0."""
    overpass_skew: float = 0.0
    """How far that line goes in x for each metre of y."""
    overpass_width: float = 0.0
    overpass_level: float = 0.0
    """The z of its underside."""


class Plan:
    """A `plain` road is straight, level and dry, with wide lanes and no overpass."""

    def __init__(self, random: Random, kind: Kind, plain: bool) -> None:
        self._build = Builder(random)
        self._random = random
        self._between = random.uniform
        self._chance = self._build.chance
        self._kind: Kind = kind
        self._built_up = kind in ("town", "suburb", "works")
        self._plain = plain
        self.road = self._plan_road(plain)
        self.profile = self._plan_profile(level=plain or self._chance(0.5))
        if not plain and self._chance(0.14):
            self.road = replace(self.road, soaked=1, wet=self._between(0.3, 0.95))
        if not plain and self._chance(0.35 if kind == "motorway" else 0.1):
            self._plan_overpass()

    def site(self, x: float, across: float, turn: float = 0.0) -> Site:
        """A place by the road's own coordinates, facing along it."""
        road = self.road
        bend = min(max(x, -road.bend_reach), road.bend_reach)
        slope = road.bend * bend
        y = slope * (x - bend / 2) + across * math.hypot(1, slope)
        z, ahead = np.interp((x, x + 1), self.profile[:, 0], self.profile[:, 1]).tolist()
        yaw = math.atan(slope) + turn
        return Site(x, y, z, yaw, (ahead - z) * math.cos(yaw))

    def _plan_road(self, plain: bool) -> Road:
        between = self._between
        chance = self._chance
        build = self._build
        choice = self._random.choice
        lane = 3.6 if plain else between(3.4, 3.8) if self._kind == "motorway" else between(2.8, 3.6)
        lanes = (
            2 if plain else choice({"motorway": [3, 4, 6], "country": [1, 2, 2]}.get(self._kind, [1, 2, 2, 2, 3, 4, 5]))
        )
        right = OWN_LANE - lane * (0.5 + (0 if plain else self._random.randrange(lanes)))
        shoulders = [2.2 if plain or (self._built_up and chance(0.6)) else between(0.2, 1) for _ in range(2)]
        crosses = self._kind != "motorway" and chance(0.55 if self._built_up else 0.15)
        bend = 0 if plain or chance(0.45) else choice([-1, 1]) / math.exp(between(3.7, 6.5))
        tone = math.exp(between(math.log(0.07), math.log(0.26)))
        return Road(
            bend=bend,
            bend_reach=min(between(0.4, 0.9) / (abs(bend) + 1e-9), 200),
            right=right,
            lane=lane,
            lanes=lanes,
            right_kerb=right - shoulders[0],
            left_kerb=right + lanes * lane + shoulders[1],
            pavement=between(2.5, 4) if plain else between(1.2, 5) if self._built_up and chance(0.85) else 0,
            crossing=between(50, 90) if plain else between(-15, 60) if crosses else 1e6,
            crossing_width=between(7, 20),
            zebra=chance(0.5),
            edge_lines=chance(0.4 if self._built_up else 0.9),
            double_line=lanes // 2 if lanes > 1 and chance(0.35) else -9,
            yellow=chance(0.5),
            pattern=between(0, 5000),
            dash=between(5, 14),
            paint=between(0.4, 1) if plain or chance(0.8) else 0,
            wear=between(0.06, 0.45),
            wet=between(0, 0.1),
            slab=between(0.4, 1.6),
            paved={"town": 0.6, "works": 0.5, "suburb": -0.6}.get(self._kind, -1),
            bareness=between(-0.6, 0.7),
            asphalt=(tone * between(0.96, 1.08), tone, tone * between(0.92, 1.08)),
            paving=build.color((0, 0.14), (0.02, 0.2), (0.42, 0.68)),
            grass=build.color((0.17, 0.3), (0.4, 0.7), (0.3, 0.5)),
            soil=build.color((0.06, 0.13), (0.2, 0.5), (0.3, 0.6)),
        )

    def _plan_overpass(self) -> None:
        x = self._random.triangular(-35, 80, 15)
        self.road = replace(
            self.road,
            overpass=x,
            overpass_skew=0 if self.road.bend else self._random.gauss(0, 0.3),
            overpass_width=self._random.triangular(3, 30, 10),
            overpass_level=self.site(x, 0).z + self._between(4.8, 7.5),
        )

    def _plan_profile(self, level: bool) -> np.ndarray:
        """Heights along x. The ground is level around the origin, and may rise or fall further off."""
        if level:
            return np.array([[-2000.0, 0], [2000, 0]])
        reach = np.array([0, 15, 30, 60, 150, 2000]) + self._between(12, 35)
        halves = []
        for side in (-1, 1):
            grades = self._random.gauss(0.005, 0.025) * np.array([0.3, 0.7, 1, 0.6, 0])
            halves.append(np.stack([side * reach, np.append(0, np.cumsum(grades * np.diff(reach)))], axis=1)[::side])
        return np.concatenate(halves)

    def _steps(self, start: float, end: float, least: float, most: float) -> Iterator[float]:
        """Places at random intervals, except in the crossing and under the overpass."""
        x = start + self._between(0, most)
        while x < end:
            crossed = abs(x - self.road.crossing) <= self.road.crossing_width / 2 + 1
            if not crossed and abs(x - self.road.overpass) > self.road.overpass_width / 2:
                yield x
            x += self._between(least, most)

    def _beside(self, side: int, x: float, setback: float, turn: float = 0.0) -> Site:
        """A site `setback` from a kerb, with the road on its right."""
        kerb = self.road.left_kerb if side > 0 else self.road.right_kerb
        return self.site(x, kerb + side * setback, turn + (side < 0) * math.pi)

    def _pieces(self, side: int, start: float, end: float, setback: float) -> Iterator[tuple[Site, float]]:
        count = max(round((end - start) / _PIECE), 1)
        step = (end - start) / count
        for number in range(count):
            x = start + (number + 0.5) * step
            if abs(x - self.road.crossing) > (self.road.crossing_width + step) / 2:
                site = self._beside(side, x, setback)
                yield site, step / abs(math.cos(site.yaw))

    def _scatter(self, side: int, start: float, end: float, near: float, far: float, area: float) -> Iterator[Site]:
        """About one site in each `area` square metres."""
        for _ in range(int((end - start) * (far - near) / area + self._random.random())):
            yield self._beside(side, self._between(start, end), self._between(near, far), self._between(0, 0.5))
