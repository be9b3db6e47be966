"""KITTI raw's timestamps.txt files. A line's number is its frame's, so one missing line would shift all later ones."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int64

from vggd_ns.data.recordings.folders import parsing
from vggd_ns.data.recordings.outliers import MAX_OUTLIERS, in_order
from vggd_ns.data.recordings.streams import names_in
from vggd_ns.data.timing import MAX_PAUSE, match
from vggd_ns.support.errors import BadFileError

Clock = dict[int, int]
"""Each frame's microseconds."""
Lines = Int64[np.ndarray, " line"]
"""Microseconds, or -1 for the empty line of a frame that the sensor dropped."""

_FILE = "timestamps.txt"


def read_clocks(sensors: Sequence[Path], notes: list[str]) -> dict[str, Clock]:
    """By the sensors' names. A file with another number of lines than most have is matched to those by time."""
    lines = {sensor: _lines(sensor / _FILE, notes) for sensor in sensors}
    counts = Counter(map(len, lines.values()))
    usual = max(counts, key=lambda count: (counts[count], count))
    complete = [sensor for sensor in sensors if len(lines[sensor]) > _file_numbers(sensor).max(initial=-1)]
    reference = max(sensors, key=lambda sensor: (sensor in complete, len(lines[sensor]) == usual, len(lines[sensor])))
    frames = _frames_of_lines(reference, lines[reference], notes)
    stamped = lines[reference] >= 0

    clocks = {}
    for sensor, times in lines.items():
        if len(times) == len(frames):
            clocks[sensor.name] = dict(zip(frames[times >= 0].tolist(), times[times >= 0].tolist()))
            continue
        times = np.unique(times[times >= 0])
        rows = match(lines[reference][stamped], times, np.empty((0, 2), np.int64))
        clocks[sensor.name] = dict(zip(frames[stamped][rows >= 0].tolist(), times[rows[rows >= 0]].tolist()))
        notes.append(
            f"{sensor / _FILE} has {len(lines[sensor]):,} lines for {len(frames):,} frames. They are matched by time."
        )
    return clocks


def _lines(path: Path, notes: list[str]) -> Lines:
    """A line that is no date, or whose time stands out from its neighbours', counts as empty."""
    with parsing(path):
        texts = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    times = np.array([_microseconds(text) for text in texts], np.int64)
    rows = np.flatnonzero(times >= 0)
    rows = rows[in_order(times[rows])]
    if len(rows) > 2:
        gaps = np.diff(times[rows])
        rows = rows[np.minimum(np.append(gaps, gaps[-1]), np.append(gaps[0], gaps)) < 60 * MAX_PAUSE]
    damaged = np.setdiff1d(np.flatnonzero([bool(text) for text in texts]), rows)
    if len(damaged) > max(MAX_OUTLIERS * len(texts), 1):
        raise BadFileError(f"The lines of {path} are not rising dates. Take it again from the dataset's archive.")
    if len(damaged):
        notes.append(f"Left out line {damaged[0] + 1} of {path}: it is no date, or is out of order.")
    times[damaged] = -1
    return times


def _microseconds(text: str) -> int:
    try:
        date = np.datetime64(text, "ns")
    except ValueError:
        return -1
    return -1 if np.isnat(date) else (int(date.astype(np.int64)) + 500) // 1000


def _file_numbers(sensor: Path) -> Int64[np.ndarray, " file"]:
    stems = (name.partition(".")[0] for name in names_in(sensor / "data"))
    return np.unique(np.array([int(stem) for stem in stems if stem.isdecimal()], np.int64))


def _frames_of_lines(sensor: Path, lines: Lines, notes: list[str]) -> Int64[np.ndarray, " line"]:
    """Their own numbers, unless there are files past the last line."""
    files = _file_numbers(sensor)
    if len(lines) > files.max(initial=-1):
        return np.arange(len(lines))
    if len(lines) == len(files):
        return files
    stamped = np.flatnonzero(lines >= 0)
    periods = np.diff(lines[stamped]) / np.diff(stamped)
    if len(periods) and periods.max() > 1.5 * np.median(periods):
        raise BadFileError(
            f"{sensor / _FILE} has {len(lines):,} lines for {len(files):,} files, and a gap in its times. "
            "Take it again from the dataset's archive."
        )
    notes.append(f"Left out the files of {sensor} from {len(lines)} on: {_FILE} ends before them.")
    return np.arange(len(lines))
