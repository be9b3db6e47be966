"""Heights for poses that have none. nuScenes' z is always 0, but its rotations hold the slope of the road."""

import numpy as np
from jaxtyping import Float

_STEEPEST = np.cos(np.radians(30))


def climb(before: Float[np.ndarray, "*step 4 4"], after: Float[np.ndarray, "*step 4 4"]) -> Float[np.ndarray, "*step"]:
    """The metres that a car rises between two poses: it moves at right angles to its mean up."""
    up = before[..., :3, 2] + after[..., :3, 2]
    step = after[..., :2, 3] - before[..., :2, 3]
    return -(up[..., :2] * step).sum(-1) / up[..., 2]


def heights_from_pitch(ego_to_world: Float[np.ndarray, "pose 4 4"]) -> Float[np.ndarray, " pose"] | None:
    """From 0 at the first pose. None if the poses have heights of their own, or if their world's z is not up."""
    if ego_to_world[:, 2, 3].any() or ego_to_world[:, 2, 2].min() < _STEEPEST:
        return None
    heights = np.concatenate([[0], climb(ego_to_world[:-1], ego_to_world[1:]).cumsum()])
    return heights if heights.any() else None
