"""The first hits of rays in a drive's scene. It runs on the CPU, wherever the scene is."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float32, Float64, Int64

from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.drive.stretch import Stretch, blend
from vggd_ns.reconstruction.drive.view import NO_ACTOR
from vggd_ns.rendering.cpu.rasterise import share
from vggd_ns.simulation.lidar import kernels
from vggd_ns.simulation.route import Pose

_WEDGES = 12
"""A turn is cast in so many parts, each at one moment."""


@dataclass(frozen=True)
class BeamModel:
    opacity: float = 0.5
    """A ray ends where the Gaussians along it have stopped this share of its light."""
    divergence: float = 0.0005
    """Radians: the standard deviation of a beam."""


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


class _Target:
    """A node's arrays."""

    def __init__(self, node: Node) -> None:
        node = node.to("cpu")
        self.arrays = [tensor.float().contiguous().numpy() for tensor in node.gaussians.tensors[:4]]
        self.intensity = node.intensity.numpy()
        self.to_node = motion(*node.gaussians.origin.tolist()).numpy()


class RayTracer:
    def __init__(self, scene: DriveScene, model: BeamModel = BeamModel()) -> None:
        self._scene, self._model = scene, model
        self._backgrounds: dict[Stretch, _Target] = {}

    @cached_property
    def _bodies(self) -> list[_Target]:
        """An actor's shadow stops no beam."""
        return [_Target(actor.select(actor.is_body)) for actor in self._scene.actors.values()]

    def _background(self, place: Pose, time: float) -> _Target:
        """Of the stretch that the recorded car's first camera would show there."""
        stretch = blend(self._scene.stretches, self._scene.recording.rig[0].transformed(place), time)[0][0]
        target = self._backgrounds.get(stretch) or _Target(stretch.background)
        self._backgrounds = {stretch: target}
        return target

    def cast(
        self,
        directions: Float64[np.ndarray, "ray 3"],
        car_at: Callable[[float], Pose],
        to_ego: Pose,
        time: float,
        period: float = 0.0,
        limits: tuple[float, float] = (1.0, 200.0),
    ) -> Hits:
        """Unit rays in a sensor's frame. The sensor turns clockwise in `period`, and faces forward at `time`."""
        in_car = directions @ to_ego[:3, :3].numpy().T
        turns = (0.5 - np.arctan2(in_car[:, 1], in_car[:, 0]) / (2 * math.pi)) % 1
        wedges = (turns * _WEDGES).astype(int) % _WEDGES
        middles = (np.arange(_WEDGES) + 0.5) / _WEDGES - 0.5
        times = time + period * middles

        # A wedge's frame has its origin at the sensor, and x along the wedge's middle.
        to_car = torch.stack([motion(*to_ego[:3, 3].tolist(), yaw=-360 * middle) for middle in middles])
        to_world = torch.stack([car_at(moment) for moment in times.tolist()]) @ to_car
        background, from_world = self._background(car_at(time), time), invert(to_world)
        targets = [[(NO_ACTOR, background, pose @ background.to_node)] for pose in from_world.numpy()]
        for number, (actor, body) in enumerate(zip(self._scene.actors.values(), self._bodies)):
            if actor.track.covers(time):
                poses = (from_world @ actor.track.poses_at(torch.from_numpy(times))).numpy()
                in_reach = np.abs(poses[:, 1, 3]) - math.hypot(*actor.size) < poses[:, 0, 3] * math.pi / _WEDGES
                for wedge in np.flatnonzero(in_reach):
                    targets[wedge].append((number, body, poses[wedge] @ body.to_node))

        count = len(directions)
        actors, intensity = np.full(count, NO_ACTOR), np.zeros(count, np.float32)
        hits = Hits(np.full(count, np.inf), np.zeros((count, 3)), times[wedges], actors, intensity)

        def cast_wedge(wedge: int) -> None:
            rows = np.flatnonzero(wedges == wedge)
            rays = in_car[rows] @ to_car[wedge, :3, :3].numpy()
            rays[:, 0] = rays[:, 0].clip(min=1e-9)
            grid = kernels.grid_of(rays)
            for number, target, pose in targets[wedge]:
                found = kernels.crossings(*target.arrays, pose, rays, grid, *map(float, limits), self._model.divergence)
                ranges, gaussians = kernels.first_hits(found, len(rays), self._model.opacity)
                nearer = ranges < hits.ranges[rows]
                hits.ranges[rows[nearer]], hits.actors[rows[nearer]] = ranges[nearer], number
                hits.intensity[rows[nearer]] = target.intensity[gaussians[nearer]]
            pose, reached = to_world[wedge].numpy(), np.nan_to_num(hits.ranges[rows], posinf=0)
            hits.points[rows] = (rays * reached[:, None]) @ pose[:3, :3].T + pose[:3, 3]

        share(cast_wedge, np.unique(wedges).tolist())
        return hits
