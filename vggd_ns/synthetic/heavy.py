"""Lorries and buses."""

import math

from vggd_ns.synthetic import solids as s
from vggd_ns.synthetic.cladding import RIBBED, SHEETED, SMOOTH, TYRE_RADIUS
from vggd_ns.synthetic.kernels import Vector
from vggd_ns.synthetic.things import Builder, Site

KINDS = {  # chance; least and most length
    "box lorry": (30, 6.5, 10.0),
    "articulated lorry": (25, 14.0, 17.0),
    "tanker": (6, 9.0, 15.0),
    "tipper": (9, 7.0, 9.5),
    "city bus": (24, 9.0, 13.0),
    "double-decker": (6, 10.0, 12.0),
}
_WIDTH = 2.5
_CHASSIS = (0.02, 0.02, 0.022)
_BED = 1.15
"""The height of a lorry's load above the road."""


def choose(build: Builder) -> tuple[str, float]:
    """A kind and its length."""
    kind = build.random.choices(list(KINDS), [chance for chance, _, _ in KINDS.values()])[0]
    return kind, build.between(*KINDS[kind][1:])


def add(build: Builder, site: Site, kind: str, length: float) -> None:
    """The site is under its middle."""
    paint = build.bright() if build.chance(0.5) else build.grey(0.7, 0.95)
    build.put(site, s.BOX, s.SHADE, (0, 0, 0), (length + 0.5, _WIDTH + 0.6, 0.02), paint)
    if kind in ("city bus", "double-decker"):
        _bus(build, site, length, 4.3 if kind == "double-decker" else build.between(2.9, 3.6), paint)
    else:
        _lorry(build, site, kind, length, paint)


def _wheels(build: Builder, site: Site, axles: list[float]) -> None:
    hub = build.grey(0.25, 0.8)
    size = (2 * TYRE_RADIUS, 2 * TYRE_RADIUS, 0.5)
    for axle in axles:
        for side in (-1, 1):
            place = (axle, side * (_WIDTH / 2 - 0.24), TYRE_RADIUS)
            build.put(site, s.CYLINDER, s.WHEEL, place, size, hub, roll=math.pi / 2)


def _mirrors(build: Builder, site: Site, forward: float) -> None:
    for side in (-1, 1):
        build.put(site, s.BOX, s.PLAIN, (forward, side * (_WIDTH / 2 + 0.12), 2.25), (0.12, 0.2, 0.45), _CHASSIS)


def _bus(build: Builder, site: Site, length: float, height: float, paint: Vector) -> None:
    front, rear = length / 2 - 2.4, 3 - length / 2
    sill = 1.25 if height > 4 else height - 1.65
    style = (sill, sill + 1.15, 0.7 - length / 2, front, rear, build.between(0, 100))
    build.put(site, s.ROUNDED, s.CAB, (0, 0, 0.15 + height / 2), (length, _WIDTH, height - 0.3), paint, style)
    build.put(site, s.ROUNDED, s.PLAIN, (build.between(-3, 2), 0, height), (2.6, 1.7, 0.5), build.grey(0.6, 0.9))
    _wheels(build, site, [front, rear])
    _mirrors(build, site, length / 2)


def _lorry(build: Builder, site: Site, kind: str, length: float, paint: Vector) -> None:
    half = length / 2
    long = length > 11
    bonnet = 1.4 if build.chance(0.35) else 0.0
    cab_length, cab_height = (2.3, build.between(3.1, 3.8)) if long else (1.9, build.between(2.6, 3.0))
    cab = half - bonnet - cab_length / 2
    axle = half - (0.9 if bonnet else 1.2)
    parts = [(cab, (cab_length, _WIDTH - 0.08, cab_height - 0.3), 0.5 * cab_height + 0.25)]
    if bonnet:
        parts.append((half - bonnet, (2 * bonnet, _WIDTH - 0.35, 1.45), 9))  # Its windows would begin above it.
    for middle, size, sill in parts:
        style = (sill, sill + 0.8, -0.2, axle - middle, -99, build.between(0, 100))
        build.put(site, s.ROUNDED, s.CAB, (middle, 0, 0.3 + size[2] / 2), size, paint, style)
    _mirrors(build, site, cab + 0.7)

    front = cab - cab_length / 2 - (0.6 if long else 0.15)
    rear_axles = [2 - half + 1.2 * number for number in range(build.random.randint(1, 2) + long)]
    _wheels(build, site, [axle, *rear_axles, *([front - 1.3] if long else [])])
    build.put(site, s.BOX, s.PLAIN, (-0.5, 0, 0.85), (length - 1.4, 1.3, 0.6), _CHASSIS)
    build.put(site, s.ROUNDED, s.PLAIN, (front - 0.3, 0, 0.7), (1, _WIDTH - 0.1, 0.6), build.grey(0.15, 0.7))
    build.put(site, s.BOX, s.PLAIN, (0.1 - half, 0, 0.55), (0.1, _WIDTH - 0.1, 0.14), build.grey(0.2, 0.8))
    for side in (-1, 1):
        build.put(site, s.BOX, s.LAMP, (0.1 - half, side * 0.95, 0.95), (0.1, 0.4, 0.15), (0.4, 0.01, 0.01))
    _load(build, site.moved((front - half) / 2, 0), kind, front + half)


def _load(build: Builder, site: Site, kind: str, length: float) -> None:
    color = build.bright() if build.chance(0.35) else build.grey(0.6, 0.97)
    if kind == "tanker":
        middle = _BED + 1.1
        build.rod(site.at(0.4 - length / 2, 0, middle), site.at(length / 2 - 0.4, 0, middle), 2.3, color)
        for end in (-1, 1):
            build.put(site, s.ELLIPSOID, s.PLAIN, (end * (length / 2 - 0.4), 0, middle), (0.8, 2.3, 2.3), color)
        return
    height = build.between(0.7, 1.7) if kind == "tipper" else build.between(2.7 if length > 9 else 2.1, 2.9)
    skin = RIBBED if kind == "tipper" else build.random.choice([SMOOTH, SMOOTH, RIBBED, SHEETED])
    style = (skin, build.between(0, 100))
    build.put(site, s.BOX, s.CARGO, (0, 0, _BED + height / 2), (length, _WIDTH, height), color, style)
