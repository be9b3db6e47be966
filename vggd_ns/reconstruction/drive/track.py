"""A rigid body's poses over time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from vggd_ns.geometry.rotations import matrix_to_quaternion, quaternion_to_matrix, rigid
from vggd_ns.support.errors import VggdError

_ROUNDING = 1e-6
"""Seconds. Timestamps are whole microseconds."""


@dataclass(frozen=True, eq=False)
class Track:
    """On the host. With one pose, the body stands there at all times."""

    times: Float64[Tensor, " knot"]
    """Seconds, rising."""
    poses: Float64[Tensor, "knot 4 4"]
    """From the body to the world."""

    @staticmethod
    def of(poses: Mapping[float, Any]) -> "Track":
        """From a user's 4 x 4 matrices by time, which are checked."""
        if not isinstance(poses, Mapping) or not poses:
            raise VggdError("`poses` must map one or more times, in seconds, to 4 x 4 matrices.")
        times = sorted(poses)
        matrices = [checked_pose(poses[time], f"The pose at {time} s") for time in times]
        if not all(map(math.isfinite, times)):
            raise VggdError("The times of `poses` must be finite seconds.")
        return Track(torch.tensor(times, dtype=torch.float64), torch.stack(matrices))

    @property
    def span(self) -> tuple[float, float]:
        return (-math.inf, math.inf) if len(self.times) == 1 else (float(self.times[0]), float(self.times[-1]))

    def covers(self, time: float) -> bool:
        first, last = self.span
        return first - _ROUNDING <= time <= last + _ROUNDING

    def neighbours(self, times: Float64[Tensor, " time"]) -> tuple[Tensor, Tensor, Float64[Tensor, " time"]]:
        """The knots before and after each time, and how far it lies between them. Outside the span, an end holds."""
        after = torch.searchsorted(self.times, times.contiguous()).clamp(max=len(self.times) - 1)
        before = (after - 1).clamp(min=0)
        share = (times - self.times[before]) / (self.times[after] - self.times[before]).clamp(min=_ROUNDING)
        return before, after, share.clamp(0, 1)

    def poses_at(self, times: Float64[Tensor, " time"]) -> Float64[Tensor, "time 4 4"]:
        """Positions and quaternions are interpolated linearly."""
        before, after, share = self.neighbours(times)
        first, last = self.poses[before], self.poses[after]
        start, end = self._quaternions[before], self._quaternions[after]
        end = torch.where((start * end).sum(1, keepdim=True) < 0, -end, end)
        rotations = quaternion_to_matrix(start.lerp(end, share[:, None]))
        return rigid(rotations, first[:, :3, 3].lerp(last[:, :3, 3], share[:, None]))

    @cached_property
    def _quaternions(self) -> Float64[Tensor, "knot 4"]:
        return matrix_to_quaternion(self.poses[:, :3, :3])

    def position(self, time: float) -> Float64[Tensor, "3"]:
        """That of `pose`, at a small part of its cost."""
        times, places = self.times.numpy(), self.poses.numpy()[:, :3, 3]
        return torch.tensor([np.interp(time, times, column) for column in places.T], dtype=torch.float64)

    def pose(self, time: float) -> Float64[Tensor, "4 4"]:
        if len(self.times) == 1:
            return self.poses[0].clone()
        return self.poses_at(torch.tensor([time], dtype=torch.float64))[0]

    def transformed(self, old_to_new: Float64[Tensor, "4 4"]) -> "Track":
        return Track(self.times, old_to_new @ self.poses)


def are_rigid(poses: Float64[Tensor, "*batch 4 4"]) -> bool:
    if poses.shape[-2:] != (4, 4) or not poses.isfinite().all():
        return False
    rotations = poses[..., :3, :3]
    is_affine = (poses[..., 3, :] - poses.new_tensor([0, 0, 0, 1])).abs().le(1e-4).all()
    is_orthonormal = (rotations.mT @ rotations - torch.eye(3)).abs().le(1e-2).all()
    return bool(is_affine and is_orthonormal and (torch.linalg.det(rotations) > 0).all())


def checked_pose(pose: Any, name: str) -> Float64[Tensor, "4 4"]:
    matrix = torch.as_tensor(pose, dtype=torch.float64).detach().cpu().clone()
    if matrix.shape != (4, 4) or not are_rigid(matrix):
        raise VggdError(f"{name} is not a rigid 4 x 4 matrix. Give a rotation and a translation, over 0 0 0 1.")
    return matrix
