"""What the compiled parts share: vectors as tuples, and noise."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

Vector = tuple[float, float, float]
Record = Any
"""A row of a structured array, whose fields numba reads as attributes."""
Function = TypeVar("Function", bound=Callable)

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz"}}
_LAST = 2**14 - 1
_RANDOM = np.random.RandomState(0).uniform(-1, 1, _LAST + 1).astype(np.float32)


def kernel(function: Function) -> Function:
    """Called from Python."""
    return cast(Function, njit(cache=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """Called only from kernels, and cached within them."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(**options)(function))


@inner
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inner
def times(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inner
def along(start: Vector, step: Vector, count: float) -> Vector:
    return start[0] + count * step[0], start[1] + count * step[1], start[2] + count * step[2]


@inner
def unit(a: Vector) -> Vector:
    return times(a, 1 / math.sqrt(dot(a, a) + 1e-18))


@inner
def ramp(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@inner
def mix(a: Vector, b: Vector, share: float) -> Vector:
    share = ramp(share)
    return along(times(a, 1 - share), b, share)


@inner
def fraction(value: float) -> float:
    return value - np.floor(value)


@inner
def _lattice(i: int, j: int, k: int) -> float:
    return float(_RANDOM[(i + 131 * j + 3571 * k) & _LAST])


@inner
def cell(u: float, v: float, w: float) -> float:
    """In -1..1, and the same throughout each unit cube."""
    return _lattice(math.floor(u), math.floor(v), math.floor(w))


@inner
def noise(u: float, v: float, layer: float) -> float:
    """Smooth, in -1..1, with features of size 1. Each whole `layer` is another pattern."""
    i, j, k = math.floor(u), math.floor(v), math.floor(layer)
    s, t = u - i, v - j
    s, t = s * s * (3 - 2 * s), t * t * (3 - 2 * t)
    near = _lattice(i, j, k) * (1 - s) + _lattice(i + 1, j, k) * s
    far = _lattice(i, j + 1, k) * (1 - s) + _lattice(i + 1, j + 1, k) * s
    return near * (1 - t) + far * t


@inner
def solid_noise(point: Vector, frequency: float) -> float:
    x, y, z = times(point, frequency)
    share = fraction(z)
    return noise(x, y, z) * (1 - share) + noise(x, y, z + 1) * share


@inner
def grain(u: float, v: float, size: float, footprint: float) -> float:
    """Noise at every scale from `size` down to the pixel's footprint."""
    total, weight = 0.0, 0.6
    for _ in range(5):
        if size < footprint:
            break
        total += weight * ramp(size / footprint - 1) * noise(u / size, v / size, 0.0)
        u, v = 0.8 * u + 0.6 * v, 0.8 * v - 0.6 * u
        size = size / 3.1
        weight = weight * 0.85
    return total


@inner
def stripe(offset: float, width: float, footprint: float) -> float:
    """The share of a pixel that a line covers, `offset` from its middle."""
    return ramp((0.5 * (width + footprint) - abs(offset)) / footprint) * min(width / footprint, 1.0)
