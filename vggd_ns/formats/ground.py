"""The ground's height around a point, which keeps the page's camera above the road."""

from dataclasses import dataclass

import numpy as np
import scipy
from jaxtyping import Float

_CELL = 2.0
"""Metres."""
_CELLS = 41
"""Along each side."""
_OPENING = 5
"""Cells. Whatever stands on the ground and is narrower than this is removed."""
_LOW_QUANTILE = 0.1
_MAX_SLOPE = 0.2
"""Points that rise more steeply from the centre are tree tops, walls or sky."""


@dataclass(frozen=True)
class Ground:
    to_grid: list[list[float]]
    """4 x 4. A point's row and column in `heights`, and its height in metres."""
    heights: list[list[float]]


def estimate_ground(
    points: Float[np.ndarray, "point 3"], centre: Float[np.ndarray, "3"], up: Float[np.ndarray, "3"]
) -> Ground | None:
    """A morphological ground filter: a low quantile of the heights in each cell, then a grey opening.

    `centre` is a camera's position. Without points below or beside it, there is no ground.
    """
    _, *level_axes = np.linalg.svd(up[None])[2]
    to_grid = np.eye(4)
    to_grid[:3, :3] = [*np.divide(level_axes, _CELL), up]
    to_grid[:3, 3] = [_CELLS // 2, _CELLS // 2, 0] - to_grid[:3, :3] @ centre
    local = points @ to_grid[:3, :3].T + to_grid[:3, 3]
    offsets = local[:, :2] - _CELLS // 2
    is_low = local[:, 2] < _MAX_SLOPE * _CELL * np.linalg.norm(offsets, axis=1)
    local = local[is_low & (np.abs(offsets).max(1) < _CELLS / 2)]
    if not len(local):
        return None

    cells = local[:, :2].round().astype(int) @ [_CELLS, 1]
    order = np.lexsort((local[:, 2], cells))
    occupied, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    heights = np.full((_CELLS, _CELLS), np.nan)
    heights.flat[occupied] = local[order[starts + (_LOW_QUANTILE * counts).astype(int)], 2]

    # Cells that no camera sees, such as those under the car, take the nearest one's height.
    nearest = scipy.ndimage.distance_transform_edt(np.isnan(heights), return_distances=False, return_indices=True)
    opened = scipy.ndimage.grey_opening(heights[tuple(np.asarray(nearest))], size=_OPENING, mode="nearest")
    return Ground(to_grid.tolist(), opened.round(2).tolist())
