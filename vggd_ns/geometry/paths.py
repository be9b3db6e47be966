"""Cameras that were not in the recording. All work in the rig frame."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.geometry.rotations import rigid

OPENGL_FLIP = torch.diag(torch.tensor([1.0, -1.0, -1.0, 1.0], dtype=torch.float64))
"""A camera-to-world matrix times this changes between OpenGL's and OpenCV's camera axes."""
FACING_FORWARD = torch.tensor([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], dtype=torch.float64)
"""The pose of a level camera that looks along x, with z up."""


def motion(forward: float = 0, left: float = 0, up: float = 0, yaw: float = 0) -> Float[Tensor, "4 4"]:
    """A turn to the left about z, in degrees, followed by a shift in metres."""
    cos, sin = math.cos(math.radians(yaw)), math.sin(math.radians(yaw))
    return torch.tensor(
        [[cos, -sin, 0, forward], [sin, cos, 0, left], [0, 0, 1, up], [0, 0, 0, 1]], dtype=torch.float64
    )


def has_rear_camera(cameras: Sequence[Cameras]) -> bool:
    return any(bool((group.rotations[:, 0, 2] < -0.5).any()) for group in cameras)


def fly_through(camera: Cameras, frames: int, turning: bool) -> Cameras:
    """A loop of 1.5 m by 1 m from a camera. If `turning`, it also turns once around."""
    path = []
    for frame in range(frames):
        phase = 2 * math.pi * frame / frames
        yaw = math.degrees(phase - math.sin(phase)) if turning else 0
        path.append(camera.transformed(motion(0.75 * (1 - math.cos(phase)), 0.5 * math.sin(phase), 0, yaw)))
    return Cameras.cat(path)


def birds_eye(side: int, reach: float = 25.0, altitude: float = 60.0) -> Cameras:
    """Looking straight down with forward at the top, and `reach` metres to each edge."""
    rotation = torch.tensor([[0.0, -1, 0], [-1, 0, 0], [0, 0, -1]])
    focal = side / 2 * altitude / reach
    intrinsics = [[focal, 0, side / 2], [0, focal, side / 2], [0, 0, 1]]
    return Cameras(intrinsics, rigid(rotation, torch.tensor([0, 0, altitude])), side, side)
