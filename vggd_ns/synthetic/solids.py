"""The solids that a street is built from, and the tree of boxes through which a ray finds them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from jaxtyping import Float64, Int64

from vggd_ns.synthetic.kernels import Vector, kernel

BOX, GABLE, CYLINDER, ELLIPSOID, CROWN, BODY, RAILING, ROUNDED = range(8)
"""Shapes. A gable's ridge lies along x and a cylinder's axis along z. A crown is leaves, and a body a car's.
`ROUNDED` is a box with rounded edges."""
PLAIN, MASONRY, FACADE, LEAVES, COACHWORK, WHEEL, SIGN, TURF, SHADE, LAMP, GLASS, CAB, CARGO = range(13)
"""Materials. Shade is the ground under a vehicle. A cab is a lorry's, or the whole of a bus."""

STYLE_LENGTH = 6
SOLID = np.dtype(
    [
        ("centre", "f8", 3),
        ("axes", "f8", (3, 3)),
        ("half", "f8", 3),
        ("color", "f8", 3),
        ("style", "f8", STYLE_LENGTH),
        ("shape", "i8"),
        ("material", "i8"),
        ("pole_or_sign", "i8"),
    ]
)
"""The rows of `axes` are the solid's own. What `style` means depends on its shape and material."""
NODE = np.dtype([("low", "f8", 3), ("high", "f8", 3), ("first", "i8"), ("count", "i8"), ("axis", "i8")])
"""A leaf holds `count` solids from `first`. Any other node has none, and its two children are at `first`."""
_LEAF = 2


class Solids:
    """A growing list."""

    def __init__(self) -> None:
        self._rows: list[tuple[float, ...]] = []
        self._poles_and_signs: list[int] = []

    def __len__(self) -> int:
        return len(self._rows)

    @contextmanager
    def poles_and_signs(self) -> Iterator[None]:
        """Label the solids that are added meanwhile."""
        first = len(self._rows)
        yield
        self._poles_and_signs.extend(range(first, len(self._rows)))

    def add(
        self,
        shape: int,
        material: int,
        centre: Vector,
        size: Vector,
        color: Vector,
        turn: Vector = (0, 0, 0),
        style: tuple[float, ...] = (),
    ) -> None:
        """`turn` is yaw, pitch (nose up) and roll, in radians."""
        padding = (0,) * (STYLE_LENGTH - len(style))
        self._rows.append((shape, material, *centre, *size, *color, *turn, *style, *padding))

    def packed(self) -> tuple[np.ndarray, np.ndarray]:
        """The solids, in the order of their tree, and its nodes."""
        solids = self.records()
        order, nodes = tree_of(solids)
        return solids[order], nodes

    def records(self) -> np.ndarray:
        """The solids, in the order in which they were added."""
        shape, material, centre, size, color, turn, style = np.split(np.array(self._rows), [1, 2, 5, 8, 11, 14], axis=1)
        solids = np.zeros(len(self._rows), SOLID)
        solids["shape"], solids["material"] = shape[:, 0], material[:, 0]
        solids["centre"], solids["half"], solids["axes"] = centre, size / 2, _axes(*turn.T)
        solids["color"], solids["style"] = color, style
        solids["pole_or_sign"][self._poles_and_signs] = 1
        return solids


def tree_of(solids: np.ndarray) -> tuple[Int64[np.ndarray, " solid"], np.ndarray]:
    """The order in which the tree's leaves hold the solids, and its nodes."""
    reach = np.einsum("nij,ni->nj", np.abs(solids["axes"]), solids["half"])
    nodes = np.zeros(2 * len(solids), NODE)
    order = np.arange(len(solids))
    _grow_tree(solids["centre"] - reach, solids["centre"] + reach, nodes, order)
    return order, nodes


def _axes(yaw: np.ndarray, pitch: np.ndarray, roll: np.ndarray) -> Float64[np.ndarray, "solid 3 3"]:
    forward = np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], axis=1)
    level_left = np.stack([-np.sin(yaw), np.cos(yaw), np.zeros_like(yaw)], axis=1)
    left = np.cos(roll)[:, None] * level_left + np.sin(roll)[:, None] * np.cross(forward, level_left)
    return np.stack([forward, left, np.cross(forward, left)], axis=1)


@kernel
def _grow_tree(
    low: Float64[np.ndarray, "solid 3"],
    high: Float64[np.ndarray, "solid 3"],
    nodes: np.ndarray,
    order: Int64[np.ndarray, " solid"],
) -> None:
    """Split each node at its solids' mean, along the axis on which they spread most. Fills `nodes`; sorts `order`."""
    nodes[0].count, used, number = len(order), 1, 0
    while number < used:
        node = nodes[number]
        first = node.first
        count = node.count
        widest = -1.0
        split = 0.0
        number += 1
        for axis in range(3):
            least = np.inf
            most = -np.inf
            total = 0.0
            squares = 0.0
            for place in range(first, first + count):
                start, end = low[order[place], axis], high[order[place], axis]
                least, most = min(least, start), max(most, end)
                total = total + start + end
                squares = squares + (start + end) ** 2
            node.low[axis], node.high[axis] = least, most
            if squares - total**2 / count > widest:
                widest, split, node.axis = squares - total**2 / count, total / count, axis
        if count <= _LEAF:
            continue
        lower = 0
        for place in range(first, first + count):
            if low[order[place], node.axis] + high[order[place], node.axis] < split:
                order[place], order[first + lower] = order[first + lower], order[place]
                lower += 1
        if lower == 0 or lower == count:
            lower = count // 2
        nodes[used].first, nodes[used].count = first, lower
        nodes[used + 1].first, nodes[used + 1].count = first + lower, count - lower
        node.first, node.count = used, 0
        used += 2
