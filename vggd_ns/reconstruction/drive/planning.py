"""Cutting a drive into stretches, and choosing its keyframes and held-out frames."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from vggd_ns.data.timing import odometer

Positions = Float[np.ndarray, "frame 3"]


def held_out_frames(count: int, every: int) -> range:
    """One frame in `every`, from the middle of the first group. A single frame has none."""
    return range(min(every, count) // 2, count, every) if count > 1 else range(0)


@dataclass(frozen=True)
class Part:
    core: range
    """The frames that a stretch is shown for."""
    frames: range
    """Those that it is fitted to."""


@dataclass(frozen=True)
class Planning:
    stretch_metres: float = 70.0
    stretch_frames: int = 100
    """A stretch has at most so much path and so many frames, besides its overlap."""
    overlap_metres: float = 6.0
    overlap_frames: int = 10
    """On each side, whichever is less."""
    keyframe_metres: float = 1.5
    keyframe_seconds: float = 0.45
    """A keyframe follows after either. Only keyframes go through the network."""
    unboxed_keyframe_seconds: float = 0.15
    """Without boxes, since keyframes must then show what moves."""
    knot_metres: float = 0.3
    """Between the places at which a camera has an exposure and a pose error of its own."""

    def parts(self, positions: Positions) -> list[Part]:
        """Of about equal work."""
        metres = odometer(positions)
        work = np.cumsum(np.maximum(np.diff(metres, prepend=metres[0]) / self.stretch_metres, 1 / self.stretch_frames))
        count = math.ceil(work[-1] - 1e-9)
        cuts = sorted({0, *np.searchsorted(work, work[-1] * np.arange(1, count) / count).tolist(), len(positions)})
        parts = []
        for first, end in itertools.pairwise(cuts):
            before = int(np.searchsorted(metres, metres[first] - self.overlap_metres))
            after = int(np.searchsorted(metres, metres[end - 1] + self.overlap_metres, "right"))
            frames = range(max(before, first - self.overlap_frames), min(after, end + self.overlap_frames))
            parts.append(Part(range(first, end), frames))
        return parts

    def keyframes(self, positions: Positions, times: Sequence[float], has_boxes: bool) -> list[int]:
        """The first and the last frame are among them."""
        seconds = self.keyframe_seconds if has_boxes else self.unboxed_keyframe_seconds
        return sorted({*_spaced(positions, times, self.keyframe_metres, seconds), len(times) - 1})

    def knots(self, positions: Positions, times: Sequence[float]) -> list[int]:
        return _spaced(positions, times, self.knot_metres, math.inf)


def _spaced(positions: Positions, times: Sequence[float], metres: float, seconds: float) -> list[int]:
    chosen = [0]
    for number, (position, time) in enumerate(zip(positions, times)):
        if math.dist(position, positions[chosen[-1]]) >= metres or time - times[chosen[-1]] >= seconds:
            chosen.append(number)
    return chosen
