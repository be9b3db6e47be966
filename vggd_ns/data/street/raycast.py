"""Compiled ray casting and shading of a street."""

import math

import numpy as np
from jaxtyping import Float64
from numba import njit

from vggd_ns.data.street.layout import COLOR, FACADE, FOLIAGE, GLASS, GROUP, HIGH, KERB, LOW, MATERIAL, POLE

Vector = tuple[float, float, float]
Solids = Float64[np.ndarray, "solid field"]

HORIZON = 250.0
"""Metres beyond which the ground has faded into the sky."""

_kernel = njit(nogil=True, cache=True, error_model="numpy")


@_kernel
def _hash(i: int, j: int) -> float:
    mixed = (i * 374761393 + j * 668265263) & 0xFFFFFFFF
    mixed = ((mixed ^ (mixed >> 13)) * 1274126177) & 0xFFFFFFFF
    return (mixed ^ (mixed >> 16)) / 2**31 - 1


@_kernel
def _noise(u: float, v: float) -> float:
    """Smooth, in -1..1, with features of size 1."""
    i, j = math.floor(u), math.floor(v)
    s, t = u - i, v - j
    s, t = s * s * (3 - 2 * s), t * t * (3 - 2 * t)
    return (_hash(i, j) * (1 - s) + _hash(i + 1, j) * s) * (1 - t) + (
        _hash(i, j + 1) * (1 - s) + _hash(i + 1, j + 1) * s
    ) * t


@_kernel
def _enter_box(boxes: Solids, n: int, origin: Vector, inverse: Vector) -> tuple[float, int]:
    """Where a ray enters a box, or infinity, and across which axis."""
    enter, leave, axis = 0.0, math.inf, 0
    for k in range(3):
        a, b = (boxes[n, LOW + k] - origin[k]) * inverse[k], (boxes[n, HIGH + k] - origin[k]) * inverse[k]
        if min(a, b) > enter:
            enter, axis = min(a, b), k
        leave = min(leave, max(a, b))
    return (enter if enter <= leave else math.inf), axis


@_kernel
def _enter_round(solids: Solids, n: int, origin: Vector, ray: Vector) -> float:
    """Where a ray enters the ellipsoid or upright cylinder that fills a solid's box, or infinity."""
    a, b, c = 0.0, 0.0, -1.0
    for k in range(2 if solids[n, MATERIAL] == POLE else 3):
        radius = (solids[n, HIGH + k] - solids[n, LOW + k]) / 2
        start, step = (origin[k] - solids[n, LOW + k]) / radius - 1, ray[k] / radius
        a, b, c = a + step * step, b + start * step, c + start * start
    if b * b <= a * c:
        return math.inf
    distance = (-b - math.sqrt(b * b - a * c)) / a
    return distance if distance > 0 and origin[2] + distance * ray[2] <= solids[n, HIGH + 2] else math.inf


@_kernel
def _ground(x: float, y: float, distance: float) -> Vector:
    grain = 1 + 0.10 * _noise(x / 2.5, y / 1.2) + 0.16 * _noise(x * 2.5, y * 2.5) / (1 + (distance / 10) ** 2)
    if abs(y) > KERB + 3:
        return 0.33 * grain, 0.42 * grain, 0.24 * grain
    if abs(y) > KERB:
        slab = grain * (0.9 + 0.1 * _hash(math.floor(x / 1.5), math.floor(y / 1.5)))
        return 0.62 * slab, 0.60 * slab, 0.56 * slab
    if (abs(y) < 0.1 and x % 6 < 3) or abs(abs(y) - 3.7) < 0.08:
        return 0.85, 0.85, 0.8
    return 0.3 * grain, 0.3 * grain, 0.32 * grain


@_kernel
def _surface(solids: Solids, n: int, axis: int, point: Vector) -> Vector:
    material, along, up = solids[n, MATERIAL], point[1 if axis == 0 else 0], point[2]
    shade = (0.75, 0.95, 1.1)[axis]
    if material == FOLIAGE:
        shade = 0.55 + 0.12 * up + 0.4 * _noise(2 * (point[0] + point[1]), 2 * up)
    elif material == POLE:
        shade = 0.9
    elif material == GLASS and axis != 2 and up < 1.37:
        return 0.12, 0.16, 0.2
    elif material == FACADE:
        pitch = 2.6 + 0.6 * _hash(n, 0)
        if axis != 2 and 0.25 < along / pitch % 1 < 0.75 and 1 < up % 3 < 2.4 and up < solids[n, HIGH + 2] - 0.6:
            glint = 0.1 * _hash(math.floor(along / pitch), math.floor(up / 3) + 7 * n)
            return 0.2 + glint, 0.26 + glint, 0.34 + glint
        shade *= 1 + 0.07 * _noise(along, 1.5 * up)
    return solids[n, COLOR] * shade, solids[n, COLOR + 1] * shade, solids[n, COLOR + 2] * shade


@_kernel
def _sky(ray: Vector, weather: float) -> Vector:
    rise = max(ray[2] / math.sqrt(ray[0] ** 2 + ray[1] ** 2 + ray[2] ** 2), 0.0)
    scale = 1.5 / (max(ray[2], 0.0) + 0.2 * math.hypot(ray[0], ray[1]))
    cloud = max(_noise(ray[0] * scale + 100 * weather, ray[1] * scale) + weather - 0.4, 0.0)
    blue = min(2.5 * rise, 1.0) * max(1 - cloud, 0.0)
    return 0.84 - 0.48 * blue, 0.88 - 0.31 * blue, 0.93 - 0.03 * blue


@_kernel
def cast(
    solids: Solids,
    groups: Float64[np.ndarray, "group 6"],
    weather: float,
    origin: Vector,
    rays: Float64[np.ndarray, "ray 3"],
) -> tuple[Float64[np.ndarray, "ray 3"], Float64[np.ndarray, " ray"]]:
    """Each ray's colour, and how many of its own lengths it travels: infinity for the sky."""
    colors, distances = np.empty((len(rays), 3)), np.empty(len(rays))
    for r in range(len(rays)):
        ray = (rays[r, 0], rays[r, 1], rays[r, 2])
        inverse = (1 / ray[0], 1 / ray[1], 1 / ray[2])
        best, hit, hit_axis = (-origin[2] * inverse[2] if ray[2] < 0 else math.inf), -1, 2
        for group in range(len(groups)):
            if _enter_box(groups, group, origin, inverse)[0] >= best:
                continue
            for n in range(group * GROUP, min((group + 1) * GROUP, len(solids))):
                distance, axis = _enter_box(solids, n, origin, inverse)
                if distance < best and solids[n, MATERIAL] >= POLE:
                    distance = _enter_round(solids, n, origin, ray)
                if distance < best:
                    best, hit, hit_axis = distance, n, axis
        metres = best * math.sqrt(ray[0] ** 2 + ray[1] ** 2 + ray[2] ** 2)
        if metres > HORIZON:
            colors[r], distances[r] = _sky(ray, weather), math.inf
            continue
        point = (origin[0] + best * ray[0], origin[1] + best * ray[1], origin[2] + best * ray[2])
        own = _ground(point[0], point[1], metres) if hit < 0 else _surface(solids, hit, hit_axis, point)
        haze, distances[r] = metres / HORIZON, best
        for k in range(3):
            colors[r, k] = min(own[k] * (1 - haze) + (0.84, 0.88, 0.93)[k] * haze, 1.0)
    return colors, distances
