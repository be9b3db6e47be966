"""The colour and gloss of every surface, before light falls on it. Colours are linear."""

import math

import numpy as np

from vggd_ns.synthetic.cladding import BLACK, Surface, cab, cargo, curtain_wall, lettering
from vggd_ns.synthetic.kernels import (
    Record,
    Vector,
    cell,
    fraction,
    grain,
    inner,
    mix,
    noise,
    ramp,
    solid_noise,
    stripe,
    times,
)
from vggd_ns.synthetic.shapes import BELT, CLUMP, GLAZED_FROM, LEAF, Solid, cabin_planes
from vggd_ns.synthetic.solids import (
    CAB,
    CARGO,
    COACHWORK,
    FACADE,
    GLASS,
    LAMP,
    LEAVES,
    MASONRY,
    SHADE,
    SIGN,
    TURF,
    WHEEL,
)

Road = Record
"""A record with the fields of `plan.Road`."""

PLASTER, BRICK, BOARDS, PANELS = range(4)
BOND, BAY, STOREY, WINDOW_WIDTH, WINDOW_HEIGHT, SHOPS = range(6)
"""The style of masonry and facades. A window's sides are shares of its bay and storey."""
AXLE = 0.6
"""Where a vehicle's wheels are, as a share of the way from its middle to its ends."""
WHEEL_RADIUS = 0.34


@inner
def _turf(road: Road, x: float, y: float, footprint: float) -> Vector:
    grass, soil = (road.grass[0], road.grass[1], road.grass[2]), (road.soil[0], road.soil[1], road.soil[2])
    color = mix(grass, soil, road.bareness + 1.5 * grain(x + 99, y, 9.0, footprint))
    return times(color, math.exp(1.1 * grain(x, y, 0.9, 0.4 * footprint)))


@inner
def _paint(road: Road, x: float, across: float, from_crossing: float, footprint: float) -> float:
    """How much of a pixel the road's markings cover."""
    if from_crossing < 0:
        return 0.0
    if road.zebra and from_crossing < 5:
        bars = stripe(fraction(across) - 0.5, 0.5, footprint) if from_crossing < 3 else 0.0
        return bars + stripe(from_crossing - 4.5, 0.4, 4 * footprint)
    place = (across - road.right) / road.lane
    if 0 < place < road.lanes and cell(x / 5, place, 7.0) > 0.93 and abs(fraction(place) - 0.5) < 0.2:  # an arrow
        width = 0.15 if fraction(x / 5) < 0.7 else 2.5 * (1 - fraction(x / 5))
        return stripe((fraction(place) - 0.5) * road.lane, width, footprint)
    line = np.floor(place + 0.5)
    if line < 0 or line > road.lanes:
        return 0.0
    offset = across - road.right - line * road.lane
    if line == 0 or line == road.lanes:
        return road.edge_lines * stripe(offset, 0.15, footprint)
    if line == road.double_line:
        return stripe(abs(offset) - 0.13, 0.11, footprint)
    return stripe(offset, 0.13, footprint) if fraction(x / road.dash) < 0.4 else 0.0


@inner
def ground(road: Road, x: float, y: float, footprint: float) -> Surface:
    bend = min(max(x, -road.bend_reach), road.bend_reach)
    across = (y - road.bend * bend * (x - bend / 2)) / math.sqrt(1 + (road.bend * bend) ** 2)
    outside = max(road.right_kerb - across, across - road.left_kerb)
    from_crossing = abs(x - road.crossing) - road.crossing_width / 2
    beyond = min(outside, from_crossing)
    x += road.pattern
    if beyond > road.pavement + 0.15 * noise(x, y, 3.0) and cell(x / 23, across / 60, 5.0) > road.paved:
        return _turf(road, x, y, footprint), 0.0, 0.0
    wear = road.wear * grain(x / 3, across, 2.5, 0.5 * footprint) + 0.12 * grain(x, y, 0.25, footprint)
    if 0 < beyond < road.pavement:
        joints = stripe(fraction(x / road.slab) - 0.5, 0.04, 2 * footprint / road.slab)
        joints += stripe(fraction(across / road.slab) - 0.5, 0.04, footprint / road.slab)
        tone = (1 + 0.12 * cell(x / road.slab + 0.5, across / road.slab + 0.5, 1.0)) * (1 - 0.3 * joints)
        tone *= 1 + 0.5 * stripe(beyond - 0.2, 0.18, footprint) - 0.65 * stripe(beyond - 0.05, 0.12, footprint)
        return times((road.paving[0], road.paving[1], road.paving[2]), tone * math.exp(wear)), road.wet / 2, 0.0

    tracks = math.cos(4 * math.pi * (across - road.right) / road.lane)
    patch = cell(x / 7 + 3 * cell(across / 1.7, 0.0, 2.0), across / 1.7, 4.0)
    tone = math.exp(wear + road.wear * (0.15 * tracks + (patch * 0.7 if abs(patch) > 0.85 else 0.0)))
    if footprint < 0.2:
        crack = noise(x / 4, across / 2, 8.0) + 0.15 * noise(2 * x, 2 * across, 9.0)
        tone *= 1 - road.wear * stripe(crack, 0.015, footprint) * ramp(3 * noise(x / 9, across / 5, 6.0))
    if cell(x, across, 11.0) > 0.99 and (fraction(x) - 0.5) ** 2 + (fraction(across) - 0.5) ** 2 < 0.12:
        tone *= 0.55  # a manhole
    color = times((road.asphalt[0], road.asphalt[1], road.asphalt[2]), tone)
    if outside < 0:
        yellow = road.yellow and abs(across - road.right - road.double_line * road.lane) < 0.5
        cover = road.paint * _paint(road, x, across, from_crossing, footprint) * (1 + wear)
        color = mix(color, (0.65, 0.42, 0.05) if yellow else (0.7, 0.7, 0.67), cover)
    if road.soaked:  # Water darkens asphalt, and gathers in dips and by the kerbs.
        dip = grain(x / 2.5, across, 3.0, 0.5 * footprint) + 0.06 * tracks + 0.3 * ramp(1 + outside)
        puddle = ramp(8 * (dip + 0.6 * road.wet - 0.75))
        return times(color, 0.65 - 0.3 * road.wet), max(puddle, road.wet * ramp(0.6 + 0.5 * dip - 0.5 * wear)), 0.0
    return color, road.wet * ramp(0.7 - 2 * wear), 0.0


@inner
def _masonry(bond: float, color: Vector, u: float, v: float, footprint: float) -> Vector:
    tone = math.exp(0.22 * grain(u, v / 2, 2.0, footprint))
    if bond == BRICK:
        course = v / 0.14
        tone *= 1 + 0.3 * cell(u / 0.35 + 0.5 * np.floor(course), course, 0.0) * ramp(0.25 / footprint)
        tone *= 1 + 0.6 * stripe(fraction(course) - 0.5, 0.15, footprint / 0.14) * ramp(0.14 / footprint - 1)
    elif bond == BOARDS:
        tone *= 1 - 0.5 * (fraction(v / 0.22) - 0.5) * ramp(0.22 / footprint - 1)
    elif bond == PANELS:
        joints = stripe(fraction(u / 1.8) - 0.5, 0.03, footprint / 1.8) + stripe(
            fraction(v / 1.2) - 0.5, 0.03, footprint
        )
        tone *= (1 + 0.12 * cell(u / 1.8 + 0.5, v / 1.2 + 0.5, 0.0)) * (1 - 0.3 * joints)
    return times(color, tone)


@inner
def _facade(solid: Solid, color: Vector, u: float, up: float, breadth: float, footprint: float) -> Surface:
    """`u` runs from 0 to `breadth` along the wall."""
    style = solid.style
    layer = 7 * solid.centre[0] + breadth
    wall = _masonry(style[BOND], color, u, up, footprint)
    below_eaves = 2 * solid.half[2] - up
    if up < 0.5 or below_eaves < 0.5:
        return times(wall, 0.6), 0.0, 0.0
    bay = breadth / max(np.floor(breadth / style[BAY]), 1.0)
    column = u / bay
    row = up / style[STOREY]
    chance = cell(column, row, layer)
    half_width = style[WINDOW_WIDTH] * bay / 2
    half_height = style[WINDOW_HEIGHT] * style[STOREY] / 2
    middle = 0.55
    if row < 1 and style[SHOPS]:
        if row > 0.8 and chance > -0.4:
            board = (0.3 + 0.29 * cell(column / 2, 1.0, layer), 0.2 + 0.19 * cell(column / 2, 2.0, layer), 0.15)
            return lettering(board, u, up, 0.2 * style[STOREY], layer), 0.1, 0.5
        half_width = 0.44 * bay
        half_height = 0.32 * style[STOREY]
        middle = 0.44
    elif row < 1 and chance > 0.6:  # a door
        half_height = 0.36 * style[STOREY]
        middle = 0.38
    elif chance < -0.88:
        return wall, 0.0, 0.0
    x, y = (fraction(column) - 0.5) * bay, (fraction(row) - middle) * style[STOREY]
    margin = min(half_width - abs(x), half_height - abs(y))
    if margin < -0.1:
        band = stripe((fraction(row + 0.5) - 0.5) * style[STOREY], 0.15, footprint) * cell(0.0, 0.0, layer)
        return times(wall, 1 + 0.6 * band), 0.0, 0.0
    frame = mix((0.04, 0.035, 0.03), (0.7, 0.7, 0.66), 0.7 + 1.5 * cell(1.0, 0.0, layer))
    if margin < 0 or abs(x) < 0.035 or abs(y - 0.4 * half_height) < 0.025:
        return frame, 0.0, 0.0
    reveal = 0.3 + 0.7 * ramp((half_height - y) / 0.3)
    if y > half_height * (1.6 - 2.6 * abs(cell(column, row, layer + 1))):  # a blind
        return times((0.33, 0.32, 0.29), reveal), 0.3, 0.0
    room = 0.03 * reveal * math.exp(1.5 * noise(2 * u, 2 * up, layer))
    return (room, 0.95 * room, 0.85 * room), 0.9 * reveal, 25.0 if chance > 0.3 else 0.0


@inner
def _coachwork(solid: Solid, color: Vector, point: Vector, normal: Vector) -> Surface:
    x, y, up = point[0], abs(point[1]), point[2] + solid.half[2]
    belt = solid.style[BELT]
    length = solid.half[0]
    width = solid.half[1]
    if up > belt + 0.04:
        ends, side, roof = cabin_planes(solid, point)
        pillar = abs(ends - side) < 0.07 or (side > ends and fraction(x / 1.15 + 0.25) < 0.08)
        if roof < -0.09 and not pillar and x > solid.style[GLAZED_FROM]:
            return times(BLACK, 1.5 + noise(3 * x + 3 * y, 4 * up, 0.0)), 1.0, 0.0
        return color, 0.9, 0.0
    if up < 0.3 or (abs(x) - AXLE * length) ** 2 + (up - WHEEL_RADIUS) ** 2 < (WHEEL_RADIUS + 0.07) ** 2:
        return BLACK, 0.0, 0.0
    lamps = belt - (0.3 if x > 0 else 0.16)
    if abs(x) > length - 0.45 and y > 0.55 * width and abs(up - lamps) < 0.08:
        return (0.6, 0.6, 0.58) if x > 0 else (0.4, 0.01, 0.01), 0.6, 10.0
    if abs(normal[0]) > 0.7:
        if y < 0.25 and abs(up - (0.42 if x > 0 else lamps - 0.14)) < 0.06:
            return lettering((0.7, 0.7, 0.65), point[1], 0.05, 0.14, 0.0), 0.0, 0.0
        if up < 0.42 or (x > 0 and y < 0.48 * width and abs(up - lamps + 0.03) < 0.09):
            return times(BLACK, 2.0), 0.1, 0.0
        return times(color, 0.5 if abs(up - 0.56) < 0.015 else 1.0), 0.9, 0.0
    seam = abs(x) < 0.5 * length and fraction(x / 1.15 + 0.22) < 0.02
    handle = abs(x) < 0.5 * length and abs(up - belt + 0.14) < 0.02 and abs(fraction(x / 1.15) - 0.95) < 0.07
    return times(color, 0.3 if seam or handle else 0.6 + 0.4 * ramp(3 * (up - 0.3))), 0.9, 0.0


@inner
def surface(solid: Solid, road: Road, world: Vector, point: Vector, normal: Vector, footprint: float) -> Surface:
    """`point` and `normal` are in the solid's own axes."""
    material = solid.material
    half = solid.half
    x, y, z = point
    color = (solid.color[0], solid.color[1], solid.color[2])
    axis = 1 if abs(normal[0]) > 0.7 else 0
    u, v = point[axis] + half[axis], y if normal[2] > 0.9 else z + half[2]
    if material == LEAVES:
        leaf = solid_noise(world, 1 / solid.style[LEAF])
        depth = (x / half[0]) ** 2 + (y / half[1]) ** 2 + (z / half[2]) ** 2
        color = mix(color, (1.7 * color[1], 1.3 * color[1], color[2]), solid_noise(world, 0.6 / solid.style[CLUMP]))
        return times(color, math.exp(1.1 * leaf) * (0.25 + depth)), 0.0, 0.0
    if material == FACADE and abs(normal[2]) < 0.5:
        return _facade(solid, color, u, v, 2 * half[axis], footprint)
    if material == MASONRY:
        return _masonry(solid.style[BOND], color, u, v, footprint), 0.0, 0.0
    if material == COACHWORK:
        return _coachwork(solid, color, point, normal)
    if material == GLASS and abs(normal[2]) < 0.5:
        return curtain_wall(solid, color, u, v, footprint)
    if material == CAB:
        return cab(solid, color, point, normal, footprint)
    if material == CARGO:
        return cargo(solid, color, point, normal, footprint)
    if material == WHEEL:
        radius = math.hypot(x, y) / half[0]
        spoke = radius < 0.2 or radius > 0.58 or math.sin(5 * math.atan2(y, x)) > -0.3
        return color if radius < 0.66 and spoke else BLACK, 0.0, 0.0
    if material == SIGN:
        if min(half[axis] - abs(point[axis]), half[2] - abs(z)) < 0.12 * min(half[axis], half[2]):
            return (0.7, 0.7, 0.7), 0.1, 0.0
        return lettering(color, u, v, 0.7 * half[2], solid.centre[0]), 0.1, 0.3
    if material == TURF:
        return _turf(road, world[0], world[1] + world[2], footprint), 0.0, 0.0
    if material == SHADE:
        cover = ramp(min(half[0] - abs(x), half[1] - abs(y)) / 0.55)
        color, gloss, _ = ground(road, world[0], world[1], footprint)
        return times(color, 1 - 0.93 * cover), road.soaked * gloss * (1 - cover), 0.0
    if material == LAMP:
        return color, 0.3, 30.0
    return times(color, math.exp(0.35 * grain(u + solid.centre[0], v, 0.8, footprint))), 0.08, 0.0
