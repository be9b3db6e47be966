"""Glass buildings, overpasses, sign gantries and far towers."""

import math

from vggd_ns.synthetic import materials
from vggd_ns.synthetic import solids as s
from vggd_ns.synthetic.kernels import Vector
from vggd_ns.synthetic.things import Builder, Site

DECK_LENGTH = 240.0


def _glazing(build: Builder, frame: float) -> tuple[Vector, tuple[float, ...]]:
    """A tint and a style. `frame` is the chance of broad piers and floor bands, and not of glass alone."""
    between = build.between
    tint = build.color((0.42, 0.62) if build.chance(0.85) else (0.07, 0.12), (0.0, 0.3), (0.85, 1))
    pane = between(1.2, 3.5)
    mullion = pane * between(0.15, 0.45) if build.chance(0.6 * frame) else between(0.04, 0.15)
    spandrel = between(0.7, 2) if build.chance(frame) else between(0.05, 0.3)
    tone = between(0.25, 0.7) if build.chance(0.3 + frame / 2) else between(0.02, 0.1)
    return tint, (pane, between(3, 4.2), mullion, spandrel, tone, between(0.12, 0.75))


def glass_building(build: Builder, site: Site, length: float, depth: float, height: float) -> None:
    """The site is the middle of its front, and it lies to the left."""
    between = build.between
    tint, style = _glazing(build, frame=0.3)
    level = Site(site.x, site.y, site.z, site.yaw)
    trim = build.grey(0.25, 0.85)
    build.put(level, s.BOX, s.GLASS, (0, depth / 2, height / 2), (length, depth, height), tint, style)
    build.put(level, s.BOX, s.PLAIN, (0, depth / 2, -1.8), (length + 0.1, depth + 0.1, 4), trim)
    if build.chance(0.6):
        build.put(level, s.BOX, s.PLAIN, (0, depth / 2, height), (length + 0.2, depth + 0.2, between(0.2, 1)), trim)
    if build.chance(0.4):  # a canopy
        build.put(level, s.BOX, s.PLAIN, (0, -0.7, style[1]), (length * between(0.3, 1), 1.6, 0.3), trim)
    if build.chance(0.3):  # columns
        count = max(round(length / between(4, 8)), 1)
        for number in range(count + 1):
            place = (length * (number / count - 0.5), 0, height / 2)
            build.put(level, s.BOX, s.PLAIN, place, (0.6, 0.7, height), trim)


def tower(build: Builder, site: Site, height: float) -> None:
    """For the distance: up to three tiers, and perhaps a mast."""
    between = build.between
    tint, style = _glazing(build, frame=0.75)
    length, depth = between(22, 55), between(20, 45)
    tiers = build.random.choice([1, 1, 2, 3])
    for tier in range(tiers):
        top, shrink = height * (1 - 0.15 * (tiers - 1 - tier)), 0.72**tier
        build.put(site, s.BOX, s.GLASS, (0, 0, top / 2 - 10), (shrink * length, shrink * depth, top + 20), tint, style)
    if build.chance(0.2):
        build.rod(site.at(0, 0, height), site.at(0, 0, 1.2 * height), 1.5, build.grey(0.4, 0.8))


def deck(build: Builder, site: Site, breadth: float, piers: list[float], drop: float) -> None:
    """A road in the air. The site is the middle of its underside and faces along it.

    `piers` are places along it, and reach `drop` metres down.
    """
    between = build.between
    concrete = build.color((0.07, 0.14), (0.02, 0.15), (0.45, 0.8))
    girder = build.color((0.3, 0.62), (0.2, 0.5), (0.3, 0.6)) if build.chance(0.3) else concrete
    thickness = between(0.6, 1.6)
    panels = (materials.PANELS,)
    build.put(site, s.BOX, s.MASONRY, (0, 0, thickness + 0.15), (DECK_LENGTH, breadth, 0.3), concrete, panels)
    count = max(round(breadth / 2.5), 2)
    for number in range(count):
        left = (breadth - 1.4) * (number / (count - 1) - 0.5)
        build.put(site, s.BOX, s.PLAIN, (0, left, thickness / 2), (DECK_LENGTH, 0.5, thickness), girder)
    railed, fence = build.chance(0.5), between(1, 2.2)
    for side in (-1, 1):
        left = side * (breadth / 2 - 0.15)
        if railed:
            place, size = (0, left, thickness + 0.3 + fence / 2), (DECK_LENGTH, 0.04, fence)
            build.put(site, s.RAILING, s.PLAIN, place, size, girder, (0.3, 0.2, fence / 2 - 0.04))
        else:
            build.put(site, s.BOX, s.MASONRY, (0, left, thickness + 0.75), (DECK_LENGTH, 0.3, 0.9), concrete, panels)
        if build.chance(0.3):
            place, size = (between(-5, 5), side * (breadth / 2 + 0.1), 1.5), (between(2.5, 6), 0.1, between(1.5, 2.5))
            build.put(site, s.BOX, s.SIGN, place, size, build.bright())
    walls, girth = build.chance(0.35), between(0.7, 1.4)
    columns = max(round(breadth / 5), 1)
    for forward in piers:
        if walls:
            build.put(site, s.BOX, s.MASONRY, (forward, 0, -drop / 2), (girth, breadth - 1, drop), concrete, panels)
            continue
        build.put(site, s.BOX, s.PLAIN, (forward, 0, -0.4), (girth + 0.2, breadth - 0.6, 0.8), concrete)
        for number in range(columns):
            left = breadth * ((number + 0.5) / columns - 0.5)
            build.rod(site.at(forward, left, -drop), site.at(forward, left, 0), girth, concrete)
    top = Site(site.x, site.y, site.z + thickness + 0.3, site.yaw)
    for _ in range(build.random.randint(0, 4) if breadth > 6 else 0):
        place = top.moved(between(-40, 40), build.random.choice([-1, 1]) * (breadth / 2 - 2))
        build.vehicle(place, *build.choose_vehicle())


def gantry(build: Builder, left: Site, right: Site) -> None:
    """A truss with signs, between two posts."""
    metal, color = build.grey(0.35, 0.75), build.color((0.38, 0.62), (0.7, 0.95), (0.35, 0.6))
    height = build.between(5.8, 7)
    span = math.hypot(left.x - right.x, left.y - right.y)
    middle = Site(
        (left.x + right.x) / 2, (left.y + right.y) / 2, left.z, math.atan2(left.y - right.y, left.x - right.x)
    )
    for post in (left, right):
        build.rod(post.at(0, 0, -0.5), post.at(0, 0, height + 1.2), 0.4, metal)
    build.put(middle, s.RAILING, s.PLAIN, (0, 0, height + 0.6), (span, 0.05, 1.1), metal, (0.8, 0.12, 1.03))
    count = max(int(span / 5), 1)
    for number in range(count):
        place = (span * ((number + 0.5) / count - 0.5), 0, height + 0.7)
        build.put(middle, s.BOX, s.SIGN, place, (build.between(2.5, 4.2), 0.2, build.between(1.6, 3)), color)
