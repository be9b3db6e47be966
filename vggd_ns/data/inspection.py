"""A look for damaged sensor files, which other commands meet only when they come to them."""

from collections.abc import Mapping

import numpy as np

from vggd_ns.data.frames import Drive, Frame
from vggd_ns.data.sensors.clouds import check_length
from vggd_ns.data.sensors.damage import check_image
from vggd_ns.support.errors import BadFileError

_SMALL_SET = 2000
"""Up to so many frames, the length of every sweep is looked at."""
_DRIVES_MEASURED, _FRAMES_MEASURED, _FRAMES_READ = 20, 200, 100
_SHOWN = 5


def damaged_files(drives: Mapping[str, Drive]) -> list[str]:
    """Notes on the first few. Of a large dataset, evenly spread frames of a few drives stand for all."""
    is_small = sum(map(len, drives.values())) <= _SMALL_SET
    chosen = list(drives.values())[:: 1 if is_small else len(drives) // _DRIVES_MEASURED + 1]
    frames = [(drive, number) for drive in chosen for number in range(len(drive))]
    measured = frames[:: 1 if is_small else len(frames) // _FRAMES_MEASURED + 1]
    read = set(np.linspace(0, len(measured) - 1, _FRAMES_READ).astype(int).tolist())
    faults = []
    for place, (drive, number) in enumerate(measured):
        try:
            _check(drive[number], place in read)
        except BadFileError as error:
            faults.append(f"Frame {number} of {drive.name}: {error}")
    more = [f"{len(faults) - _SHOWN:,} more frames have a damaged file."] if len(faults) > _SHOWN else []
    return faults[:_SHOWN] + more


def _check(frame: Frame, read: bool) -> None:
    if frame.sweep is not None:
        check_length(frame.sweep.path, frame.sweep.neighbours)
    if not read:
        return
    for shot in frame.shots:
        check_image(shot.path)
    if frame.sweep is not None and frame.points is None:
        raise BadFileError(f"{frame.sweep.path} counts as no LiDAR.")
