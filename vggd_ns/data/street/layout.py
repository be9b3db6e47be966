"""What stands in a street. The road runs along x, with z up."""

import colorsys

import numpy as np
from jaxtyping import Float64

FACADE, PAINT, GLASS, POLE, FOLIAGE = range(5)
"""Materials. A pole is a cylinder, foliage an ellipsoid, and the others are boxes."""
LOW, HIGH, COLOR, MATERIAL = 0, 3, 6, 9
"""Where each field begins in a solid's row."""
KERB = 6.0
GROUP = 8
"""Solids that share a bounding box."""


def furnish(random: np.random.Generator, length: float) -> Float64[np.ndarray, "solid 10"]:
    """Buildings, parked cars, poles and trees along both sides, from 80 m before the drive to 80 m after it."""
    solids = []

    def color(saturation: float, low: float, high: float) -> tuple[float, ...]:
        return colorsys.hsv_to_rgb(random.random(), random.uniform(0.05, saturation), random.uniform(low, high))

    def add(side: int, xs: tuple, ys: tuple, zs: tuple, rgb: tuple, material: int) -> None:
        near, far = sorted(side * y for y in ys)
        solids.append([xs[0], near, zs[0], xs[1], far, zs[1], *rgb, material])

    for side in (1, -1):
        x = -80.0
        while x < length + 80:
            front, setback = random.uniform(8, 20), random.uniform(9, 14)
            add(
                side, (x, x + front), (setback, setback + 12), (0, random.uniform(4, 14)), color(0.45, 0.5, 0.9), FACADE
            )
            x += front + random.choice([0, 0, 3, 9])
        x = -45 + random.uniform(0, 6)
        while x < length + 45:
            kind = random.random()
            if kind < 0.55:
                paint = color(0.9, 0.25, 0.9)
                add(side, (x, x + 4.2), (4.0, 5.8), (0.22, 0.9), paint, PAINT)
                add(side, (x + 0.9, x + 3.2), (4.15, 5.65), (0.9, 1.45), paint, GLASS)
                for axle in (x + 0.5, x + 3.1):
                    add(side, (axle, axle + 0.6), (3.97, 5.83), (0, 0.55), (0.07, 0.07, 0.08), PAINT)
            elif kind < 0.8:
                add(side, (x, x + 0.35), (7.0, 7.35), (0, 3), (0.3, 0.22, 0.15), POLE)
                add(side, (x - 1.5, x + 1.85), (5.5, 8.85), (2.3, random.uniform(5, 7)), (0.25, 0.45, 0.18), FOLIAGE)
            else:
                add(side, (x, x + 0.22), (6.5, 6.72), (0, 6), (0.4, 0.42, 0.45), POLE)
                add(side, (x - 0.05, x), (6.2, 7.0), (2.3, 3.1), color(0.95, 0.7, 1), PAINT)
            x += random.uniform(5, 9)
    return np.array(solids)


def bounds(solids: Float64[np.ndarray, "solid 10"]) -> Float64[np.ndarray, "group 6"]:
    groups = np.split(solids, range(GROUP, len(solids), GROUP))
    return np.array([[*group[:, LOW:HIGH].min(0), *group[:, HIGH:COLOR].max(0)] for group in groups])
