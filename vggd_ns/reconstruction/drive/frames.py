"""The frames that a drive's scene is made from: checked before any work, and at the size that the device takes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float

from vggd_ns.data.frames import Frame
from vggd_ns.data.sensors.damage import check_image
from vggd_ns.support.console import say
from vggd_ns.support.errors import BadFileError, VggdError


def checked(frames: Sequence[Frame], lidar: bool) -> list[Frame]:
    """A caller's frames, without those that have a damaged file."""
    frames = [frames] if isinstance(frames, Frame) else list(frames)
    if not frames or not all(isinstance(frame, Frame) for frame in frames):
        raise VggdError("A drive's scene is made from one or more frames of `open_drives`, such as `drive[30:80]`.")
    for number, (before, frame) in enumerate(pairwise(frames), 1):
        if frame.time <= before.time or frame.names != before.names:
            cause = "is not later than" if frame.time <= before.time else "has other cameras than"
            raise VggdError(f"Frame {number} {cause} the one before it. Give the frames of one drive, in time order.")
    frames[0].check()
    if not (frames := readable(frames, lidar)):
        raise VggdError("No frame of the drive can be read. Mend the files named above.")
    return frames


def readable(frames: Sequence[Frame], lidar: bool) -> list[Frame]:
    kept = []
    for frame in frames:
        try:
            for shot in frame.shots:
                check_image(shot.path)
            if lidar and frame.sweep is not None:
                frame.sweep.points()
            frame.read_boxes()
        except BadFileError as error:
            say(f"Skipping the frame at {frame.time:.2f} s. {error}")
        else:
            kept.append(frame)
    return kept


def reduced(frame: Frame, pixels: int, lidar: bool) -> Frame:
    """With at most so many pixels a photo."""
    size = max((camera.size for camera in frame.cameras), key=math.prod)
    if math.prod(size) > pixels:
        frame = frame.reduced(int(max(size) * math.sqrt(pixels / math.prod(size))))
    return replace(frame, sweep=frame.sweep if lidar else None)


def first_camera_positions(frames: Sequence[Frame]) -> Float[np.ndarray, "frame 3"]:
    return torch.cat([frame.shots[0].camera.positions for frame in frames]).numpy()
