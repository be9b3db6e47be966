"""Vehicles, people, plants, buildings and street furniture, each built from a few solids."""

import colorsys
import math
from dataclasses import dataclass
from random import Random

from vggd_ns.synthetic import materials
from vggd_ns.synthetic import solids as s
from vggd_ns.synthetic.kernels import Vector

_UPRIGHT = math.pi / 2
_VEHICLES = {  # chance; length, width, height, belt; the cabin's ends as shares of half the length, and their rakes
    "saloon": (28, 4.6, 1.8, 1.45, 0.95, -0.75, 0.5, 1.5, 1.7),
    "small": (12, 3.7, 1.63, 1.45, 0.92, -0.97, 0.6, 0.45, 1.4),
    "hatchback": (24, 4.05, 1.75, 1.5, 0.95, -0.97, 0.56, 0.6, 1.6),
    "estate": (22, 4.6, 1.83, 1.62, 1.04, -0.98, 0.48, 0.45, 1.3),
    "pickup": (5, 5.4, 1.95, 1.85, 1.2, -0.3, 0.5, 0.15, 1.0),
    "van": (9, 5.2, 1.95, 2.2, 1.25, -0.99, 0.75, 0.05, 0.7),
    "lorry": (4, 7.5, 2.35, 2.7, 1.55, 0.45, 0.97, 0.0, 0.2),
    "bus": (2, 11.5, 2.5, 3.1, 1.4, -0.99, 0.99, 0.03, 0.08),
}


@dataclass(frozen=True)
class Site:
    """A place on the ground, and a heading in radians."""

    x: float
    y: float
    z: float
    yaw: float = 0.0
    pitch: float = 0.0

    def at(self, forward: float, left: float, up: float) -> Vector:
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return (
            self.x + cos * forward - sin * left,
            self.y + sin * forward + cos * left,
            self.z + up + self.pitch * forward,
        )

    def moved(self, forward: float, left: float) -> "Site":
        return Site(*self.at(forward, left, 0), self.yaw, self.pitch)


@dataclass(frozen=True)
class Vehicle:
    site: Site
    size: Vector
    """The length, width and height of its body."""
    solids: range
    """Their numbers, in the order in which solids were added."""


class Builder:
    """Adds random things to `solids`."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.between = random.uniform
        self.solids = s.Solids()
        self.vehicles: list[Vehicle] = []
        self._autumn = random.choice([0.03, 0.03, 0.15, 0.6])
        self._bare = random.choice([0.02, 0.02, 0.02, 0.1, 0.6])

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def color(self, hue: tuple[float, float], saturation: tuple[float, float], value: tuple[float, float]) -> Vector:
        red, green, blue = colorsys.hsv_to_rgb(self.between(*hue) % 1, self.between(*saturation), self.between(*value))
        return red**2.2, green**2.2, blue**2.2

    def grey(self, darkest: float, lightest: float) -> Vector:
        return self.color((0, 1), (0, 0.06), (darkest, lightest))

    def bright(self) -> Vector:
        hue = self.random.choice([0.0, 0.0, 0.13, 0.4, 0.6, 0.6])
        return self.color((hue - 0.03, hue + 0.03), (0.5, 0.9), (0.3, 0.8))

    def wall_color(self) -> Vector:
        if self.chance(0.28):
            return self.color((0.01, 0.07), (0.3, 0.55), (0.35, 0.65))
        return self.color((0.06, 0.16) if self.chance(0.75) else (0, 1), (0.02, 0.28), (0.4, 0.92))

    def put(
        self,
        site: Site,
        shape: int,
        material: int,
        offset: Vector,
        size: Vector,
        color: Vector,
        style: tuple[float, ...] = (),
        roll: float = 0.0,
    ) -> None:
        """`offset` is the solid's middle, from the site."""
        self.solids.add(shape, material, site.at(*offset), size, color, (site.yaw, site.pitch, roll), style)

    def rod(self, start: Vector, end: Vector, thickness: float, color: Vector) -> None:
        x, y, z = (b - a for a, b in zip(start, end))
        middle = (start[0] + x / 2, start[1] + y / 2, start[2] + z / 2)
        turn = (math.atan2(y, x), math.atan2(z, math.hypot(x, y)) - _UPRIGHT, 0)
        self.solids.add(s.CYLINDER, s.PLAIN, middle, (thickness, thickness, math.hypot(x, y, z)), color, turn)

    def choose_vehicle(self, large: bool = True) -> tuple[str, float]:
        """A kind and its length."""
        kinds = list(_VEHICLES)[: None if large else -2]
        kind = self.random.choices(kinds, [_VEHICLES[kind][0] for kind in kinds])[0]
        return kind, _VEHICLES[kind][1] * self.between(0.93, 1.05)

    def vehicle(self, site: Site, kind: str, length: float) -> None:
        width, height, belt, rear, front, rear_rake, front_rake = _VEHICLES[kind][2:]
        height = height * self.between(0.96, 1.06)
        half = length / 2
        first = len(self.solids)
        paint = self.random.choice([self.grey(0.08, 0.25), self.grey(0.1, 0.6), self.grey(0.6, 0.95), self.bright()])
        glazed_from = 0.1 * half if kind == "van" and self.chance(0.6) else -length
        style = (belt, rear * half, front * half, rear_rake * self.between(0.8, 1.2), front_rake, glazed_from)
        self.put(site, s.BODY, s.COACHWORK, (0, 0, height / 2), (length, width, height), paint, style)
        self.put(site, s.BOX, s.SHADE, (0, 0, 0), (length + 0.5, width + 0.6, 0.02), paint)
        hub = self.grey(0.3, 0.8)
        radius = materials.WHEEL_RADIUS
        for side in (-1, 1):
            for axle in (-materials.AXLE * half, materials.AXLE * half):
                place = (axle, side * (width / 2 - 0.11), radius)
                self.put(site, s.CYLINDER, s.WHEEL, place, (2 * radius, 2 * radius, 0.24), hub, roll=_UPRIGHT)
            mirror = (front * half - 0.45, side * (width / 2 + 0.05), belt + 0.08)
            self.put(site, s.ELLIPSOID, s.PLAIN, mirror, (0.12, 0.24, 0.15), paint)
        if kind == "lorry":
            material, color = (s.SIGN, self.bright()) if self.chance(0.3) else (s.PLAIN, self.grey(0.6, 0.95))
            self.put(site, s.BOX, material, (-0.28 * half, 0, 2.25), (0.73 * length, 2.5, 2.5), color)
        self.vehicles.append(Vehicle(site, (length, width, height), range(first, len(self.solids))))

    def person(self, site: Site, cycling: bool = False) -> None:
        tall, stride = self.between(0.9, 1.08), self.between(0, 0.35)
        shirt = self.bright() if self.chance(0.4) else self.grey(0.1, 0.9)
        trousers = self.grey(0.1, 0.4)
        skin = self.color((0.04, 0.08), (0.3, 0.5), (0.35, 0.85))
        self.put(site, s.ELLIPSOID, s.PLAIN, (0, 0, 1.17 * tall), (0.3, 0.44, 0.8), shirt)
        self.put(site, s.ELLIPSOID, s.PLAIN, (0.02, 0, 1.63 * tall), (0.2, 0.17, 0.25), skin)
        self.put(site, s.ELLIPSOID, s.PLAIN, (-0.01, 0, 1.68 * tall), (0.21, 0.19, 0.19), self.grey(0.1, 0.3))
        for side in (-1, 1):
            self.rod(site.at(side * stride, side * 0.1, 0.25 * cycling), site.at(0, side * 0.09, tall), 0.15, trousers)
            hand = site.at(0.5 if cycling else -side * stride, side * 0.27, 0.85 * tall)
            self.rod(hand, site.at(0, side * 0.2, 1.43 * tall), 0.1, shirt)
            if cycling:
                self.put(site, s.CYLINDER, s.WHEEL, (side * 0.55, 0, 0.34), (0.68, 0.68, 0.05), trousers, roll=_UPRIGHT)

    def leaf_color(self) -> Vector:
        return self.color((0.06, 0.15) if self.chance(self._autumn) else (0.19, 0.33), (0.35, 0.7), (0.24, 0.5))

    def tree(self, site: Site, height: float, simple: bool = False) -> None:
        """A `simple` one is a single crown, for the distance."""
        between = self.between
        leaves = self.leaf_color()
        bark = self.color((0.05, 0.12), (0.1, 0.4), (0.18, 0.45))
        width = height * between(0.5, 0.85)
        fork = max(height * between(0.18, 0.35), 1.8)
        leaf, clump = between(0.1, 0.2) + height / 150, between(0.5, 0.9) + height / 25
        if simple:
            size = (1.3 * width, 1.3 * width, 1.15 * height)
            style = (2 * leaf, 1.5 * clump, 0.9)
            self.put(site, s.CROWN, s.LEAVES, (0, 0, 0.5 * height), size, leaves, style)
            return
        top = site.at(between(-0.3, 0.3), between(-0.3, 0.3), 0.55 * height)
        self.rod(site.at(0, 0, -0.5), top, height * between(0.02, 0.05), bark)
        if self.chance(0.12):
            size = (width, width, 1.1 * height)
            self.put(site, s.CROWN, s.LEAVES, (0, 0, 0.58 * height), size, leaves, (leaf, 0.6 * clump, 1.0, 3.0))
            return
        bare = self.chance(self._bare)
        style = (leaf / 2, clump / 2, 0.1) if bare else (leaf, clump, between(0.35, 0.9))
        for _ in range(self.random.randint(2, 4)):
            offset = (width * between(-0.25, 0.25), width * between(-0.25, 0.25), (height + fork) * between(0.42, 0.6))
            size = (width * between(0.7, 1), width * between(0.7, 1), (height - fork) * between(0.75, 1.1))
            self.put(site, s.CROWN, s.LEAVES, offset, size, bark if bare else leaves, style)
            self.rod(site.at(0, 0, fork), site.at(1.5 * offset[0], 1.5 * offset[1], 0.8 * height), height / 60, bark)

    def bush(self, site: Site, length: float, width: float, height: float) -> None:
        style = (self.between(0.06, 0.13), self.between(0.3, 0.8), self.between(0.7, 1.3))
        size = (1.2 * length, 1.2 * width, 1.7 * height)
        self.put(site, s.CROWN, s.LEAVES, (0, 0, 0.3 * height), size, self.leaf_color(), style)

    def building(self, site: Site, length: float, depth: float, height: float, roofed: bool, shops: bool) -> None:
        """The site is the middle of its front, and it lies to the left."""
        between = self.between
        color = self.wall_color()
        storey = self.between(2.8, 3.7)
        windows = (
            (between(0.8, 0.97), between(0.4, 0.8)) if self.chance(0.15) else (between(0.3, 0.6), between(0.35, 0.6))
        )
        style = (self.random.randrange(4), between(2, 4) if self.chance(0.85) else 9, storey, *windows, shops)
        material = s.MASONRY if self.chance(0.08) else s.FACADE
        level = Site(site.x, site.y, site.z, site.yaw)
        self.put(level, s.BOX, material, (0, depth / 2, height / 2), (length, depth, height), color, style)
        self.put(level, s.BOX, s.PLAIN, (0, depth / 2, -2), (length, depth, 4), self.grey(0.3, 0.5))
        if roofed:
            rise = depth * between(0.2, 0.5)
            tiles = self.color((0.01, 0.07), (0.05, 0.6), (0.22, 0.55))
            place = (0, depth / 2, height + rise / 2)
            size = (length + 0.6, depth + 1, rise)
            if self.chance(0.35):
                middle = level.moved(0, depth / 2)
                level = Site(middle.x, middle.y, middle.z, middle.yaw + _UPRIGHT)
                place = (0, 0, place[2])
                size = (depth + 0.6, length + 1, rise)
            self.put(level, s.GABLE, s.MASONRY, place, size, tiles, (materials.BOARDS,))
        else:
            self.put(level, s.BOX, s.PLAIN, (0, depth / 2, height), (length + 0.5, depth + 0.5, 0.3), self.wall_color())
        if shops and self.chance(0.4):
            self.put(site, s.GABLE, s.PLAIN, (0, 0, 3), (length * between(0.3, 0.9), 3, 0.7), self.bright())
        if self.chance(0.3):
            x = between(-0.3, 0.3) * length
            breadth = between(2, 4)
            trim = self.wall_color()
            for floor in range(1, min(int(height / storey), 5)):
                self.put(site, s.BOX, s.PLAIN, (x, -0.5, floor * storey + 0.4), (breadth, 1.1, 1), trim)
        elif self.chance(0.3):
            place = (between(-0.3, 0.3) * length, 0, 0.45 * height)
            size = (between(3, 5), between(1, 3), 0.9 * height)
            self.put(site, s.BOX, material, place, size, color, style)

    def post(self, site: Site, reach: float) -> None:
        """A lamp, a traffic light, a sign or a bollard. An arm goes `reach` to the left."""
        between = self.between
        metal = self.grey(0.15, 0.7)
        kind = self.random.random()
        if kind < 0.45:
            height = between(4.5, 9)
            tip = (0, reach * between(0.2, 1), height + between(0, 0.6))
            self.rod(site.at(0, 0, -0.3), site.at(0, 0, height), between(0.12, 0.26), metal)
            self.rod(site.at(0, 0, height), site.at(*tip), 0.09, metal)
            if kind < 0.33:
                self.put(site, s.ELLIPSOID, s.LAMP, tip, (0.35, 0.8, 0.22), (0.5, 0.5, 0.45))
                return
            for left, up in ((tip[1], tip[2] - 0.4), (0, 2.9)):
                self.put(site, s.BOX, s.PLAIN, (0, left, up), (0.32, 0.35, 1), self.grey(0.08, 0.2))
                self.put(site, s.ELLIPSOID, s.LAMP, (0, left, up + 0.3), (0.4, 0.22, 0.22), self.bright())
        elif kind < 0.82:
            height, side = between(2, 3.2), between(0.5, 0.95)
            self.rod(site.at(0, 0, -0.3), site.at(0, 0, height), 0.07, metal)
            shape = self.random.choice([s.BOX, s.ELLIPSOID])
            size = (0.09, side, side * between(0.8, 1.3))
            self.put(site, shape, s.SIGN, (0, 0, height), size, self.bright() if self.chance(0.7) else metal)
        else:
            for number in range(self.random.randint(1, 5)):
                self.rod(site.at(1.5 * number, 0, -0.2), site.at(1.5 * number, 0, 0.95), 0.13, metal)

    def hoarding(self, site: Site) -> None:
        width, height, up = self.between(2, 7), self.between(1.5, 3.5), self.between(1, 5)
        self.put(site, s.BOX, s.SIGN, (0, 0, up + height / 2), (0.25, width, height), self.bright())
        for side in (-0.35, 0.35):
            self.rod(site.at(0, side * width, -0.5), site.at(0, side * width, up), 0.2, self.grey(0.2, 0.6))

    def clutter(self, site: Site) -> None:
        """A bin, a cabinet, a rock or a crate."""
        size = (self.between(0.4, 2), self.between(0.4, 1.2), self.between(0.5, 1.8))
        shape = self.random.choice([s.BOX, s.BOX, s.CYLINDER, s.ELLIPSOID])
        color = self.bright() if self.chance(0.3) else self.grey(0.15, 0.8)
        self.put(site, shape, s.SIGN if self.chance(0.15) else s.PLAIN, (0, 0, 0.45 * size[2]), size, color)
