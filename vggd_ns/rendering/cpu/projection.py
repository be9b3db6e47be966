"""Compiled kernels that turn 3D Gaussians into 2D splats, and their gradients back. They follow gsplat 1.4.

A splat is a row of x, y, the conic (xx, xy, yy), opacity, red, green, blue and camera z.
A box is the pixels that it can reach: left, right, top, bottom, with right and bottom excluded.
Sixteen Gaussians are worked out at once, one in each lane.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float32, Float64, Int32
from numba import njit
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.gaussians import MIN_ALPHA
from vggd_ns.rendering.cpu.lanes import (
    LANES,
    absolute,
    any_lane,
    broadcast,
    ceil,
    floor,
    load,
    load_strided,
    log,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from vggd_ns.rendering.cpu.vectors import Matrix, Vector, apply, apply_transposed, dot, mix, rotation_matrix, times

SPLAT_SIZE = 10
X, Y, XX, XY, YY, OPACITY, RED, GREEN, BLUE, DEPTH = range(SPLAT_SIZE)
TILE = 16
BLUR = 0.3
"""Square pixels added to the projected variance."""
FAR = 1e10
COLUMNS = (3, 4, 3, 1, 3)
"""Of the means, quaternions, scales, opacities and colours."""

Field = tuple[Float32[np.ndarray, " value"], int, int]
"""One of the Gaussians' tensors as flat memory, with its strides between Gaussians and between columns."""
Fields = tuple[Field, Field, Field, Field, Field]
Camera = Float64[np.ndarray, " 19"]
_FX, _FY, _CX, _CY, _WIDTH, _HEIGHT, _NEAR = range(12, 19)

_kernel = njit(nogil=True, cache=True, error_model="numpy")
_inlined = njit(nogil=True, cache=True, error_model="numpy", forceinline=True)


def pack(cameras: Cameras, near: float) -> Float64[np.ndarray, "view 19"]:
    """Each camera as its three axes, its position, fx, fy, cx, cy, width, height and near plane."""
    shared = np.tile([cameras.width, cameras.height, near], (len(cameras), 1))
    pose = cameras.camera_to_world[:, :3].mT.flatten(1)
    return np.hstack([pose.numpy(), cameras.focal.numpy(), cameras.principal_point.numpy(), shared])


def fields(tensors: tuple[Tensor, ...]) -> Fields:
    """Tensors that are stored by column are not copied, and are the fastest to read."""

    def field(tensor: Tensor, columns: int) -> Field:
        table = tensor.detach().reshape(len(tensor), columns)
        if table.T.is_contiguous():
            return table.T.reshape(-1).numpy(), 1, len(table)
        return table.contiguous().view(-1).numpy(), columns, 1

    return tuple(map(field, tensors, COLUMNS))  # pyright: ignore[reportReturnType]


@_inlined
def _column(field: Field, column: int, first: int, count: int) -> Any:
    values, stride, column_stride = field
    at = first * stride + column * column_stride
    return load(values, at) if stride == 1 and count == LANES else load_strided(values, at, stride, count)


@_inlined
def _vector(field: Field, first: int, count: int) -> Vector:
    return _column(field, 0, first, count), _column(field, 1, first, count), _column(field, 2, first, count)


@_inlined
def _axes(c: Camera) -> Matrix:
    return (c[0], c[1], c[2]), (c[3], c[4], c[5]), (c[6], c[7], c[8])


@_inlined
def _in_camera(mean: Vector, c: Camera) -> Vector:
    """The camera's position is taken off in two parts, which keeps float32 precise far from the origin."""
    coarse = np.float32(c[9]), np.float32(c[10]), np.float32(c[11])
    fine = c[9] - coarse[0], c[10] - coarse[1], c[11] - coarse[2]
    return apply(_axes(c), mix(1.0, mix(1.0, mean, -1.0, coarse), -1.0, fine))


@_inlined
def _unit_quaternion(quats: Field, first: int, count: int) -> tuple[Any, Any, Any, Any, Any]:
    """The unit quaternion, and the factor that made it so."""
    w, x, y = _vector(quats, first, count)
    z = _column(quats, 3, first, count)
    inverse = 1.0 / maximum(1e-12, sqrt(w * w + x * x + y * y + z * z))
    return w * inverse, x * inverse, y * inverse, z * inverse, inverse


@_inlined
def _clamp_slope(slope: Any, focal: float, centre: float, side: float) -> Any:
    """The Jacobian is taken no further out than 15% of the image beyond its edge."""
    return minimum(maximum(slope, (-0.15 * side - centre) / focal), (1.15 * side - centre) / focal)


@_inlined
def _jacobian(x: Any, y: Any, inverse_z: Any, c: Camera) -> tuple[Vector, Vector, Any, Any]:
    """Its two rows, in the world's axes, and the slopes at which it is taken."""
    right, down, ahead = _axes(c)
    slope_x = _clamp_slope(x * inverse_z, c[_FX], c[_CX], c[_WIDTH])
    slope_y = _clamp_slope(y * inverse_z, c[_FY], c[_CY], c[_HEIGHT])
    row_p = mix(c[_FX] * inverse_z, right, -c[_FX] * inverse_z * slope_x, ahead)
    return row_p, mix(c[_FY] * inverse_z, down, -c[_FY] * inverse_z * slope_y, ahead), slope_x, slope_y


@_inlined
def _covariance(p: Vector, q: Vector) -> tuple[Any, Any, Any, Any]:
    """The blurred Gram matrix of p and q. Its determinant is by Lagrange's identity, in which nothing cancels."""
    xx, yy = dot(p, p), dot(q, q)
    cross = p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0]
    return xx + BLUR, dot(p, q), yy + BLUR, dot(cross, cross) + BLUR * (xx + yy + BLUR)


@_inlined
def _span(centre: Any, radius: Any, reach: Any, side: float) -> tuple[Any, Any]:
    """The pixels within `reach` that also lie in a tile within `radius`, as gsplat draws only those."""
    low = maximum(maximum(floor((centre - radius) * (1 / TILE)) * TILE, ceil(centre - reach - 0.5)), 0.0)
    high = minimum(minimum(ceil((centre + radius) * (1 / TILE)) * TILE, floor(centre + reach - 0.5) + 1), side)
    return low, where((centre + radius > 0.0) & (centre - radius < side), high, 0.0)


@_kernel
def project(
    gaussians: Fields, camera: Camera, start: int, end: int
) -> tuple[Int32[np.ndarray, " splat"], Float32[np.ndarray, "splat 10"], Int32[np.ndarray, "splat 4"]]:
    """Which of the Gaussians `start` to `end` reach a pixel, with their splats and boxes."""
    means, quats, scales, opacities, colors = gaussians
    sources = np.empty(end - start, np.int32)
    splats, boxes = np.empty((end - start, SPLAT_SIZE), np.float32), np.empty((end - start, 4), np.int32)
    group = np.empty((SPLAT_SIZE + 4, LANES), np.float32)
    fx, fy, cx, cy, width, height = camera[_FX], camera[_FY], camera[_CX], camera[_CY], camera[_WIDTH], camera[_HEIGHT]
    steepest = max(abs(cx), abs(width - cx)) / fx + max(abs(cy), abs(height - cy)) / fy
    stretch = 3 * max(fx, fy) * (1 + steepest + 0.15 * (width / fx + height / fy))
    found = 0
    for first in range(start, end, LANES):
        count = min(end - first, LANES)
        x, y, z = _in_camera(_vector(means, first, count), camera)
        opacity = _column(opacities, 0, first, count)
        shows = (z >= camera[_NEAR]) & (z < FAR) & (opacity >= MIN_ALPHA)
        if not any_lane(shows):
            continue
        size, inverse_z = _vector(scales, first, count), 1.0 / z
        u, v = fx * x * inverse_z + cx, fy * y * inverse_z + cy
        largest = maximum(maximum(absolute(size[0]), absolute(size[1])), absolute(size[2]))
        bound = stretch * largest * inverse_z + 3  # never under the radius
        shows = shows & (absolute(u - width / 2) < bound + width / 2) & (absolute(v - height / 2) < bound + height / 2)
        if not any_lane(shows):
            continue

        # p and q are the Jacobian's rows, in the Gaussian's scaled axes.
        qw, qx, qy, qz, _ = _unit_quaternion(quats, first, count)
        rotation = rotation_matrix(qw, qx, qy, qz)
        row_p, row_q, _, _ = _jacobian(x, y, inverse_z, camera)
        p, q = times(apply_transposed(rotation, row_p), size), times(apply_transposed(rotation, row_q), size)
        xx, xy, yy, determinant = _covariance(p, q)

        half_difference = (xx - yy) * 0.5
        radius = ceil(3 * sqrt((xx + yy) * 0.5 + sqrt(maximum(half_difference * half_difference + xy * xy, 0.01))))
        fade = 2 * log(where(shows, opacity, 1.0) * (1 / MIN_ALPHA)) + 1e-4
        left, right = _span(u, radius, sqrt(fade * xx), width)
        top, bottom = _span(v, radius, sqrt(fade * yy), height)
        shows = shows & (determinant < math.inf) & (left < right) & (top < bottom)
        red, green, blue = _vector(colors, first, count)
        inverse = 1.0 / determinant
        splat = (u, v, yy * inverse, -1.0 * xy * inverse, xx * inverse, opacity, red, green, blue, z)
        for k, value in enumerate((*splat, left, where(shows, right, 0.0), top, bottom)):
            store(group, k * LANES, value)
        for lane in range(count):
            sources[found] = first + lane
            for k in range(SPLAT_SIZE):
                splats[found, k] = group[k, lane]
            for k in range(4):
                boxes[found, k] = group[SPLAT_SIZE + k, lane]
            found += group[SPLAT_SIZE + 1, lane] > 0
    return sources[:found].copy(), splats[:found].copy(), boxes[:found].copy()


@_kernel
def project_backward(
    gaussians: Fields,
    total: int,
    camera: Camera,
    sources: Int32[np.ndarray, " splat"],
    d_splats: Float32[np.ndarray, "splat 10"],
    gradients: Float32[np.ndarray, "14 padded"],
) -> None:
    """Add the splats' gradients to those of their Gaussians. Of these there are `total`, padded to whole lanes."""
    means, quats, scales, _, _ = gaussians
    axes, fx, fy = _axes(camera), camera[_FX], camera[_FY]
    incoming, n = np.empty((SPLAT_SIZE + 1, LANES), np.float32), 0
    while n < len(sources):
        first = sources[n] - sources[n] % LANES
        count = min(total - first, LANES)
        store(incoming, SPLAT_SIZE * LANES, broadcast(0.0))
        while n < len(sources) and sources[n] < first + LANES:
            for k in range(SPLAT_SIZE):
                incoming[k, sources[n] - first] = d_splats[n, k]
            incoming[SPLAT_SIZE, sources[n] - first] = 1
            n += 1

        x, y, z = _in_camera(_vector(means, first, count), camera)
        size, inverse_z = _vector(scales, first, count), 1.0 / z
        qw, qx, qy, qz, inverse_norm = _unit_quaternion(quats, first, count)
        rotation = rotation_matrix(qw, qx, qy, qz)
        row_p, row_q, slope_x, slope_y = _jacobian(x, y, inverse_z, camera)
        local_p, local_q = apply_transposed(rotation, row_p), apply_transposed(rotation, row_q)
        p, q = times(local_p, size), times(local_q, size)
        xx, xy, yy, determinant = _covariance(p, q)
        inverse = 1.0 / determinant
        a, b, c = yy * inverse, -1.0 * xy * inverse, xx * inverse

        # From the conic to the covariance, which is its inverse, and on to p and q.
        d_a, d_b, d_c = load(incoming, XX * LANES), load(incoming, XY * LANES), load(incoming, YY * LANES)
        d_xx = -1.0 * (a * a * d_a + a * b * d_b + b * b * d_c)
        d_xy = -1.0 * (2 * a * b * d_a + (a * c + b * b) * d_b + 2 * b * c * d_c)
        d_yy = -1.0 * (b * b * d_a + b * c * d_b + c * c * d_c)
        d_p, d_q = mix(2 * d_xx, p, d_xy, q), mix(d_xy, p, 2 * d_yy, q)
        d_local_p, d_local_q = times(d_p, size), times(d_q, size)

        # To the rotation matrix, row by row, then to the quaternion before it was normalised.
        r0 = mix(row_p[0], d_local_p, row_q[0], d_local_q)
        r1 = mix(row_p[1], d_local_p, row_q[1], d_local_q)
        r2 = mix(row_p[2], d_local_p, row_q[2], d_local_q)
        skew_x, skew_y, skew_z = r2[1] - r1[2], r0[2] - r2[0], r1[0] - r0[1]
        sum_xy, sum_xz, sum_yz = r0[1] + r1[0], r0[2] + r2[0], r1[2] + r2[1]
        d_w = qx * skew_x + qy * skew_y + qz * skew_z
        d_x = qw * skew_x + qy * sum_xy + qz * sum_xz - 2 * qx * (r1[1] + r2[2])
        d_y = qw * skew_y + qx * sum_xy + qz * sum_yz - 2 * qy * (r0[0] + r2[2])
        d_z = qw * skew_z + qx * sum_xz + qy * sum_yz - 2 * qz * (r0[0] + r1[1])
        along = d_w * qw + d_x * qx + d_y * qy + d_z * qz
        twice = 2 * inverse_norm
        d_quat = (
            twice * (d_w - along * qw),
            twice * (d_x - along * qx),
            twice * (d_y - along * qy),
            twice * (d_z - along * qz),
        )

        # To the mean: through the centre, the depth and the Jacobian. A clamped slope passes nothing.
        d_row_p, d_row_q = apply(rotation, d_local_p), apply(rotation, d_local_q)
        through_x = where(slope_x == x * inverse_z, inverse_z * dot(d_row_p, axes[2]), 0.0)
        through_y = where(slope_y == y * inverse_z, inverse_z * dot(d_row_q, axes[2]), 0.0)
        d_slope_x, d_slope_y = (
            fx * (load(incoming, X * LANES) - through_x),
            fy * (load(incoming, Y * LANES) - through_y),
        )
        through_z = dot(d_row_p, row_p) + dot(d_row_q, row_q) + (d_slope_x * x + d_slope_y * y) * inverse_z
        d_depth = load(incoming, DEPTH * LANES) - through_z * inverse_z
        d_mean = apply_transposed(axes, (d_slope_x * inverse_z, d_slope_y * inverse_z, d_depth))
        d_size = mix(1.0, times(d_p, local_p), 1.0, times(d_q, local_q))
        d_color = load(incoming, RED * LANES), load(incoming, GREEN * LANES), load(incoming, BLUE * LANES)

        is_splat = load(incoming, SPLAT_SIZE * LANES) > 0.0
        for k, value in enumerate((*d_mean, *d_quat, *d_size, load(incoming, OPACITY * LANES), *d_color)):
            at = k * gradients.shape[1] + first
            store(gradients, at, load(gradients, at) + where(is_splat, value, 0.0))
