"""What a drive shows but its files leave out: the car's body and its height. The benchmark goes without both."""

from dataclasses import replace
from functools import partial

import numpy as np

from vggd_ns.data.frames import Drive, Frame
from vggd_ns.data.labels.found import FoundBodies
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.records import Sweep
from vggd_ns.data.sensors.clouds import transformed_returns
from vggd_ns.data.sources.table import Source
from vggd_ns.geometry.paths import FACING_FORWARD
from vggd_ns.geometry.rotations import invert


def complete(source: Source, find_masks: bool) -> None:
    """Replace the source's drives, from which its bins take their frames too."""
    if isinstance(source, DriveSource):
        bodies = FoundBodies(source.drives) if find_masks else None
        source.drives = {name: _completed(drive, bodies) for name, drive in source.drives.items()}


def _completed(drive: Drive, bodies: FoundBodies | None) -> Drive:
    def frame(number: int) -> Frame:
        frame = drive.frame(number)
        if bodies is not None:
            shots = [replace(shot, find_body=partial(bodies.of, drive.name, shot.channel)) for shot in frame.shots]
            frame = replace(frame, shots=shots)
        if frame.sweep is not None and not frame.sweep.on_car:
            frame = replace(frame, sweep=_relative_to_camera(frame.sweep, frame))
        return frame if drive.heights is None else frame.lifted(float(drive.heights[number]))

    lifts = 0 if drive.heights is None else np.outer(drive.heights, [0, 0, 1])
    return replace(drive, positions=drive.positions + lifts, frame=frame)


def _relative_to_camera(sweep: Sweep, frame: Frame) -> Sweep:
    """The same returns from the first camera's place, with x forward and z up, so that float32 can hold them."""
    origin = frame.shots[0].camera.camera_to_world[0] @ invert(FACING_FORWARD)
    if frame.ego_to_world is not None:
        origin[:3, :3] = frame.ego_to_world[:3, :3]
    to_origin = invert(origin) @ sweep.lidar_to_world
    return replace(
        sweep,
        lidar_to_world=origin,
        ego_to_world=frame.ego_to_world,
        read=lambda path: transformed_returns(to_origin.numpy(), sweep.read(path)),
        on_car=True,
    )
