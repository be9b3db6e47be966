"""Compiled ray tracing of Gaussians, for rays that leave the origin within a narrow wedge about the x axis.

As in a rasteriser, each Gaussian finds its rays through a grid. Its response along a ray is exact, not a projection.
"""

import math

import numpy as np
from jaxtyping import Float32, Float64, Int64
from numba import njit

from vggd_ns.rendering.cpu.vectors import apply, apply_transposed, dot, rotation_matrix, row_of, times, unit_quaternion

Rays = Float64[np.ndarray, "ray 3"]

REACH = 2.5
"""Standard deviations, beyond which a Gaussian is passed over."""
_CELL = 0.004
"""Of the grid, in about radians."""
_RAY, _RANGE, _ALPHA, _GAUSSIAN = range(4)

_kernel = njit(nogil=True, cache=True, error_model="numpy")


@_kernel
def _cell_of(slope: float) -> int:
    """Slopes are squeezed into -1..1, so that a steep ray has a cell too."""
    return int((slope / (1 + abs(slope)) + 1) / _CELL)


@_kernel
def _cells_between(low: float, high: float, near: float, far: float) -> tuple[int, int]:
    """The first and last cell of a box that spans `low` to `high` across, and `near` to `far` along x."""
    return _cell_of(min(low / near, low / far)), _cell_of(max(high / near, high / far))


@_kernel
def _grouped(keys: Int64[np.ndarray, " item"], count: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: the items in the order of their keys, and where each key's begin."""
    starts = np.zeros(count + 1, np.int64)
    for key in keys:
        starts[key + 1] += 1
    starts = np.cumsum(starts)
    order, filled = np.empty(len(keys), np.int64), starts.copy()
    for item, key in enumerate(keys):
        order[filled[key]] = item
        filled[key] += 1
    return order, starts


@_kernel
def grid_of(rays: Rays) -> tuple[np.ndarray, np.ndarray, tuple[int, int, int, int]]:
    """The rays' order by cell, where each cell's begin, and the first and last row and column."""
    rows = np.array([_cell_of(ray[2] / ray[0]) for ray in rays])
    columns = np.array([_cell_of(ray[1] / ray[0]) for ray in rays])
    bottom, top, right, left = rows.min(), rows.max(), columns.min(), columns.max()
    width = left - right + 1
    order, starts = _grouped((rows - bottom) * width + columns - right, (top - bottom + 1) * width)
    return order, starts, (bottom, top, right, left)


@_kernel
def _near_wedge(
    means: np.ndarray, scales: np.ndarray, m: np.ndarray, widest: float, farthest: float, divergence: float
) -> Int64[np.ndarray, " chosen"]:
    """The Gaussians whose bounding spheres may reach a ray."""
    chosen, count = np.empty(len(means), np.int64), 0
    for i in range(len(means)):
        x = dot((m[0, 0], m[0, 1], m[0, 2]), row_of(means, i)) + m[0, 3]
        y = dot((m[1, 0], m[1, 1], m[1, 2]), row_of(means, i)) + m[1, 3]
        radius = REACH * (max(scales[i, 0], scales[i, 1], scales[i, 2]) + 2 * divergence * abs(x))
        chosen[count] = i
        count += (abs(y) - radius < widest * (x + radius)) & (x - radius < farthest)
    return chosen[:count]


@_kernel
def crossings(
    means: Float32[np.ndarray, "gaussian 3"],
    quats: Float32[np.ndarray, "gaussian 4"],
    scales: Float32[np.ndarray, "gaussian 3"],
    opacities: Float32[np.ndarray, " gaussian"],
    to_wedge: Float64[np.ndarray, "4 4"],
    rays: Rays,
    grid: tuple[np.ndarray, np.ndarray, tuple[int, int, int, int]],
    nearest: float,
    farthest: float,
    divergence: float,
) -> Float64[np.ndarray, "crossing 4"]:
    """Where each ray is densest in each Gaussian: the ray, the range, the alpha, and the Gaussian.

    A Gaussian is widened by the beam's `divergence`, in radians.
    """
    order, starts, (bottom, top, right, left) = grid
    m = to_wedge
    axes = ((m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2]))
    found = np.empty((2 * len(rays), 4))
    count = 0
    widest = np.abs(rays[:, 1] / rays[:, 0]).max()
    for i in _near_wedge(means, scales, m, widest, farthest, divergence):
        if count + len(rays) > len(found):
            found = np.concatenate((found, np.empty_like(found)))
        x, y, z = apply(axes, row_of(means, i))
        x, y, z = x + m[0, 3], y + m[1, 3], z + m[2, 3]
        size = row_of(scales, i)

        # The box around the Gaussian, and the cells that it covers.
        blur = divergence**2 * (x * x + y * y + z * z) + 1e-10
        variance = (size[0] ** 2 + blur, size[1] ** 2 + blur, size[2] ** 2 + blur)
        qw, qx, qy, qz, _ = unit_quaternion(quats, i)
        rotation = rotation_matrix(qw, qx, qy, qz)
        own = (
            apply_transposed(rotation, axes[0]),
            apply_transposed(rotation, axes[1]),
            apply_transposed(rotation, axes[2]),
        )
        along = REACH * math.sqrt(dot(times(own[0], own[0]), variance))
        across = REACH * math.sqrt(dot(times(own[1], own[1]), variance))
        up = REACH * math.sqrt(dot(times(own[2], own[2]), variance))
        near, far = max(x - along, 1e-6), x + along
        if not far > near:
            continue
        first_row, last_row = _cells_between(z - up, z + up, near, far)
        first, last = _cells_between(y - across, y + across, near, far)
        first, last = max(first, right), min(last, left)
        if first > last:
            continue

        # In the Gaussian's own axes, scaled so that it is a unit sphere.
        whiten = (1 / math.sqrt(variance[0]), 1 / math.sqrt(variance[1]), 1 / math.sqrt(variance[2]))
        centre = times(apply_transposed(own, (x, y, z)), whiten)
        for row in range(max(first_row, bottom), min(last_row, top) + 1):
            base = (row - bottom) * (left - right + 1) - right
            for place in range(starts[base + first], starts[base + last + 1]):
                ray = order[place]
                step = times(apply_transposed(own, row_of(rays, ray)), whiten)
                distance = dot(centre, step) / dot(step, step)
                miss = dot(centre, centre) - distance * dot(centre, step)
                if miss < REACH**2 and nearest < distance < farthest:
                    found[count, _RAY], found[count, _RANGE] = ray, distance
                    found[count, _ALPHA] = opacities[i] * math.exp(-miss / 2)
                    found[count, _GAUSSIAN] = i
                    count += 1
    return found[:count]


@_kernel
def first_hits(
    found: Float64[np.ndarray, "crossing 4"], ray_count: int, opacity: float
) -> tuple[Float64[np.ndarray, " ray"], Int64[np.ndarray, " ray"]]:
    """The range at which each ray has lost this share of its light, and the Gaussian there. Else infinity and -1."""
    order, starts = _grouped(found[:, _RAY].astype(np.int64), ray_count)
    ranges, gaussians = np.full(ray_count, np.inf), np.full(ray_count, -1)
    for ray in range(ray_count):
        own = order[starts[ray] : starts[ray + 1]]
        transmittance = 1.0
        for crossing in own[np.argsort(found[:, _RANGE][own])]:
            transmittance *= 1 - found[crossing, _ALPHA]
            if transmittance < 1 - opacity:
                ranges[ray], gaussians[ray] = found[crossing, _RANGE], int(found[crossing, _GAUSSIAN])
                break
    return ranges, gaussians
