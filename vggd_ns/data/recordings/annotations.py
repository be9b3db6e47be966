"""A scene's boxes, at any time."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int64, Shaped

from vggd_ns.data.recordings.poses import Rows, blended, matrices
from vggd_ns.data.records import Box
from vggd_ns.data.timing import MAX_PAUSE, Times


@dataclass(frozen=True, eq=False)
class Annotations:
    """One row for each box, in the world."""

    moments: Times
    """All that were annotated, with boxes or without."""
    times: Int64[np.ndarray, " box"]
    tracks: Shaped[np.ndarray, " box"]
    categories: Shaped[np.ndarray, " box"]
    poses: Rows
    sizes: Float[np.ndarray, "box 3"]
    """Length, width and height."""

    def at(self, time: int) -> list[Box]:
        """Those of the nearest moment. Between moments, each moves toward its track's box in the next nearest."""
        if not len(self.moments):
            return []
        after = int(np.searchsorted(self.moments, time).clip(1, len(self.moments) - 1))
        near, far = sorted((self.moments[max(after - 1, 0)], self.moments[after]), key=lambda at: abs(at - time))
        if abs(near - time) > MAX_PAUSE:
            return []
        rows = np.flatnonzero(self.times == near)
        poses = self.poses[rows]
        if near != time and near != far:
            share = (time - near) / (far - near)
            if share < -1.5:  # Long past the annotated part.
                return []
            followed = {self.tracks[row]: row for row in np.flatnonzero(self.times == far)}
            partners = np.array([followed.get(self.tracks[row], row) for row in rows], int)
            poses = blended(poses, self.poses[partners], np.full(len(rows), share))
        return [
            Box(str(self.tracks[row]), str(self.categories[row]), pose, tuple(self.sizes[row].tolist()))
            for row, pose in zip(rows, torch.from_numpy(matrices(poses)))
        ]
