"""A recorded path, by time, by distance and by place."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, rigid
from vggd_ns.reconstruction.drive.track import Track

Pose = Float[Tensor, "4 4"]


class Route:
    """Poses with x forward and z up, at rising times."""

    def __init__(self, times: Float[Tensor, " frame"], poses: Float[Tensor, "frame 4 4"]) -> None:
        times, self.poses = times.double().cpu(), poses.double().cpu()
        self.times = times.numpy()
        self._track = Track(times, self.poses)
        if len(times) > 1:
            ends, inner = self.poses[[0, -1]], self.poses[[1, -2]]
            before, after = (ends @ invert(inner) @ ends).split(1)
            earlier, later = (2 * times[[0, -1]] - times[[1, -2]]).split(1)
            self._track = Track(torch.cat([earlier, times, later]), torch.cat([before, self.poses, after]))
        steps = (self.poses[:, :3, 3].diff(dim=0) * self.poses[:-1, :3, 0]).sum(1)
        self._distances = np.maximum.accumulate(np.append(0, steps.cumsum(0).numpy()))

    @staticmethod
    def of(track: Track) -> "Route":
        """Such as `scene.recording.path`, or an actor's `track`."""
        return Route(track.times, track.poses)

    def pose(self, time: float) -> Pose:
        """Past either end, the motion goes on for one more frame, so that it covers that frame's other sensors."""
        return self._track.pose(time)

    def distance(self, time: float) -> float:
        """Metres driven forward since the start."""
        return float(np.interp(time, self.times, self._distances))

    def along(self, distance: float) -> Pose:
        """The pose after so many metres. Past either end, the path goes straight on."""
        within = min(max(distance, 0), self._distances[-1])
        return self.pose(float(np.interp(within, self._distances, self.times))) @ motion(distance - within)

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

    def on_road(self, pose: Pose) -> Pose:
        """A pose, moved along its own z and tilted into the plane on which the path comes nearest to it."""
        road = self.nearest(pose[:3, 3])
        up, vertical = road[:3, 2], pose[:3, 2]
        vectors = torch.stack([pose[:3, 0], pose[:3, 3] - road[:3, 3]])
        forward, offset = vectors - torch.outer(vectors @ up / (vertical @ up), vertical)
        forward = forward / forward.norm()
        return rigid(torch.stack([forward, torch.linalg.cross(up, forward), up], dim=1), road[:3, 3] + offset)
