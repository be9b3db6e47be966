"""From timestamps to frames, and from frames to bins."""

import numpy as np
from jaxtyping import Float, Int64

Times = Int64[np.ndarray, " record"]
"""Microseconds, rising."""

MAX_PAUSE = 1_000_000
_MAX_MISMATCH = 100_000
MICROSECONDS_IN = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3}
_FRAME_GAPS = (2e3, 2e7)
_THIS_CENTURY = (9.5e14, 4.1e15)


def is_dated(timestamp: float) -> bool:
    """Whether it counts microseconds from 1970, and not from the start of a recording."""
    return _THIS_CENTURY[0] < timestamp < _THIS_CENTURY[1]


def time_unit(times: Float[np.ndarray, " record"], gaps: Float[np.ndarray, " gap"], documented: str) -> str:
    """The unit in which `gaps` are those between a camera's frames and, if one does, `times` lie in this century."""
    if not len(times):
        return documented
    gaps = gaps[gaps > 0]
    gap = np.median(gaps) if len(gaps) else np.nan
    paced = [unit for unit, factor in MICROSECONDS_IN.items() if _FRAME_GAPS[0] <= gap * factor <= _FRAME_GAPS[1]]
    moment = float(np.median(times))
    dated = [unit for unit in paced or MICROSECONDS_IN if is_dated(moment * MICROSECONDS_IN[unit])]
    if dated:
        return dated[0]
    return documented if documented in paced or not paced else paced[0]


def as_microseconds(times: Float[np.ndarray, " record"], unit: str) -> Times:
    return (times if unit == "microseconds" else np.round(times * MICROSECONDS_IN[unit])).astype(np.int64)


def nearest(times: Times, wanted: Int64[np.ndarray, " wanted"]) -> Int64[np.ndarray, " wanted"]:
    after = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    return np.where(np.abs(times[before] - wanted) <= np.abs(times[after] - wanted), before, after)


def match(
    leader: Times, times: Times, key_pairs: Int64[np.ndarray, "key 2"], either_side: bool = False
) -> Int64[np.ndarray, " leader"]:
    """For each record of the first camera, the record of another sensor that belongs with it, or -1.

    `key_pairs` are the two sensors' times at their shared key frames, which give the sensor's offset. Two records match
    if each is the other's nearest, so a dropped one is never replaced by its neighbour. With `either_side`, a sensor
    that fires about midway between two images goes with the earlier or the later, whichever matches more of them.
    """
    if not len(times) or not len(leader):
        return np.full(len(leader), -1)
    if len(key_pairs):
        key_pairs = key_pairs[key_pairs[:, 0].argsort()]
        return _mutually_nearest(times, leader + np.diff(key_pairs)[nearest(key_pairs[:, 0], leader), 0])
    # One offset for all, or a sensor that fires midway between two images would go now to one, now the other.
    offsets = np.sort(times[nearest(times, leader)] - leader)
    offsets = offsets[np.abs(offsets) <= _MAX_MISMATCH]
    offset = offsets[len(offsets) // 2] if len(offsets) else 0
    options = [_mutually_nearest(times, leader + offset)]
    if either_side and 0.4 < abs(offset) / period_of(leader) < 0.6:
        options.append(_mutually_nearest(times, leader + offset - np.sign(offset) * round(period_of(leader))))
    return max(options, key=lambda found: (found >= 0).sum())


def period_of(times: Times) -> float:
    return max(float(np.median(np.diff(times))), 1) if len(times) > 1 else np.inf


def _mutually_nearest(times: Times, wanted: Int64[np.ndarray, " wanted"]) -> Int64[np.ndarray, " wanted"]:
    found = nearest(times, wanted)
    order = wanted.argsort(kind="stable")
    mutual = order[nearest(wanted[order], times[found])] == np.arange(len(wanted))
    return np.where(mutual & (np.abs(times[found] - wanted) <= min(0.6 * period_of(times), _MAX_MISMATCH)), found, -1)


def odometer(positions: Float[np.ndarray, "record 3"]) -> Float[np.ndarray, " record"]:
    """Metres along the path."""
    return np.concatenate([[0], np.linalg.norm(np.diff(positions, axis=0), axis=1).cumsum()])


def cut_bins(times: Times, positions: Float[np.ndarray, "record 3"], length: float) -> Int64[np.ndarray, "bin 3"]:
    """The start, centre and end frames of one scene's bins."""
    bins = [np.empty((0, 3), np.int64)]
    for run in np.split(np.arange(len(times)), np.flatnonzero(np.diff(times) > MAX_PAUSE) + 1):
        if len(run) < 3:
            continue
        path = odometer(positions[run])
        if path[-1] < length:
            bins.append(run[None, [0, len(run) // 2, -1]])
            continue
        centres = np.searchsorted(path, path + length / 2)
        ends = np.maximum(np.searchsorted(path, path + length), centres + 1)
        bins.append(run[0] + np.stack([np.arange(len(run)), centres, ends], axis=1)[ends < len(run)])
    return np.concatenate(bins)
