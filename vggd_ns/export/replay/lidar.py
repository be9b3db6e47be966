"""A replay's LiDAR as detectors expect it: fixed to the new car, with y forward."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.sensors.clouds import Returns, transformed_returns
from vggd_ns.geometry.paths import motion

Pose = Float[Tensor, "4 4"]

NUSCENES_MOUNTING = motion(0.94, 0, 1.84, yaw=-90)
_ALIGNED = 0.99
"""A cosine. nuScenes' own LiDAR is tilted by a few degrees."""


@dataclass(frozen=True, eq=False)
class Scan:
    """One new LiDAR file."""

    filename: str
    timestamp: int
    lidar_to_world: Pose
    car_to_world: Pose
    old_to_new: Pose
    """From the recorded sweep's frame."""


def with_y_forward(mounting: Pose) -> Pose:
    """A LiDAR at the same place on the car."""
    if mounting[0, 1] > _ALIGNED and mounting[2, 2] > _ALIGNED:
        return mounting
    return motion(*mounting[:3, 3].tolist(), yaw=-90)


def is_identity(pose: Pose) -> bool:
    return torch.allclose(pose, torch.eye(4, dtype=pose.dtype), atol=1e-7, rtol=0)


def remounted(returns: Returns, old_to_new: Pose) -> Returns:
    """The same returns in the same order, so that their labels still hold."""
    return returns if is_identity(old_to_new) else transformed_returns(old_to_new.numpy(), returns.astype(np.float64))
