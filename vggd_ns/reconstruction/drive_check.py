"""Checking a drive's LiDAR against its pictures. Several frames together show faults that one cannot."""

from contextlib import suppress

import torch

from vggd_ns.data.frames import Drive
from vggd_ns.reconstruction.depth.lidar_timing import LidarTiming
from vggd_ns.reconstruction.depth.stages import initial_frame
from vggd_ns.reconstruction.inputs import FrameInputs
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.support.errors import BadFileError

_IMAGES = 8
"""Frames are tried until they have so many images together."""


@torch.no_grad()
def check_drive_lidar(reconstructor: Reconstructor, drive: Drive) -> str | None:
    """Raises MisalignedLidarError for returns in the wrong frame. Returns a note if they are out of step."""
    check, frames = reconstructor.config.depth.lidar_check, []
    for number in dict.fromkeys(int(len(drive) * ((0.5 + 0.618 * turn) % 1)) for turn in range(_IMAGES)):
        with suppress(BadFileError):
            frame = drive[number]
            if frame.points is not None and not frame.odd_rig and sum(len(rgbd) for rgbd, _ in frames) < _IMAGES:
                inputs = FrameInputs.of_frame(frame, reconstructor.working_size(frame.cameras))
                frames.append(initial_frame(inputs, reconstructor.predict(inputs, depth_only=True)))
    if check is None or not frames:
        return None
    check.check(frames)
    return LidarTiming().note(drive)
