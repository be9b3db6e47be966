"""Compiled kernels that turn 3D Gaussians into 2D splats, and their gradients back. They follow gsplat 1.4.

A splat is a row of x, y, the conic (xx, xy, yy), opacity, red, green, blue and camera z.
A box is the pixels that it can reach: left, right, top, bottom, with right and bottom excluded.
Vectors are tuples, which numba keeps in registers.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float32, Float64, Int32
from numba import njit

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.gaussians import MIN_ALPHA

SPLAT_SIZE = 10
X, Y, XX, XY, YY, OPACITY, RED, GREEN, BLUE, DEPTH = range(SPLAT_SIZE)
TILE = 16
BLUR = 0.3
"""Square pixels added to the projected variance."""
FAR = 1e10

Vector = tuple[Any, Any, Any]
Matrix = tuple[Vector, Vector, Vector]
Camera = Float64[np.ndarray, " 19"]
_FX, _FY, _CX, _CY, _WIDTH, _HEIGHT, _NEAR = range(12, 19)

_kernel = njit(nogil=True, cache=True, error_model="numpy")


def pack(cameras: Cameras, near: float) -> Float64[np.ndarray, "view 19"]:
    """Each camera as its world-to-camera rows, fx, fy, cx, cy, width, height and near plane."""
    shared = np.tile([cameras.width, cameras.height, near], (len(cameras), 1))
    pose = cameras.world_to_camera[:, :3].flatten(1)
    return np.hstack([pose.numpy(), cameras.focal.numpy(), cameras.principal_point.numpy(), shared])


@_kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_kernel
def _times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@_kernel
def _mix(s: float, a: Vector, t: float, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@_kernel
def _apply(rows: Matrix, a: Vector) -> Vector:
    return _dot(rows[0], a), _dot(rows[1], a), _dot(rows[2], a)


@_kernel
def _apply_transposed(rows: Matrix, a: Vector) -> Vector:
    return _mix(1.0, _mix(a[0], rows[0], a[1], rows[1]), a[2], rows[2])


@_kernel
def _row(array: Float32[np.ndarray, "gaussian 3"], i: int) -> Vector:
    return np.float64(array[i, 0]), np.float64(array[i, 1]), np.float64(array[i, 2])


@_kernel
def _view(c: Camera) -> tuple[Matrix, Vector]:
    return ((c[0], c[1], c[2]), (c[4], c[5], c[6]), (c[8], c[9], c[10])), (c[3], c[7], c[11])


@_kernel
def _unit_quaternion(quats: Float32[np.ndarray, "gaussian 4"], i: int) -> tuple[float, float, float, float, float]:
    """The unit quaternion, and the factor that made it so."""
    w, x, y = _row(quats, i)
    z = quats[i, 3]
    inverse = 1.0 / max(math.sqrt(w * w + x * x + y * y + z * np.float64(z)), 1e-12)
    return w * inverse, x * inverse, y * inverse, z * inverse, inverse


@_kernel
def _rotation(w: float, x: float, y: float, z: float) -> Matrix:
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )


@_kernel
def _clamp_slope(slope: float, focal: float, centre: float, side: float) -> float:
    """The Jacobian is taken no further out than 15% of the image beyond its edge."""
    return min(max(slope, (-0.15 * side - centre) / focal), (1.15 * side - centre) / focal)


@_kernel
def _span(centre: float, radius: float, reach: float, side: float) -> tuple[int, int]:
    """The pixels within `reach` that also lie in a tile within `radius`, as gsplat draws only those."""
    low = max(np.floor((centre - radius) / TILE) * TILE, np.ceil(centre - reach - 0.5), 0.0)
    high = min(np.ceil((centre + radius) / TILE) * TILE, np.floor(centre + reach - 0.5) + 1, side)
    if not (low < high and centre + radius > 0 and centre - radius < side):
        return 0, 0
    return int(low), int(high)


@_kernel
def project(
    means: Float32[np.ndarray, "gaussian 3"],
    quats: Float32[np.ndarray, "gaussian 4"],
    scales: Float32[np.ndarray, "gaussian 3"],
    opacities: Float32[np.ndarray, " gaussian"],
    colors: Float32[np.ndarray, "gaussian 3"],
    camera: Camera,
    first: int,
    end: int,
) -> tuple[Int32[np.ndarray, " splat"], Float32[np.ndarray, "splat 10"], Int32[np.ndarray, "splat 4"]]:
    """Which of the Gaussians `first` to `end` reach a pixel, with their splats and boxes."""
    end = min(end, len(means))
    sources = np.empty(end - first, np.int32)
    splats = np.empty((end - first, SPLAT_SIZE), np.float32)
    boxes = np.empty((end - first, 4), np.int32)
    axes, shift = _view(camera)
    fx, fy, cx, cy, width, height = camera[_FX], camera[_FY], camera[_CX], camera[_CY], camera[_WIDTH], camera[_HEIGHT]
    steepest = max(abs(cx), abs(width - cx)) / fx + max(abs(cy), abs(height - cy)) / fy
    stretch = 3 * max(fx, fy) * (1 + steepest + 0.15 * (width / fx + height / fy))
    count = 0
    for i in range(first, end):
        x, y, z = _mix(1.0, _apply(axes, _row(means, i)), 1.0, shift)
        if not (camera[_NEAR] <= z <= FAR and opacities[i] >= MIN_ALPHA):
            continue
        size, inverse_z = _row(scales, i), 1 / z
        u, v = fx * x * inverse_z + cx, fy * y * inverse_z + cy
        bound = stretch * max(abs(size[0]), abs(size[1]), abs(size[2])) * inverse_z + 3  # never under the radius
        if not (-bound < u < width + bound and -bound < v < height + bound):
            continue

        # The 2D covariance is the Gram matrix of p and q: the Jacobian's rows, in the Gaussian's scaled axes.
        qw, qx, qy, qz, _ = _unit_quaternion(quats, i)
        rotation = _rotation(qw, qx, qy, qz)
        slope_x, slope_y = _clamp_slope(x * inverse_z, fx, cx, width), _clamp_slope(y * inverse_z, fy, cy, height)
        p = _times(_apply_transposed(rotation, _mix(fx * inverse_z, axes[0], -fx * inverse_z * slope_x, axes[2])), size)
        q = _times(_apply_transposed(rotation, _mix(fy * inverse_z, axes[1], -fy * inverse_z * slope_y, axes[2])), size)
        xx, xy, yy = _dot(p, p) + BLUR, _dot(p, q), _dot(q, q) + BLUR
        determinant = xx * yy - xy * xy
        if not 0 < determinant < math.inf:
            continue

        middle = (xx + yy) / 2
        radius = np.ceil(3 * math.sqrt(middle + math.sqrt(max(0.01, middle * middle - determinant))))
        fade = 2 * math.log(opacities[i] / MIN_ALPHA) + 1e-4
        left, right = _span(u, radius, math.sqrt(fade * xx), width)
        top, bottom = _span(v, radius, math.sqrt(fade * yy), height)
        if left == right or top == bottom:
            continue
        sources[count] = i
        boxes[count, 0], boxes[count, 1], boxes[count, 2], boxes[count, 3] = left, right, top, bottom
        splats[count, X], splats[count, Y], splats[count, DEPTH], splats[count, OPACITY] = u, v, z, opacities[i]
        splats[count, XX], splats[count, XY], splats[count, YY] = yy / determinant, -xy / determinant, xx / determinant
        splats[count, RED], splats[count, GREEN], splats[count, BLUE] = colors[i, 0], colors[i, 1], colors[i, 2]
        count += 1
    return sources[:count].copy(), splats[:count].copy(), boxes[:count].copy()


@_kernel
def project_backward(
    means: Float32[np.ndarray, "gaussian 3"],
    quats: Float32[np.ndarray, "gaussian 4"],
    scales: Float32[np.ndarray, "gaussian 3"],
    camera: Camera,
    sources: Int32[np.ndarray, " splat"],
    d_splats: Float32[np.ndarray, "splat 10"],
    gradients: tuple[np.ndarray, ...],
) -> None:
    """Add the splats' gradients to those of their Gaussians."""
    d_means, d_quats, d_scales, d_opacities, d_colors = gradients
    axes, shift = _view(camera)
    fx, fy = camera[_FX], camera[_FY]
    for n in range(len(sources)):
        i = sources[n]
        d_opacities[i] += d_splats[n, OPACITY]
        x, y, z = _mix(1.0, _apply(axes, _row(means, i)), 1.0, shift)
        size, inverse_z = _row(scales, i), 1 / z
        qw, qx, qy, qz, inverse_norm = _unit_quaternion(quats, i)
        rotation = _rotation(qw, qx, qy, qz)
        slope_x = _clamp_slope(x * inverse_z, fx, camera[_CX], camera[_WIDTH])
        slope_y = _clamp_slope(y * inverse_z, fy, camera[_CY], camera[_HEIGHT])
        row_p = _mix(fx * inverse_z, axes[0], -fx * inverse_z * slope_x, axes[2])
        row_q = _mix(fy * inverse_z, axes[1], -fy * inverse_z * slope_y, axes[2])
        local_p, local_q = _apply_transposed(rotation, row_p), _apply_transposed(rotation, row_q)
        p, q = _times(local_p, size), _times(local_q, size)
        xx, xy, yy = _dot(p, p) + BLUR, _dot(p, q), _dot(q, q) + BLUR
        inverse_determinant = 1 / (xx * yy - xy * xy)
        a, b, c = yy * inverse_determinant, -xy * inverse_determinant, xx * inverse_determinant

        # From the conic to the covariance, which is its inverse, and on to p and q.
        d_a, d_b, d_c = d_splats[n, XX], d_splats[n, XY], d_splats[n, YY]
        d_xx = -(a * a * d_a + a * b * d_b + b * b * d_c)
        d_xy = -(2 * a * b * d_a + (a * c + b * b) * d_b + 2 * b * c * d_c)
        d_yy = -(b * b * d_a + b * c * d_b + c * c * d_c)
        d_p, d_q = _mix(2 * d_xx, p, d_xy, q), _mix(d_xy, p, 2 * d_yy, q)
        d_local_p, d_local_q = _times(d_p, size), _times(d_q, size)

        # To the rotation matrix, row by row, then to the quaternion before it was normalised.
        r0 = _mix(row_p[0], d_local_p, row_q[0], d_local_q)
        r1 = _mix(row_p[1], d_local_p, row_q[1], d_local_q)
        r2 = _mix(row_p[2], d_local_p, row_q[2], d_local_q)
        skew_x, skew_y, skew_z = r2[1] - r1[2], r0[2] - r2[0], r1[0] - r0[1]
        sum_xy, sum_xz, sum_yz = r0[1] + r1[0], r0[2] + r2[0], r1[2] + r2[1]
        d_w = qx * skew_x + qy * skew_y + qz * skew_z
        d_x = qw * skew_x + qy * sum_xy + qz * sum_xz - 2 * qx * (r1[1] + r2[2])
        d_y = qw * skew_y + qx * sum_xy + qz * sum_yz - 2 * qy * (r0[0] + r2[2])
        d_z = qw * skew_z + qx * sum_xz + qy * sum_yz - 2 * qz * (r0[0] + r1[1])
        along = d_w * qw + d_x * qx + d_y * qy + d_z * qz
        d_quats[i, 0] += 2 * inverse_norm * (d_w - along * qw)
        d_quats[i, 1] += 2 * inverse_norm * (d_x - along * qx)
        d_quats[i, 2] += 2 * inverse_norm * (d_y - along * qy)
        d_quats[i, 3] += 2 * inverse_norm * (d_z - along * qz)

        # To the mean: through the centre, the depth and the Jacobian. A clamped slope passes nothing.
        d_row_p, d_row_q = _apply(rotation, d_local_p), _apply(rotation, d_local_q)
        d_slope_x, d_slope_y = fx * d_splats[n, X], fy * d_splats[n, Y]
        if slope_x == x * inverse_z:
            d_slope_x -= fx * inverse_z * _dot(d_row_p, axes[2])
        if slope_y == y * inverse_z:
            d_slope_y -= fy * inverse_z * _dot(d_row_q, axes[2])
        through_z = _dot(d_row_p, row_p) + _dot(d_row_q, row_q) + (d_slope_x * x + d_slope_y * y) * inverse_z
        d_depth = d_splats[n, DEPTH] - through_z * inverse_z
        d_mean = _apply_transposed(axes, (d_slope_x * inverse_z, d_slope_y * inverse_z, d_depth))
        d_size = _mix(1.0, _times(d_p, local_p), 1.0, _times(d_q, local_q))
        for k in range(3):
            d_means[i, k] += d_mean[k]
            d_scales[i, k] += d_size[k]
            d_colors[i, k] += d_splats[n, RED + k]
