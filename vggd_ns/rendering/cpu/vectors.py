"""3-vectors for compiled kernels: tuples of numbers or of lanes, which numba keeps in registers."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float32
from numba import njit

Vector = tuple[Any, Any, Any]
Matrix = tuple[Vector, Vector, Vector]

_kernel = njit(nogil=True, cache=True, error_model="numpy", forceinline=True)


@_kernel
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_kernel
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@_kernel
def mix(s: Any, a: Vector, t: Any, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@_kernel
def apply(rows: Matrix, a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@_kernel
def apply_transposed(rows: Matrix, a: Vector) -> Vector:
    return mix(1.0, mix(a[0], rows[0], a[1], rows[1]), a[2], rows[2])


@_kernel
def row_of(array: Float32[np.ndarray, "gaussian 3"], i: int) -> Vector:
    return np.float64(array[i, 0]), np.float64(array[i, 1]), np.float64(array[i, 2])


@_kernel
def unit_quaternion(quats: Float32[np.ndarray, "gaussian 4"], i: int) -> tuple[float, float, float, float, float]:
    """The unit quaternion, and the factor that made it so."""
    w, x, y = row_of(quats, i)
    z = quats[i, 3]
    inverse = 1.0 / max(math.sqrt(w * w + x * x + y * y + z * np.float64(z)), 1e-12)
    return w * inverse, x * inverse, y * inverse, z * inverse, inverse


@_kernel
def rotation_matrix(w: Any, x: Any, y: Any, z: Any) -> Matrix:
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )
