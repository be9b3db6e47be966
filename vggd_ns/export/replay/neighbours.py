"""Which frames of a drive help to draw another. They are chosen by distance, so a car that stands still adds none."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

_SPACING = 2.5
"""Metres between the frames that lend their depth and colours."""
_LENDERS = 2
"""Before a frame, and as many after it."""
_BASELINES = (1.2, 3.5)
"""Metres to the frames for stereo. A near one shows near things much as the frame does, and a far one tells more."""
_STEP = 0.2
_FARTHEST = 25.0


class Neighbours:
    def __init__(self, positions: Float[np.ndarray, "frame 3"], replayed: Sequence[int]) -> None:
        """Only `replayed` frames lend, since they are reconstructed anyway. Stereo needs only photos, of any frame."""
        self._positions = positions.tolist()
        self._lenders = self._spaced(replayed, _SPACING)
        self._steps = self._spaced(range(len(positions)), _STEP)

    def lenders(self, number: int) -> list[int]:
        """The nearest in time first."""
        first, last = bisect_left(self._lenders, number), bisect_right(self._lenders, number)
        around = self._lenders[max(first - _LENDERS, 0) : first] + self._lenders[last : last + _LENDERS]
        near = [other for other in around if self._distance(number, other) < _FARTHEST]
        return sorted(near, key=lambda other: abs(other - number))

    def partners(self, number: int) -> list[int]:
        """For stereo: on each side, the first frame that is each baseline away."""
        first, last = bisect_left(self._steps, number), bisect_right(self._steps, number)
        found = set()
        for side in (range(first - 1, -1, -1), range(last, len(self._steps))):
            for baseline in _BASELINES:
                others = (self._steps[step] for step in side)
                found.add(next((other for other in others if self._distance(number, other) >= baseline), number))
        return sorted(other for other in found - {number} if self._distance(number, other) < _FARTHEST)

    def _distance(self, number: int, other: int) -> float:
        return math.dist(self._positions[number], self._positions[other])

    def _spaced(self, numbers: Iterable[int], spacing: float) -> list[int]:
        spaced: list[int] = []
        for number in numbers:
            if not spaced or self._distance(number, spaced[-1]) >= spacing:
                spaced.append(number)
        return spaced
