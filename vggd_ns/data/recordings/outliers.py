"""Records that stand out from those around them."""

import bisect
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float, Int64

from vggd_ns.data.recordings.poses import Poses, is_known
from vggd_ns.data.timing import Times

MAX_OUTLIERS = 0.25
"""The share of records beyond which the fault is the whole stream's."""
_NEIGHBOURS = 4
_PAIRS = list(combinations(range(_NEIGHBOURS), 2))
_NEAREST_PAIR = [(1, 2)]
"""The two neighbours that are next to a pose."""
_LEVER = 5.0
"""Metres. A rotation counts by how far it moves a point at this distance."""
_MIN_JUMP = 1.0
"""Metres."""
_MAX_ACCELERATION = 30.0
"""Metres a second squared, of such a point."""


def in_order(times: Times) -> Bool[np.ndarray, " record"]:
    """The most records whose times do not fall: a longest non-decreasing subsequence."""
    if (np.diff(times) >= 0).all():
        return np.ones(len(times), bool)
    tails: list[int] = []
    lengths = []
    for time in times.tolist():
        length = bisect.bisect_right(tails, time)
        tails[length : length + 1] = [time]
        lengths.append(length)
    chosen = np.zeros(len(times), bool)
    wanted = len(tails) - 1
    for record in reversed(range(len(times))):
        if lengths[record] == wanted:
            chosen[record] = True
            wanted -= 1
    return chosen


def pose_jumps(times: Times, poses: Poses) -> Bool[np.ndarray, " record"]:
    """The poses that no two of their neighbours predict at constant velocity.

    A lasting step, as at a loop closure, is predicted from one side and so is no jump. Unknown poses are passed over.
    """
    jumps = np.zeros(len(times), bool)
    known = np.flatnonzero(is_known(poses))
    if len(known) <= _NEIGHBOURS:
        return jumps
    seconds = (times[known] - times[known[0]]) / 1e6
    points = poses[known, :3, 3:] + _LEVER * poses[known, :3, :3]
    rows = np.arange(len(known))
    window = (rows - _NEIGHBOURS // 2).clip(0, len(known) - _NEIGHBOURS - 1)[:, None] + np.arange(_NEIGHBOURS + 1)
    neighbours = window[window != rows[:, None]].reshape(-1, _NEIGHBOURS)
    if _errors(seconds, points, neighbours[:, _NEAREST_PAIR])[0].max() <= _MIN_JUMP:  # Nearly always.
        return jumps
    errors, spans = _errors(seconds, points, neighbours[:, _PAIRS])
    excess = errors.min(1) - _MAX_ACCELERATION / 2 * np.median(spans, axis=1)
    # A timestamp's jitter moves a pose by a part of a step.
    step = np.median(np.linalg.norm(np.diff(poses[known, :3, 3], axis=0), axis=1))
    found = excess > max(_MIN_JUMP, step / 2)
    jumps[known] = found if found.mean() <= MAX_OUTLIERS else False
    return jumps


def _errors(
    seconds: Float[np.ndarray, " record"],
    points: Float[np.ndarray, "record 3 point"],
    pairs: Int64[np.ndarray, "record pair 2"],
) -> tuple[Float[np.ndarray, "record pair"], Float[np.ndarray, "record pair"]]:
    """How far each pair of other records misses a record's points, and the product of its two times to them."""
    first, second = pairs[..., 0], pairs[..., 1]
    since_first, since_second = seconds[:, None] - seconds[first], seconds[:, None] - seconds[second]
    shares = since_first / (since_first - since_second).clip(min=1e-6)
    start, end = points.take(first, axis=0), points.take(second, axis=0)
    squares = np.square(start + shares[..., None, None] * (end - start) - points[:, None])
    lengths = squares[:, :, 0] + squares[:, :, 1] + squares[:, :, 2]  # NumPy is slow to reduce so short an axis.
    return np.sqrt(np.maximum.reduce([*lengths.transpose(2, 0, 1)])), np.abs(since_first * since_second)
