"""The first hits of a LiDAR's rays in a drive's scene."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float32, Float64, Int64
from torch import Tensor

from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.drive.stretch import Stretch, blend
from vggd_ns.reconstruction.drive.view import NO_ACTOR
from vggd_ns.reconstruction.lidar.wedges import Target, Wedge, for_each_wedge
from vggd_ns.rendering.cpu.rays import first_hits


@dataclass(frozen=True)
class BeamModel:
    opacity: float = 0.5
    """A ray ends where the Gaussians along it have stopped this share of its light."""
    window: float = 0.1
    relative_window: float = 0.01
    """Metres, and a share of the range. The Gaussians this near to that end are one surface, and are averaged."""


@dataclass(frozen=True, eq=False)
class Hits:
    """One row for each ray."""

    ranges: Float64[np.ndarray, " ray"]
    """Infinite where it met nothing."""
    points: Float64[np.ndarray, "ray 3"]
    """In the world."""
    times: Float64[np.ndarray, " ray"]
    actors: Int64[np.ndarray, " ray"]
    intensity: Float32[np.ndarray, " ray"]


@dataclass(frozen=True, eq=False)
class RayTracer:
    """Rays meet a node's LiDAR surfels, or its Gaussians if it was recorded without LiDAR."""

    scene: DriveScene
    model: BeamModel = BeamModel()

    @cached_property
    def _actors(self) -> list[Target]:
        """A shadow stops no beam."""
        return [Target(a.surfels or a.select(a.is_body), a.track) for a in self.scene.actors.values()]

    def _stretch(self, pose: Float64[Tensor, "4 4"], time: float) -> Stretch:
        """The one that the car's first camera would show."""
        camera = self.scene.recording.rig[0]
        return blend(self.scene.stretches, camera.shifted(-camera.positions[0]).transformed(pose), time)[0][0]

    def cast(
        self,
        directions: Float64[np.ndarray, "ray 3"],
        poses: Float64[Tensor, "wedge 4 4"],
        times: Float64[np.ndarray, " wedge"],
        near: float = 1.0,
        far: float = 250.0,
    ) -> Hits:
        """The arguments are those of `for_each_wedge`."""
        count, model = len(directions), self.model
        actors, intensity = np.full(count, NO_ACTOR), np.zeros(count, np.float32)
        hits = Hits(np.full(count, np.inf), np.zeros((count, 3)), np.zeros(count), actors, intensity)
        stretch = self._stretch(poses[len(poses) // 2], float(times.mean()))
        targets = [*self._actors, Target(stretch.surfels or stretch.background)]

        def trace(wedge: Wedge) -> None:
            rows = wedge.rows
            for number, found in wedge.crossings(near, far):
                ranges, met = first_hits(found, len(rows), model.opacity, model.window, model.relative_window)
                nearer = ranges < hits.ranges[rows]
                hits.ranges[rows[nearer]] = ranges[nearer]
                hits.actors[rows[nearer]] = number if number < len(self._actors) else NO_ACTOR
                hits.intensity[rows[nearer]] = targets[number].intensity[met[nearer]]
            reached = wedge.rays * np.nan_to_num(hits.ranges[rows], posinf=0)[:, None]
            hits.points[rows] = reached @ wedge.to_world[:3, :3].T + wedge.to_world[:3, 3]
            hits.times[rows] = wedge.time

        for_each_wedge(trace, directions, poses, times, targets)
        return hits
