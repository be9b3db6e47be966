"""From timestamps to frames, and from frames to bins."""

import numpy as np
from jaxtyping import Float, Int64

Times = Int64[np.ndarray, " record"]
"""Microseconds, rising."""

MAX_PAUSE = 1_000_000
_MAX_MISMATCH = 100_000


def _nearest(times: Times, wanted: Int64[np.ndarray, " wanted"]) -> Int64[np.ndarray, " wanted"]:
    after = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    return np.where(np.abs(times[before] - wanted) <= np.abs(times[after] - wanted), before, after)


def match(leader: Times, times: Times, key_pairs: Int64[np.ndarray, "key 2"]) -> Int64[np.ndarray, " leader"]:
    """For each record of the first camera, the record of another sensor that belongs with it, or -1.

    `key_pairs` are the two sensors' times at their shared key frames, which give the sensor's offset. Two records match
    if each is the other's nearest, so a dropped one is never replaced by its neighbour.
    """
    if not len(times) or not len(leader):
        return np.full(len(leader), -1)
    wanted = leader
    if len(key_pairs):
        key_pairs = key_pairs[key_pairs[:, 0].argsort()]
        wanted = leader + np.diff(key_pairs)[_nearest(key_pairs[:, 0], leader), 0]
    found = _nearest(times, wanted)
    order = wanted.argsort(kind="stable")
    mutual = order[_nearest(wanted[order], times[found])] == np.arange(len(leader))
    period = np.median(np.diff(times)) if len(times) > 1 else np.inf
    return np.where(mutual & (np.abs(times[found] - wanted) <= min(0.6 * period, _MAX_MISMATCH)), found, -1)


def cut_bins(times: Times, positions: Float[np.ndarray, "record 3"], length: float) -> Int64[np.ndarray, "bin 3"]:
    """The start, centre and end frames of one scene's bins."""
    bins = [np.empty((0, 3), np.int64)]
    for run in np.split(np.arange(len(times)), np.flatnonzero(np.diff(times) > MAX_PAUSE) + 1):
        if len(run) < 3:
            continue
        path = np.concatenate([[0], np.linalg.norm(np.diff(positions[run], axis=0), axis=1).cumsum()])
        if path[-1] < length:
            bins.append(run[None, [0, len(run) // 2, -1]])
            continue
        centres = np.searchsorted(path, path + length / 2)
        ends = np.maximum(np.searchsorted(path, path + length), centres + 1)
        bins.append(run[0] + np.stack([np.arange(len(run)), centres, ends], axis=1)[ends < len(run)])
    return np.concatenate(bins)
