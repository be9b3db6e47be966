"""Another car's cameras, from a transforms.json whose images need not exist."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sources.locate import find_listing
from vggd_ns.data.sources.own import fields
from vggd_ns.data.sources.own.transforms import front_by_name, read_shots
from vggd_ns.geometry import Cameras, RigFrame
from vggd_ns.geometry.plausibility import MAX_LENGTH, check_rig, check_way_up, own_up

_HEIGHTS = (0.2, 5.0)
"""Metres above the road at which a vehicle carries cameras."""
_LEVEL = np.cos(np.radians(8))


@dataclass(frozen=True)
class Mountings:
    names: list[str]
    cameras: list[Cameras]
    """The forward one first. x is forward and z up, and x and y are 0 at the cameras' middle."""
    lenses: list[Lens | None]
    has_heights: bool
    """Whether z is the height above the road. If not, it too is 0 at their middle."""
    notes: list[str]


def read_rig(path: Path, odd_rig: bool = False) -> Mountings:
    path = find_listing(path, "transforms.json") or path
    shots, notes = read_shots(path, odd_rig)
    cameras = Cameras.cat([shot.camera.resized(1, 1) for shot in shots])
    poses = cameras.camera_to_world.numpy()
    with fields.within(str(path)):
        listed = [shot.camera for shot in shots]
        check_rig(listed, odd_rig=odd_rig, names=[shot.channel for shot in shots], axes="OpenGL")
        if not odd_rig:
            check_way_up(listed)

    heights = poses[:, 2, 3]
    up = own_up(poses)
    above_road = _HEIGHTS[0] < heights.min() <= heights.max() < _HEIGHTS[1]
    # Cameras that all look one way cannot tell their own pitch from a tilted world.
    level_rows = np.abs(poses[:, 2, 0]).max() < 0.14 and up[2] > 0.3
    z_is_up = up[2] > _LEVEL or level_rows
    front = front_by_name(shots)
    forward = (front or shots[0]).camera.rotations[0, :, 2]
    if z_is_up and _in_a_cars_frame(poses, forward, front is not None):
        forward = torch.tensor([1.0, 0, 0], dtype=torch.float64)
    rig = RigFrame.of(cameras, [0, 0, 1] if z_is_up else up.tolist(), forward)

    has_heights = bool(z_is_up and above_road)
    lift = torch.tensor([0, 0, heights.mean() if has_heights else 0])
    ordered = _forward_first(shots, front, rig)
    if ordered[0] is not shots[0]:
        notes.append(f"{ordered[0].channel} is taken to face forward.")
    mounted = [rig.from_world(shot.camera).shifted(lift) for shot in ordered]
    return Mountings([shot.channel for shot in ordered], mounted, [shot.lens for shot in ordered], has_heights, notes)


def _in_a_cars_frame(poses: np.ndarray, gaze: torch.Tensor, gaze_is_front: bool) -> bool:
    """Whether the poses seem to be given from a point of the car's middle line, with x forward."""
    x, y = poses[:, :2, 3].mean(0)
    if abs(x) > MAX_LENGTH / 2 or abs(y) > min(abs(x) + 0.05, 1.3):
        return False
    along_x = bool(gaze[0] > _LEVEL * gaze[:2].norm())
    return along_x or (not gaze_is_front and (len(poses) > 1 or abs(x) + abs(y) > 0))


def _forward_first(shots: Sequence[Shot], front: Shot | None, rig: RigFrame) -> list[Shot]:
    def ahead(shot: Shot) -> float:
        return round(float(rig.from_world(shot.camera).rotations[0, 0, 2]), 2)

    leader = front or max(shots, key=ahead)
    return sorted(shots, key=lambda shot: shot is not leader)
