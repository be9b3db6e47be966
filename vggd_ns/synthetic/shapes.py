"""Where a ray meets a solid, and which way the surface faces there. Points are in the solid's own axes."""

import math

from vggd_ns.synthetic.kernels import Record, Vector, along, cell, dot, fraction, inner, solid_noise, unit
from vggd_ns.synthetic.solids import BODY, CROWN, CYLINDER, ELLIPSOID, GABLE, RAILING, ROUNDED

Solid = Record

BELT, CABIN_REAR, CABIN_FRONT, REAR_RAKE, FRONT_RAKE, GLAZED_FROM = range(6)
"""A body's style: the height at which windows begin, then places along it and the slopes of the cabin's ends."""
LEAF, CLUMP, FULLNESS, TAPER = range(4)
"""A crown's style: two sizes in metres, how few holes it has, and how far it narrows to a cone."""
BAR_PITCH, BAR_SHARE, RAIL_PITCH = range(3)
"""A railing's style."""


@inner
def turned(solid: Solid, vector: Vector) -> Vector:
    axes = solid.axes
    return (
        axes[0, 0] * vector[0] + axes[0, 1] * vector[1] + axes[0, 2] * vector[2],
        axes[1, 0] * vector[0] + axes[1, 1] * vector[1] + axes[1, 2] * vector[2],
        axes[2, 0] * vector[0] + axes[2, 1] * vector[1] + axes[2, 2] * vector[2],
    )


@inner
def local(solid: Solid, point: Vector) -> Vector:
    return turned(solid, (point[0] - solid.centre[0], point[1] - solid.centre[1], point[2] - solid.centre[2]))


@inner
def _in_halves(solid: Solid, vector: Vector) -> Vector:
    return vector[0] / solid.half[0], vector[1] / solid.half[1], vector[2] / solid.half[2]


@inner
def _rounded(a: float, b: float, c: float, radius: float) -> float:
    """The distance to the corner of three planes, from the distance to each."""
    outside = (max(a + radius, 0.0), max(b + radius, 0.0), max(c + radius, 0.0))
    return math.sqrt(dot(outside, outside)) - radius


@inner
def cabin_planes(solid: Solid, point: Vector) -> Vector:
    """How far a point is outside the cabin's ends, its sides and its roof."""
    style = solid.style
    x, y, z = point
    rise = z + solid.half[2] - style[BELT]
    bow = 0.2 * y * y
    front = (x + bow - style[CABIN_FRONT] + rise * style[FRONT_RAKE]) / (1 + 0.5 * style[FRONT_RAKE])
    rear = (style[CABIN_REAR] + 0.5 * bow - x + rise * style[REAR_RAKE]) / (1 + 0.5 * style[REAR_RAKE])
    side = abs(y) - solid.half[1] + 0.05 + 0.13 * rise / (2 * solid.half[2] - style[BELT]) * (1 + style[FRONT_RAKE] / 2)
    roof = z - solid.half[2] + 0.25 * (x / solid.half[0] + 0.15) ** 2 + 0.06 * y * y
    return max(front, rear), side, roof


@inner
def _to_body(solid: Solid, point: Vector) -> float:
    """The signed distance to a car's body or a rounded box."""
    if solid.shape == ROUNDED:
        half = solid.half
        return _rounded(abs(point[0]) - half[0], abs(point[1]) - half[1], abs(point[2]) - half[2], 0.22)
    x, y, up = point[0], point[1], point[2] + solid.half[2]
    belt = solid.style[BELT]
    reach = x / solid.half[0]
    bonnet = belt - 0.22 * max(reach, 0.0) ** 3
    bulge = 0.25 * min((up - 0.55) ** 2, 0.3)
    ends = abs(x) - solid.half[0] + 0.2 * y * y + bulge
    sides = abs(y) - solid.half[1] + 0.4 * bulge
    lower = _rounded(ends, sides, max(up - bonnet, 0.2 - up), 0.16)
    ends, sides, roof = cabin_planes(solid, point)
    return min(lower, _rounded(ends, sides, max(roof, belt - 0.3 - up), 0.12))


@inner
def _enter_body(solid: Solid, start: Vector, ray: Vector, distance: float, leave: float) -> float:
    for _ in range(40):
        gap = _to_body(solid, along(start, ray, distance))
        if gap < 0.004:
            return distance
        distance += gap
        if distance > leave:
            break
    return math.inf


@inner
def _enter_crown(solid: Solid, start: Vector, ray: Vector, distance: float, leave: float) -> float:
    """Step through clumps of leaves, which thin out towards the crown's edge."""
    style = solid.style
    step = 1.3 * style[LEAF]
    while distance < leave:
        point = along(start, ray, distance)
        x, y, z = _in_halves(solid, point)
        inside = 1 - (x * x + y * y) * (1 + style[TAPER] * (1 + z) ** 2) - z * z
        if inside > 0:
            point = (point[0] + solid.centre[0], point[1] + solid.centre[1], point[2])
            density = min(1.5 * inside, style[FULLNESS]) - 0.5 + 0.7 * solid_noise(point, 1 / style[CLUMP])
            if density > 0:
                u, v, w = 0.8 * point[0] + 0.6 * point[2], point[1] + 0.4 * point[0], 0.8 * point[2] - 0.6 * point[1]
                if cell(u / style[LEAF], v / style[LEAF], w / style[LEAF]) < 5 * density - 0.8:
                    return distance
            distance += step * (1 - 4 * min(density, 0.0))
        else:
            distance += 2 * step
    return math.inf


@inner
def _clipped(enter: float, leave: float, height: float, climb: float) -> tuple[float, float]:
    """The part of a ray's span that is under a plane, which it starts `height` above."""
    if climb < 0:
        return max(enter, -height / climb), leave
    return enter, min(leave, -height / (climb + 1e-15))


@inner
def enter_solid(solid: Solid, origin: Vector, direction: Vector, limit: float) -> float:
    """How far along a unit ray the solid begins. Infinity if not before `limit`."""
    start = local(solid, origin)
    ray = turned(solid, direction)
    shape = solid.shape
    place, step = _in_halves(solid, start), _in_halves(solid, ray)
    enter = 0.0
    leave = limit
    for axis in range(3):
        inverse = 1 / (step[axis] + 1e-15)
        a, b = (-1 - place[axis]) * inverse, (1 - place[axis]) * inverse
        enter, leave = max(enter, min(a, b)), min(leave, max(a, b))
    if enter >= leave:
        return math.inf
    if shape == GABLE:
        enter, leave = _clipped(enter, leave, place[2] + 2 * place[1] - 1, step[2] + 2 * step[1])
        enter, leave = _clipped(enter, leave, place[2] - 2 * place[1] - 1, step[2] - 2 * step[1])
    elif shape == CYLINDER or shape == ELLIPSOID or shape == CROWN:  # noqa: SIM109 (numba compiles `in` slowly)
        if shape == CYLINDER:
            place, step = (place[0], place[1], 0.0), (step[0], step[1], 0.0)
        a, b = dot(step, step) + 1e-18, dot(place, step)
        spread = b * b - a * (dot(place, place) - 1)
        if spread <= 0:
            return math.inf
        enter = max(enter, (-b - math.sqrt(spread)) / a)
        leave = min(leave, (-b + math.sqrt(spread)) / a)
    if enter >= leave:
        return math.inf
    if shape == CROWN:
        return _enter_crown(solid, start, ray, enter, leave)
    if shape == BODY or (shape == ROUNDED and enter > 0):
        return _enter_body(solid, start, ray, enter, leave)
    if shape == RAILING:
        x, _, z = along(start, ray, enter)
        bar = fraction(x / solid.style[BAR_PITCH]) < solid.style[BAR_SHARE]
        rail = fraction((solid.half[2] - z) / solid.style[RAIL_PITCH]) * solid.style[RAIL_PITCH] < 0.06
        if not (bar or rail):
            return math.inf
    return enter if enter > 0 else math.inf


@inner
def normal_of(solid: Solid, point: Vector) -> Vector:
    shape = solid.shape
    half = solid.half
    x, y, z = point
    if shape == BODY or shape == ROUNDED:  # noqa: SIM109
        here = _to_body(solid, point)
        ahead = _to_body(solid, (x + 0.01, y, z))
        beside = _to_body(solid, (x, y + 0.01, z))
        return unit((ahead - here, beside - here, _to_body(solid, (x, y, z + 0.01)) - here))
    outward = unit(_in_halves(solid, _in_halves(solid, point)))
    if shape == ELLIPSOID or shape == CROWN:  # noqa: SIM109
        return outward
    if half[2] - abs(z) < 1e-6:
        return 0.0, 0.0, math.copysign(1.0, z)
    if shape == CYLINDER:
        return unit((outward[0], outward[1], 0.0))
    if half[0] - abs(x) < 1e-6:
        return math.copysign(1.0, x), 0.0, 0.0
    if shape == GABLE:
        return unit((0.0, math.copysign(2 / half[1], y), 1 / half[2]))
    return 0.0, math.copysign(1.0, y), 0.0
