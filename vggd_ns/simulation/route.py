"""A recorded path, by time, by distance and by place."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.recordings.poses import as_rows, blended, matrices
from vggd_ns.geometry.paths import motion

Pose = Float[Tensor, "4 4"]


class Route:
    """Poses with x forward and z up, at rising times."""

    def __init__(self, times: Float[Tensor, " frame"], poses: Float[Tensor, "frame 4 4"]) -> None:
        self.times = times.double().cpu().numpy()
        self.poses = poses.double().cpu()
        self._rows = as_rows(self.poses.numpy())
        steps = (self.poses[:, :3, 3].diff(dim=0) * self.poses[:-1, :3, 0]).sum(1)
        self._distances = np.maximum.accumulate(np.append(0, steps.cumsum(0).numpy()))

    def _between(self, index: float) -> Pose:
        """At a fractional frame number."""
        before = max(min(int(index), len(self.times) - 2), 0)
        after = min(before + 1, len(self.times) - 1)
        rows = blended(self._rows[[before]], self._rows[[after]], np.array([index - before]))
        return torch.from_numpy(matrices(rows)[0])

    def pose(self, time: float) -> Pose:
        """Past either end, the motion goes on as it was."""
        if len(self.times) == 1:
            return self.poses[0]
        before = int(np.searchsorted(self.times, time).clip(1, len(self.times) - 1)) - 1
        return self._between(before + (time - self.times[before]) / (self.times[before + 1] - self.times[before]))

    def distance(self, time: float) -> float:
        """Metres driven forward since the start."""
        return float(np.interp(time, self.times, self._distances))

    def along(self, distance: float) -> Pose:
        """The pose after so many metres. Past either end, the path goes straight on."""
        within = min(max(distance, 0), self._distances[-1])
        index = float(np.interp(within, self._distances, np.arange(len(self.times))))
        return self._between(index) @ motion(distance - within)

    def time_at(self, place: Float[Tensor, "3"]) -> float:
        """When the path came nearest to a place."""
        if len(self.times) == 1:
            return float(self.times[0])
        starts, steps = self.poses[:-1, :3, 3], self.poses[:, :3, 3].diff(dim=0)
        shares = (((place - starts) * steps).sum(1) / steps.square().sum(1).clamp(min=1e-12)).clamp(0, 1)
        nearest = int((starts + shares[:, None] * steps - place).norm(dim=1).argmin())
        return float(self.times[nearest] + float(shares[nearest]) * (self.times[nearest + 1] - self.times[nearest]))

    def nearest(self, place: Float[Tensor, "3"]) -> Pose:
        return self.pose(self.time_at(place))
