"""A recorded sweep as rays, and the actor that each return lies on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float64
from scipy.spatial import KDTree
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, rigid, transformed_points
from vggd_ns.reconstruction.drive.actor import FLOOR, Actor
from vggd_ns.reconstruction.drive.recording import car_pose
from vggd_ns.reconstruction.drive.tracking import facing_times
from vggd_ns.reconstruction.lidar.wedges import TURNS

ROOF = 1.8
"""Metres above the road: a usual height of a LiDAR."""
LOWEST_LIDAR = 0.2
"""Metres above the road. A lower pose is no sensor's: the dataset stores its points in the car's frame."""
_OWN_BODY = 2.5
"""Metres from the sensor, within which a return may be of the car itself."""


@dataclass(frozen=True, eq=False)
class RecordedRays:
    frame: Frame
    pose: Float64[Tensor, "4 4"]
    """The sensor's, with the car's axes."""
    points: Float64[Tensor, "ray 3"]
    """In the world."""
    intensity: Float64[Tensor, " ray"]
    """From 0 to 1."""

    @staticmethod
    def of(frame: Frame, most: int | None = None) -> "RecordedRays | None":
        """Of at most so many returns, taken at random. None for a frame without any."""
        read = replace(frame)  # A copy, so that the frame does not keep its points.
        if read.sweep is None or read.points is None:
            return None
        car = car_pose(frame) if read.sweep.ego_to_world is None else read.sweep.ego_to_world.double()
        pose = rigid(car[:3, :3], read.sweep.lidar_to_world[:3, 3].double())
        on_road = frame.ego_to_world is not None
        if not read.sweep.on_car or (on_road and (invert(car) @ pose)[2, 3] < LOWEST_LIDAR):
            pose = car @ motion(up=ROOF * on_road)
        rows = ((read.points - pose[:3, 3]).norm(dim=1) > _OWN_BODY).nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most]]
        intensity = torch.zeros(len(rows)) if read.intensity is None else (read.intensity[rows] / 255).clamp(0, 1)
        return RecordedRays(frame, pose, read.points[rows], intensity.double()) if len(rows) else None

    @property
    def ranges(self) -> Float64[Tensor, " ray"]:
        return (self.points - self.pose[:3, 3]).norm(dim=1)

    def as_cast(self) -> tuple[Float64[np.ndarray, "ray 3"], Float64[Tensor, "wedge 4 4"], np.ndarray]:
        """The directions, and each wedge's pose and time."""
        directions = transformed_points(invert(self.pose), self.points) / self.ranges[:, None]
        middles = torch.stack([(self.pose @ motion(yaw=-360 * turn))[:3, 0] for turn in TURNS])
        return directions.numpy(), self.pose.expand(len(TURNS), 4, 4), facing_times(self.frame, middles).numpy()

    def by_node(self, actors: Sequence[Actor], margin: float) -> list[Float64[Tensor, "_ 5"]]:
        """Rows of x, y, z, range and intensity: each actor's in its box's frame, and last the others in the world."""
        table = torch.column_stack([self.points, self.ranges, self.intensity])
        tree, is_free = KDTree(self.points.numpy(), balanced_tree=False), torch.ones(len(table), dtype=torch.bool)
        parts = []
        for actor in actors:
            if not actor.track.covers(self.frame.time):
                parts.append(table[:0])
                continue
            pose = actor.pose(self.frame.time)
            if actor.moves:
                pose = actor.pose(float(facing_times(self.frame, (pose - self.pose)[None, :3, 3])))
            half = torch.tensor(actor.size) / 2
            near = tree.query_ball_point(pose[:3, 3].numpy(), math.hypot(*(half + margin).tolist()))
            rows = torch.tensor(near, dtype=torch.long)
            local = transformed_points(invert(pose), self.points[rows])
            inside = is_free[rows] & (local.abs() < half + margin).all(1) & (local[:, 2] > FLOOR - half[2])
            is_free[rows[inside]] = False
            parts.append(torch.column_stack([local[inside], table[rows[inside], 3:]]))
        return [*parts, table[is_free]]
