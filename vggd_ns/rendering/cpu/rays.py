"""Compiled ray tracing of Gaussians, for rays that leave the origin within a narrow wedge about the x axis.

As in a rasteriser, each Gaussian finds its rays through a grid. Its response along a ray is exact, not a projection.
"""

import math

import numpy as np
from jaxtyping import Float32, Float64, Int64
from numba import njit

from vggd_ns.rendering.cpu.vectors import apply, apply_transposed, dot, rotation_matrix, row_of, times, unit_quaternion

Rays = Float64[np.ndarray, "ray 3"]
Crossings = Float64[np.ndarray, "crossing 5"]
"""Where a ray is densest in a Gaussian: the ray, the range, its standard deviation, the alpha and the Gaussian."""

REACH = 2.5
"""Standard deviations, beyond which a Gaussian is passed over."""
_CELL = 0.004
"""Of the grid, in about radians."""
_RAY, _RANGE, _SPREAD, _ALPHA, _GAUSSIAN = range(5)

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
    means: np.ndarray, scales: np.ndarray, m: np.ndarray, widest: float, farthest: float
) -> Int64[np.ndarray, " chosen"]:
    """The Gaussians whose bounding spheres may reach a ray."""
    chosen, count = np.empty(len(means), np.int64), 0
    for i in range(len(means)):
        x = dot((m[0, 0], m[0, 1], m[0, 2]), row_of(means, i)) + m[0, 3]
        y = dot((m[1, 0], m[1, 1], m[1, 2]), row_of(means, i)) + m[1, 3]
        radius = REACH * max(scales[i, 0], scales[i, 1], scales[i, 2])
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
) -> Crossings:
    order, starts, (bottom, top, right, left) = grid
    m = to_wedge
    axes = ((m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2]))
    found = np.empty((2 * len(rays), 5))
    count = 0
    widest = np.abs(rays[:, 1] / rays[:, 0]).max()
    for i in _near_wedge(means, scales, m, widest, farthest):
        if count + len(rays) > len(found):
            found = np.concatenate((found, np.empty_like(found)))
        x, y, z = apply(axes, row_of(means, i))
        x, y, z = x + m[0, 3], y + m[1, 3], z + m[2, 3]
        size = row_of(scales, i)

        # The box around the Gaussian, and the cells that it covers.
        variance = (size[0] ** 2 + 1e-10, size[1] ** 2 + 1e-10, size[2] ** 2 + 1e-10)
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
                    found[count, _SPREAD] = 1 / math.sqrt(dot(step, step))
                    found[count, _ALPHA] = opacities[i] * math.exp(-miss / 2)
                    found[count, _GAUSSIAN] = i
                    count += 1
    return found[:count]


@_kernel
def first_hits(
    found: Crossings, ray_count: int, opacity: float, window: float, relative_window: float
) -> tuple[Float64[np.ndarray, " ray"], Int64[np.ndarray, " ray"]]:
    """Each ray's range and the Gaussian that ends it, or infinity and -1.

    A ray ends where it has lost `opacity` of its light. Its range is the mean of the crossings within a window around
    there, as in surface splatting, since the nearest of a surface's noisy discs always lies too near.
    """
    rays = np.empty(len(found), np.int64)
    for crossing in range(len(found)):
        rays[crossing] = found[crossing, _RAY]
    order, starts = _grouped(rays, ray_count)
    ranges, gaussians = np.full(ray_count, np.inf), np.full(ray_count, -1)
    for ray in range(ray_count):
        # A selection sort, which can stop at the hit.
        first, last = starts[ray], starts[ray + 1]
        transmittance = 1.0
        for place in range(first, last):
            for other in range(place + 1, last):
                if found[order[other], _RANGE] < found[order[place], _RANGE]:
                    order[place], order[other] = order[other], order[place]
            transmittance *= 1 - found[order[place], _ALPHA]
            if transmittance < 1 - opacity:
                ranges[ray], gaussians[ray] = found[order[place], _RANGE], found[order[place], _GAUSSIAN]
                break
        if gaussians[ray] >= 0:
            total = weights = 0.0
            for place in range(first, last):
                distance, alpha = found[order[place], _RANGE], found[order[place], _ALPHA]
                if abs(distance - ranges[ray]) <= window + relative_window * ranges[ray]:
                    total, weights = total + alpha * distance, weights + alpha
            ranges[ray] = total / weights
    return ranges, gaussians
