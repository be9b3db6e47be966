"""What stands where: traffic, the roadside, the plots beyond it, and the skyline."""

import math
from collections.abc import Callable
from random import Random

from vggd_ns.synthetic import heavy, structures
from vggd_ns.synthetic import solids as s
from vggd_ns.synthetic.plan import OWN_LANE, Kind, Plan
from vggd_ns.synthetic.things import Site

_START = -110.0
_END = 150.0
_PLOTS: dict[Kind, dict[str, float]] = {
    "town": {"terrace": 12, "houses": 1, "park": 2, "car_park": 1, "yard": 1},
    "suburb": {"terrace": 2, "houses": 8, "park": 4, "wood": 2, "car_park": 1, "yard": 1, "field": 1},
    "works": {"terrace": 2, "yard": 6, "car_park": 5, "park": 1, "field": 1},
    "country": {"field": 6, "wood": 5, "park": 3, "bank": 2, "houses": 1},
    "motorway": {"field": 4, "wood": 4, "bank": 4, "yard": 1},
}
"""What lines each kind of road, and how often."""
_GLASS_SHARES = (0, 0, 0.15, 0.3, 0.8)
"""Of a street's blocks, those with glass fronts. Each street draws one."""
_HEAVY_SHARES = (0.05, 0.15, 0.3, 0.6)
"""Of its traffic, the lorries and buses."""


class Layout(Plan):
    """The ego lane is free of traffic from just behind the origin to `clear` metres ahead.

    A plain street can go on for `extra` metres more.
    """

    def __init__(self, random: Random, kind: Kind, clear: float, plain: bool = False, extra: float = 0.0) -> None:
        super().__init__(random, kind, plain)
        self._extra = extra
        self._end = _END + extra
        self.profile[-1, 0] += extra
        self._glass_share = 0 if plain else random.choice(_GLASS_SHARES)
        self._traffic(clear)
        for side in (1, -1):
            self._roadside(side)
            self._plots(side)
        if self.road.overpass_width:
            self._overpass()
        if self._sometimes(0.45 if kind == "motorway" else 0.04):
            x = self._between(-20, 80)
            structures.gantry(self._build, self._beside(1, x, 1.2), self._beside(-1, x, 1.2))
        self._skyline()
        if self._sometimes(0.35):
            self._far_city()
        self.solids, self.nodes = self._build.solids.packed()

    def _sometimes(self, share: float) -> bool:
        """Never on a plain street, where it draws no number either, so that a seed keeps its street."""
        return not self._plain and self._chance(share)

    def _block(self, site: Site, length: float, depth: float, height: float, roofed: bool, shops: bool) -> None:
        if self._sometimes(self._glass_share):
            structures.glass_building(self._build, site, length, depth, height * self._random.choice([1, 1, 1.5, 3]))
        else:
            self._build.building(site, length, depth, height, roofed, shops)

    def _traffic(self, clear: float) -> None:
        road = self.road
        build = self._build
        gap = self._random.choice([8, 25, 60, 120, 300, 300])
        roomy = not self._plain and road.lane > 3 and abs(road.bend) < 0.01
        heavy_share = self._random.choice(_HEAVY_SHARES) if roomy else 0
        for lane in range(int(road.lanes)):
            across = road.right + (lane + 0.5) * road.lane
            ego_lane = abs(across - OWN_LANE) < 1
            turn = math.pi if not ego_lane and self._chance(0.5) else 0
            x = -90 + self._between(0, 2 * gap)
            while x < 120:
                is_heavy = self._sometimes(heavy_share)
                kind, length = heavy.choose(build) if is_heavy else build.choose_vehicle(large=self._plain)
                if not (ego_lane and x + length > -5 and x < clear):
                    site = self.site(x + length / 2, across + self._between(-0.2, 0.2), turn)
                    if is_heavy:
                        heavy.add(build, site, kind, length)
                    else:
                        build.vehicle(site, kind, length)
                x += length + self._between(1.5, 2 * gap)
        if road.crossing < _END:
            for side in (1, -1):
                for setback in range(4, 50, 7):
                    if self._chance(0.25):
                        x = road.crossing + self._random.choice([-0.25, 0.25]) * road.crossing_width
                        build.vehicle(self._beside(side, x, setback, math.pi / 2), *build.choose_vehicle(large=False))

    def _roadside(self, side: int) -> None:
        road, build, between, chance = self.road, self._build, self._between, self._chance
        shoulder = road.left_kerb - road.right - road.lanes * road.lane if side > 0 else road.right - road.right_kerb
        if shoulder > 2:
            taken = between(0.1, 1)
            turn = self._random.choice([0, math.pi])
            for x in self._steps(-70, 100 + self._extra, 5.3, 6.8):
                if chance(taken):
                    site = self._beside(side, x, between(-1.1, -0.8), turn + between(-0.04, 0.04))
                    build.vehicle(site, *build.choose_vehicle(large=False))
        if self._kind == "motorway" or (self._kind == "country" and chance(0.3)):
            self._barrier(side)
        elif chance(0.5):
            height, setback, gap = between(5, 14), between(0.8, 3), between(7, 25)
            for x in self._steps(_START, self._end, gap, 1.5 * gap):
                build.tree(self._beside(side, x, setback), height * between(0.75, 1.25))
        for x in self._steps(-80, 120 + self._extra, 3, 28 if self._built_up else 90):
            with build.solids.poles_and_signs():
                build.post(self._beside(side, x, between(0.4, 1.2)), reach=-3.5)
        if self._built_up:
            for x in self._steps(-40, 60 + self._extra, 1, self._random.choice([10, 40, 120])):
                cycling = chance(0.15)
                turn = 0 if cycling else between(0, 2 * math.pi)
                build.person(self._beside(side, x, between(0.2, road.pavement + 0.2), turn), cycling)
            for x in self._steps(-50, 70 + self._extra, 2, 35):
                build.clutter(self._beside(side, x, between(0.8, road.pavement + 2)))
        if chance(0.3):
            self._wires(side)

    def _barrier(self, side: int) -> None:
        color = self._build.grey(0.5, 0.75)
        solid = self._chance(0.35)
        for site, length in self._pieces(side, _START, self._end, 0.5):
            if solid:
                self._build.put(site, s.BOX, s.PLAIN, (0, 0, 0.4), (length, 0.4, 1), color)
            else:
                self._build.put(site, s.BOX, s.PLAIN, (0, 0, 0.6), (length, 0.08, 0.3), color)
                self._build.put(site, s.RAILING, s.PLAIN, (0, 0.1, 0.3), (length, 0.06, 0.7), color, (2, 0.06, 9))

    def _wires(self, side: int) -> None:
        height = self._between(7, 10)
        wood = self._build.color((0.06, 0.1), (0.1, 0.4), (0.2, 0.5))
        previous = None
        for x in self._steps(-70, 110 + self._extra, 22, 35):
            site = self._beside(side, x, 1)
            with self._build.solids.poles_and_signs():
                self._build.rod(site.at(0, 0, -0.3), site.at(0, 0, height + 0.6), 0.3, wood)
                self._build.rod(site.at(0, -1.1, height), site.at(0, 1.1, height), 0.12, wood)
            for left in (-1, 0.3, 1) if previous else ():
                start, end = (post.at(0, left, height) for post in (previous or site, site))
                sag = ((start[0] + end[0]) / 2, (start[1] + end[1]) / 2, (start[2] + end[2]) / 2 - 0.5)
                self._build.rod(start, sag, 0.035, (0.02, 0.02, 0.02))
                self._build.rod(sag, end, 0.035, (0.02, 0.02, 0.02))
            previous = site

    def _boundary(self, side: int, start: float, end: float, setback: float) -> None:
        """A wall, a fence or a hedge."""
        build = self._build
        kind = self._random.random()
        height = self._between(0.7, 2.4)
        color = build.wall_color() if kind < 0.3 else build.grey(0.12, 0.8)
        bond = self._random.randrange(4)
        bars = (self._between(0.12, 0.3), self._between(0.15, 0.7), height / self._random.randint(1, 3) - 0.05)
        for site, length in self._pieces(side, start, end, setback):
            if kind < 0.3:
                build.put(site, s.BOX, s.MASONRY, (0, 0, height / 2 - 0.2), (length, 0.3, height + 0.4), color, (bond,))
            elif kind < 0.6:
                build.put(site, s.RAILING, s.PLAIN, (0, 0, height / 2), (length, 0.03, height), color, bars)
                build.put(site, s.BOX, s.PLAIN, (length / 2, 0, height / 2), (0.15, 0.15, height + 0.2), color)
            else:
                build.bush(site.moved(0, 0.6), 1.5 * length, 1.6, height + 0.3)

    def _plots(self, side: int) -> None:
        road = self.road
        chances = _PLOTS[self._kind]
        gap = (road.crossing - road.crossing_width / 2 - 2, road.crossing + road.crossing_width / 2 + 2)
        stretches = [(_START, gap[0]), (gap[1], self._end)] if gap[1] < self._end else [(_START, self._end)]
        for x, last in stretches:
            while x < last - 6:
                end = min(x + self._between(20, 80), last)
                name = self._random.choices(list(chances), list(chances.values()))[0]
                fill: Callable[[int, float, float, float], None] = getattr(self, f"_{name}")
                fill(side, x, end, max(road.pavement, 1.0))
                x = end

    def _terrace(self, side: int, start: float, end: float, edge: float) -> None:
        between, chance = self._between, self._chance
        height = between(6, 18)
        setback = edge + (between(2, 9) if chance(0.3) else 0.3)
        roofed, shops = chance(0.4), chance(0.5)
        while start < end - 4:
            length = min(between(7, 24), end - start)
            site = self._beside(side, start + length / 2, setback + between(0, 1.2))
            block_height = height * (between(1.5, 3) if chance(0.06) else between(0.7, 1.25))
            self._block(site, length / abs(math.cos(site.yaw)), between(9, 15), block_height, roofed, shops)
            if setback > edge + 1:
                self._build.bush(site.moved(between(-4, 4), -1), between(2, 7), 2, between(1, 3))
            start += length + (between(2, 8) if chance(0.15) else 0)

    def _houses(self, side: int, start: float, end: float, edge: float) -> None:
        build, between = self._build, self._between
        while start < end - 9:
            length, garden = between(8, 14), between(2, 10)
            site = self._beside(side, start + length / 2, edge + garden, between(-0.1, 0.1))
            build.building(site, length, between(7, 11), between(3.2, 8.5), self._chance(0.85), shops=False)
            gap = between(3, 9)
            if self._chance(0.7):
                self._boundary(side, start, start + length, edge + 0.2)
            if garden > 4 and self._chance(0.5):
                drive = self._beside(side, start + length + gap / 2, edge + 3, math.pi / 2)
                build.vehicle(drive, *build.choose_vehicle(large=False))
            build.bush(site.moved(between(-6, 6), -garden / 2), between(1.5, 5), between(1.5, 3), between(1, 3.5))
            for spot in self._scatter(side, start, start + length + gap, edge + 2, edge + 35, 260):
                build.tree(spot, between(5, 15))
            start += length + gap

    def _park(self, side: int, start: float, end: float, edge: float) -> None:
        between = self._between
        for site in self._scatter(side, start, end, edge + 1.5, edge + 30, between(90, 400)):
            self._build.tree(site, between(6, 20))
        for site in self._scatter(side, start, end, edge + 2, edge + 25, between(80, 400)):
            self._build.bush(site, between(2, 7), between(2, 4), between(1, 4))
        for site in self._scatter(side, start, end, edge + 30, edge + 60, 150):
            self._build.tree(site, between(10, 22), simple=True)
        if self._chance(0.4):
            self._boundary(side, start, end, edge + between(0, 10))

    def _wood(self, side: int, start: float, end: float, edge: float) -> None:
        between = self._between
        near = edge + self._between(1.5, 12)
        for x in self._steps(start, end, 3, 9):
            self._build.tree(self._beside(side, x, near + between(0, 5)), between(8, 20))
            self._build.bush(self._beside(side, x + 2, near + between(0.5, 3)), between(3, 8), 3, between(1.5, 5))
        for site in self._scatter(side, start, end, near + 9, near + 25, 70):
            self._build.tree(site, between(12, 22), simple=True)

    def _field(self, side: int, start: float, end: float, edge: float) -> None:
        between = self._between
        if self._chance(0.35):
            self._boundary(side, start, end, edge + between(1, 12))
        for site in self._scatter(side, start, end, edge + 15, edge + 120, between(600, 4000)):
            self._build.tree(site, between(4, 18), simple=True)
        if self._chance(0.25):
            self._build.hoarding(self._beside(side, between(start, end), edge + between(4, 10)))

    def _bank(self, side: int, start: float, end: float, edge: float) -> None:
        height, width = self._between(1.5, 7), self._between(12, 24)
        for site, length in self._pieces(side, start, end, edge + 1 + width / 2):
            self._build.put(site, s.GABLE, s.TURF, (0, 0, height / 2 - 0.1), (1.4 * length, width, height), (0, 0, 0))
            if self._chance(0.5):
                top = Site(site.x, site.y, site.z + 0.8 * height)
                self._build.tree(top, self._between(3, 12), simple=True)

    def _car_park(self, side: int, start: float, end: float, edge: float) -> None:
        build = self._build
        taken = self._between(0.2, 0.9)
        rows = self._random.randint(1, 3)
        for row in range(rows):
            for x in self._steps(max(start, -60), min(end, 90 + self._extra), 2.6, 2.9):
                if self._chance(taken):
                    site = self._beside(side, x, edge + 2.8 + 9 * row, self._random.choice([-1, 1]) * math.pi / 2)
                    build.vehicle(site, *build.choose_vehicle(large=False))
        self._random.choice([self._terrace, self._yard, self._park])(side, start, end, edge + 9 * rows + 2)

    def _yard(self, side: int, start: float, end: float, edge: float) -> None:
        build, between = self._build, self._between
        setback = edge + (between(4, 30) if self._chance(0.7) else 0.5)
        site = self._beside(side, (start + end) / 2, setback + abs(self.road.bend) * (end - start) ** 2 / 8)
        self._block(
            site, (end - start) * between(0.6, 0.95), between(12, 25), between(4, 11), self._chance(0.25), False
        )
        if setback > edge + 6 and self._sometimes(0.6):
            heavy.add(build, self._beside(side, between(start, end), edge + 3.5), *heavy.choose(build))
        if self._chance(0.6):
            self._boundary(side, start, end, edge)
        for spot in self._scatter(side, start, end, edge + 1, setback, 120):
            build.clutter(spot)
        if self._chance(0.3):
            build.hoarding(self._beside(side, between(start, end), edge + 4))

    def _overpass(self) -> None:
        road = self.road
        stretch = math.hypot(1, road.overpass_skew)
        margin = self._between(1.5, 5) + road.overpass_width * abs(road.bend * road.overpass) / 2
        margin += road.overpass_width * abs(road.overpass_skew) / 2
        span = self._between(12, 28)
        piers = [
            stretch * self._beside(side, road.overpass, margin + number * span).y
            for side in (1, -1)
            for number in range(4)
        ]
        site = Site(road.overpass, 0, road.overpass_level, math.atan2(1, road.overpass_skew))
        structures.deck(self._build, site, road.overpass_width / stretch, piers, drop=12)

    def _far_city(self) -> None:
        """A cluster of towers, most often at an end of the road."""
        random = self._random
        bearing = random.choice([0, 0, math.pi, self._between(0, 2 * math.pi)]) + random.gauss(0, 0.25)
        distance, tallest = self._between(450, 1100), self._between(70, 260)
        for _ in range(random.randint(12, 45)):
            off_centre = random.gauss(0, 0.3)
            reach = distance * self._between(0.8, 1.25)
            x, y = reach * math.cos(bearing + off_centre), reach * math.sin(bearing + off_centre)
            height = 25 + tallest * random.random() * math.exp(-8 * off_centre**2)
            structures.tower(self._build, Site(x, y, self.site(x, 0).z, self._between(0, 0.5)), height)

    def _around(self, angle: float, reach: float) -> tuple[float, float]:
        """A place on a circle whose front half lies around the street's far end."""
        x = reach * math.cos(angle)
        return x + self._extra * (x > 0), reach * math.sin(angle)

    def _skyline(self) -> None:
        """Trees, blocks and hills all around, beyond the plots."""
        build, between = self._build, self._between
        towers = self._chance(0.3)
        nearest = between(70, 130) if self._built_up else between(100, 300)
        for _ in range(self._random.randint(40, 110)):
            angle = between(0, 2 * math.pi)
            reach = nearest * between(1, 2.2)
            site = self.site(*self._around(angle, reach), between(0, 3))
            if self._built_up and self._chance(0.55):
                height = between(20, 70) if towers and self._chance(0.3) else between(6, 20)
                self._block(site, between(15, 40), between(12, 20), height, roofed=False, shops=False)
            else:
                size = (between(25, 60), 18, between(18, 36))
                style = (0.9, 4, 1.0)
                build.put(site, s.CROWN, s.LEAVES, (0, 0, 4), size, build.leaf_color(), style)
        for _ in range(self._random.choice([0, 0, 3, 8])):
            angle = between(0, 2 * math.pi)
            reach = between(650, 1000)
            site = Site(*self._around(angle, reach), 0, angle)
            build.put(site, s.ELLIPSOID, s.TURF, (0, 0, -20), (500, between(600, 1400), between(90, 300)), (0, 0, 0))
