"""Which part of which drive a split holds, in terms that outlive a move, a new name and another layout."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from vggd_ns.data.timing import Times

DATED = "dated"
"""The identity of a drive whose clock gives the date: its times and its pace say which it is."""


@dataclass
class DriveSegment:
    name: str
    """The scene's, for messages. It is never compared."""
    identity: str
    """`dated`, or else a digest of the drive's first image."""
    first: float
    last: float
    """Seconds, on the drive's clock."""
    odometer: list[float] = field(default_factory=list)
    """Metres driven, at even steps from `first` to `last`."""

    @staticmethod
    def of(name: str, identity: str, times: Times, path: Float[np.ndarray, " frame"]) -> "DriveSegment":
        seconds = times / 1e6
        steps = np.linspace(seconds[0], seconds[-1], int(min(seconds[-1] - seconds[0], 200)) + 2)
        metres = np.interp(steps, seconds, path - path[0]).round(1)
        return DriveSegment(name, identity, float(seconds[0]), float(seconds[-1]), metres.tolist())

    def overlaps(self, other: "DriveSegment") -> bool:
        """Whether the two share frames. Scenes cut from one log may touch, and two cars may be out at one time."""
        if self.identity != other.identity:
            return False
        start = max(self.first, other.first)
        end = min(self.last, other.last)
        shorter = min(self.last - self.first, other.last - other.first)
        if end - start < min(0.25, shorter - 0.1):
            return False
        if self.identity != DATED:
            return True
        ours = self._driven(start, end)
        theirs = other._driven(start, end)
        return abs(ours - theirs) < 2 + 0.1 * max(ours, theirs)

    def odometer_at(self, seconds: Float[np.ndarray, " time"]) -> Float[np.ndarray, " time"]:
        metres = self.odometer or [0.0]
        return np.interp(seconds, np.linspace(self.first, self.last, len(metres)), metres)

    def _driven(self, start: float, end: float) -> float:
        at_start, at_end = self.odometer_at(np.array([start, end]))
        return float(at_end - at_start)
