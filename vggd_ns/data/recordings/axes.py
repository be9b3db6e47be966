"""A car's forward and up where no pose of it is given. Every layout follows this one rule."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vggd_ns.geometry.plausibility import MAX_LENGTH, Poses, Vector, rig_up

_ALIGNED = np.cos(np.radians(8))
_HEIGHTS = (0.2, 5.0)
"""Metres above the road at which a vehicle carries cameras."""
_X, _Z = np.eye(3)[::2]


@dataclass(frozen=True)
class CarAxes:
    forward: Vector | None
    """None if nothing shows it."""
    up: Vector
    is_cars_frame: bool = False
    """Whether the poses are in the car's own frame."""


def named_front(names: Sequence[str]) -> list[int]:
    """The cameras that are called front or forward, and neither left nor right. The plainest name comes first."""
    found = [
        view
        for view, name in enumerate(names)
        if re.search(r"front|forward", name.lower())
        and not re.search(r"left|right|rear|back|side|[_-][lr]\b", name.lower())
    ]
    return sorted(found, key=lambda view: (len(names[view]), names[view]))


def car_axes(names: Sequence[str], poses: Poses, course: Vector | None = None) -> CarAxes:
    """From the way that the car drives straight, else the cameras' names, else poses that are in the car's own frame.

    `poses` are the cameras' at one moment. Their order does not matter.
    """
    up = rig_up(poses, course, prior=0.01)
    named = _forward_by_names(names, poses, up)
    if course is not None:
        reverses = named is not None and named @ course < 0
        return CarAxes(-course if reverses else course, up)
    if not z_is_up(poses):
        return CarAxes(named, up)
    if _in_a_cars_frame(poses) and (named is None or named[0] > _ALIGNED * np.linalg.norm(named[:2])):
        return CarAxes(_X, _Z, is_cars_frame=True)
    looks_one_way = np.abs(poses[:, :3, 0] @ poses[0, :3, 0]).min() > _ALIGNED
    return CarAxes(named, _Z if looks_one_way else up)


def z_is_up(poses: Poses) -> bool:
    """Cameras that all look one way cannot tell their own pitch from a tilted world, so level rows are enough."""
    up = rig_up(poses)
    return bool(up[2] > _ALIGNED or (np.abs(poses[:, 2, 0]).max() < 0.14 and up[2] > 0.3))


def above_road(poses: Poses) -> bool:
    """Whether z seems to be the height above the road."""
    return z_is_up(poses) and bool(_HEIGHTS[0] < poses[:, 2, 3].min() <= poses[:, 2, 3].max() < _HEIGHTS[1])


def most_forward(names: Sequence[str], poses: Poses, forward: Vector, up: Vector) -> int:
    """The camera that leads a frame: one named front, else the least turned, else the first by name."""
    left = np.cross(up, forward)
    # A camera's right tells its yaw at any pitch.
    ahead = (-poses[:, :3, 0] @ left / np.linalg.norm(left)).round(2)
    return next(iter(named_front(names)), min(range(len(names)), key=lambda view: (-ahead[view], names[view])))


def _forward_by_names(names: Sequence[str], poses: Poses, up: Vector) -> Vector | None:
    if fronts := named_front(names):
        return poses[fronts[0], :3, 2]
    signs = [
        bool(re.search("front|forward", name.lower())) - bool(re.search("rear|back", name.lower())) for name in names
    ]
    forward = np.array(signs, float) @ poses[:, :3, 2]
    forward = (np.eye(3) - np.outer(up, up)) @ forward
    return forward / np.linalg.norm(forward) if np.linalg.norm(forward) > 0.3 else None


def _in_a_cars_frame(poses: Poses) -> bool:
    """Whether the poses seem to be given from a point of the car's middle line, with x forward."""
    x, y = poses[:, :2, 3].mean(0)
    if abs(x) > MAX_LENGTH / 2 or abs(y) > min(abs(x) + 0.05, 1.3):
        return False
    # Poses that were merely centred, as COLMAP's are, have their origin among the cameras.
    return bool(abs(x) > 0.2 or (above_road(poses) and (-poses[:, 1, 0] > _ALIGNED).any()))
