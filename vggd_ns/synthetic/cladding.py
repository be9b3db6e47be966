"""Painted metal and glass in large panels: glass fronts, buses, and lorries with their loads. Colours are linear."""

import math

from vggd_ns.synthetic.kernels import Vector, cell, fraction, grain, inner, mix, noise, ramp, stripe, times
from vggd_ns.synthetic.shapes import Solid

Surface = tuple[Vector, float, float]
"""Colour, gloss from 0 to 1, and how brightly it glows after dark."""

PANE_WIDTH, PANE_HEIGHT, MULLION, SPANDREL, FRAME_TONE, REFLECTANCE = range(6)
"""A glass front's style: four sizes in metres, the grey of its frame, and the share of light mirrored head-on."""
SILL, LINTEL, WINDOWS_FROM, FRONT_AXLE, REAR_AXLE, LIVERY = range(6)
"""A cab's style: its windows' heights above the road, three places along it, and the seed of its paintwork."""
SKIN, BRAND = range(2)
"""A load's style: one of the three skins, and the seed of its lettering."""
SMOOTH, RIBBED, SHEETED = range(3)
TYRE_RADIUS = 0.5
BLACK = (0.012, 0.012, 0.014)


@inner
def lettering(color: Vector, u: float, v: float, size: float, layer: float) -> Vector:
    if abs(fraction(v / size) - 0.5) > 0.3 or noise(4 * u / size, 4 * v / size, layer) < 0:
        return color
    return (0.75, 0.75, 0.72) if color[1] < 0.3 else (0.03, 0.03, 0.06)


@inner
def _bars(place: float, pitch: float, width: float, footprint: float) -> float:
    """The share of a pixel that bars at every `pitch` cover. Too far to be told apart, they give their mean."""
    single = stripe((fraction(place / pitch + 0.5) - 0.5) * pitch, width, footprint)
    return single + (width / pitch - single) * ramp(2 * footprint / pitch - 1)


@inner
def _brand_color(seed: float) -> Vector:
    red, green, blue = cell(seed, 1.0, 0.0), cell(seed, 2.0, 0.0), cell(seed, 3.0, 0.0)
    return 0.02 + 0.6 * ramp(red), 0.02 + 0.35 * ramp(green), 0.02 + 0.45 * ramp(blue)


@inner
def curtain_wall(solid: Solid, tint: Vector, u: float, up: float, footprint: float) -> Surface:
    """Panes in a frame, with dim rooms behind them. The ray caster adds what they mirror."""
    style = solid.style
    column, row = u / style[PANE_WIDTH], up / style[PANE_HEIGHT]
    mullions = _bars(u, style[PANE_WIDTH], style[MULLION], footprint)
    floors = _bars(up, style[PANE_HEIGHT], style[SPANDREL], footprint)
    pane = (1 - mullions) * (1 - floors)
    chance = cell(column, row, solid.centre[0])
    blind = fraction(row) > 3.2 - 3 * chance
    room = times(tint, 0.3 if blind else 0.04 * math.exp(1.2 * noise(u, 1.5 * up, 3.0)))
    frame = style[FRAME_TONE]
    lit = cell(column / 3, row, 5.0) > 0.3
    return mix((frame, frame, frame), room, pane), pane * (0.9 + 0.1 * chance), 12 * pane if lit else 0.0


@inner
def cab(solid: Solid, color: Vector, point: Vector, normal: Vector, footprint: float) -> Surface:
    style = solid.style
    x, y, up = point[0], abs(point[1]), point[2] + solid.half[2] + 0.3
    edge = solid.half[1] - y
    front, back = normal[0] > 0.7, normal[0] < -0.7
    axle = min(abs(x - style[FRONT_AXLE]), abs(x - style[REAR_AXLE]))
    if axle**2 + (up - TYRE_RADIUS) ** 2 < (TYRE_RADIUS + 0.12) ** 2 or up < 0.42:
        return BLACK, 0.0, 0.0
    is_bus = style[REAR_AXLE] > -solid.half[0]
    level = up - 1.7 if solid.half[2] > 1.9 and up > 2.7 else up  # An upper deck repeats the windows.
    door = is_bus and normal[1] < -0.7 and (abs(x - style[FRONT_AXLE] - 1.35) < 0.55 or abs(x + 0.3) < 0.6)
    sill = 0.55 if door else style[SILL] + (0.45 if back else -0.2 if front and is_bus else 0.0)
    glazed = edge > 0.16 if front else edge > 0.35 and is_bus if back else x > style[WINDOWS_FROM] and edge < 0.02
    if glazed and sill < level < style[LINTEL]:
        if not (front or back) and is_bus and _bars(x, 1.45, 0.12, footprint) > 0.5:
            return times(BLACK, 0.7), 0.2, 0.0
        return times(BLACK, 2.5 + 2 * noise(2 * (x + point[1]), 2 * up, 1.0)), 1.0, 8.0 if is_bus else 0.0
    if front or back:
        if is_bus and edge > 0.4 and 0.05 < up - style[LINTEL] < 0.33:  # the destination
            return (0.7, 0.3, 0.02) if noise(12 * point[1], 12 * up, 0.0) > 0.2 else BLACK, 0.3, 10.0
        if abs(edge - 0.35) < 0.18 and abs(up - (0.8 if front else 1.15)) < 0.1:
            return (0.6, 0.6, 0.58) if front else (0.4, 0.01, 0.01), 0.6, 10.0
        if edge > 0.55 and 0.8 < up < min(sill - 0.25, 1.6) and front != is_bus:  # a grille
            return mix(BLACK, color, 0.6 * _bars(up, 0.16, 0.05, footprint)), 0.1, 0.0
        return times(color, 0.25 if up < 0.62 else 1.0), 0.7, 0.0
    livery = style[LIVERY]
    if up < 0.9 + 0.5 * cell(livery, 4.0, 0.0) + 0.6 * noise(x / 5, 0.0, livery) and is_bus:
        color = _brand_color(livery)
    if abs(up - style[SILL] + 0.3) < 0.22 and abs(x + 1) < 2 and cell(livery, 5.0, 0.0) > 0:
        color = lettering(color, x, up - style[SILL] + 0.55, 0.5, livery)
    return times(color, (1 - 0.6 * _bars(x + 0.3, 1.45, 0.025, footprint)) * (0.6 + 0.4 * ramp(up - 0.4))), 0.7, 0.0


@inner
def cargo(solid: Solid, color: Vector, point: Vector, normal: Vector, footprint: float) -> Surface:
    half = solid.half
    skin, brand = solid.style[SKIN], solid.style[BRAND]
    axis = 1 if abs(normal[0]) > 0.7 else 0
    u, v = point[axis], point[2]
    if min(half[axis] - abs(u), half[2] - abs(v)) < 0.08:
        return mix(color, (0.3, 0.3, 0.3), 0.7), 0.3, 0.0
    tone = math.exp(0.2 * grain(2 * u + brand, v / 2, 1.5, footprint))
    if normal[0] < -0.7:  # doors with locking bars, or a roller shutter
        if cell(brand, 6.0, 0.0) > -0.2:
            tone *= 1 - 0.6 * _bars(u, 0.45, 0.04, footprint) - 0.3 * _bars(v, 0.8, 0.06, footprint) * (abs(u) > 0.9)
        else:
            tone *= 1 - 0.5 * _bars(v, 0.35, 0.03, footprint)
        return times(color, tone), 0.2, 0.0
    if axis == 0 and cell(brand, 7.0, 0.0) > -0.3 and abs(u) < 0.7 * half[0]:
        if abs(v - 0.2) < 0.55 and abs(fraction(u / 0.7) - 0.5) < 0.4 and noise(3.5 * u, 3 * v, brand) > -0.15:
            color = _brand_color(brand) if color[1] > 0.3 and color[2] > 0.2 else (0.75, 0.75, 0.72)
        elif abs(v + 0.7) < 0.15:
            color = lettering(color, u, v + 0.85, 0.3, brand)
    if skin == RIBBED:
        tone *= 1.1 - 0.45 * _bars(u, 0.3, 0.1, footprint)
    elif skin == SHEETED:
        tone *= 1 + 0.2 * noise(3 * u, 0.3 * v, brand) - 0.6 * _bars(u, 0.6, 0.05, footprint) * (v < 0.5 - half[2])
    else:
        tone *= 1 - 0.25 * _bars(u, 1.2, 0.02, footprint)
    return times(color, tone), 0.3, 0.0
