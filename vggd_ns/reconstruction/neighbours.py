"""Selecting a frame's temporal and stereo neighbours: by distance, so that a car that stands still adds none."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True)
class NeighbourConfig:
    count: int = 2
    """Temporal neighbours before a frame, and as many after it."""
    spacing: float = 2.5
    """Metres between them."""
    baselines: tuple[float, ...] = (1.2, 3.5)
    """Metres to the stereo neighbours. A near one shows near things much as the frame does; a far one is more exact."""
    min_distance: float = 0.2
    max_distance: float = 25.0
    max_seconds: float = 6.0
    """Light and traffic change, also while the car stands."""


class Neighbours:
    def __init__(
        self,
        positions: Float[np.ndarray, "frame 3"],
        seconds: Float[np.ndarray, " frame"],
        reconstructed: Sequence[int],
        config: NeighbourConfig,
    ) -> None:
        """Temporal neighbours are among the frames that are `reconstructed` anyway. Stereo takes any frame's photos."""
        self._positions = positions.tolist()
        self._seconds = seconds.tolist()
        self._config = config
        self._keyframes = self._spaced(reconstructed, config.spacing)

    def is_keyframe(self, number: int) -> bool:
        """Whether it may be another frame's temporal neighbour."""
        return bisect_left(self._keyframes, number) < bisect_right(self._keyframes, number)

    def temporal(self, number: int) -> list[int]:
        """The nearest in time first."""
        first, last = bisect_left(self._keyframes, number), bisect_right(self._keyframes, number)
        count = self._config.count
        around = self._keyframes[max(first - count, 0) : first] + self._keyframes[last : last + count]
        near = [other for other in around if self._in_range(number, other)]
        useful = [other for other in near if self._distance(number, other) >= self._config.min_distance]
        return sorted(useful, key=lambda other: abs(other - number))

    def stereo(self, number: int) -> list[int]:
        """On each side, the first frame that is each baseline away."""
        found = set()
        for side in (range(number - 1, -1, -1), range(number + 1, len(self._positions))):
            near = list(takewhile(lambda other: self._in_range(number, other), side))
            for baseline in self._config.baselines:
                found.add(next((other for other in near if self._distance(number, other) >= baseline), number))
        return sorted(found - {number})

    def _in_range(self, number: int, other: int) -> bool:
        recent = abs(self._seconds[other] - self._seconds[number]) <= self._config.max_seconds
        return recent and self._distance(number, other) < self._config.max_distance

    def _distance(self, number: int, other: int) -> float:
        return math.dist(self._positions[number], self._positions[other])

    def _spaced(self, numbers: Iterable[int], spacing: float) -> list[int]:
        spaced: list[int] = []
        for number in numbers:
            if not spaced or self._distance(number, spaced[-1]) >= spacing:
                spaced.append(number)
        return spaced
