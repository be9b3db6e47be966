"""A LiDAR's rays against a background and its actors. A turn is cast in wedges, each at one moment, on the CPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch
from jaxtyping import Float64, Int64
from torch import Tensor

from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.track import Track

if TYPE_CHECKING:
    from vggd_ns.rendering.cpu.rays import Crossings

T = TypeVar("T")

_COUNT = 12
TURNS = (np.arange(_COUNT) + 0.5) / _COUNT - 0.5
"""The wedges' middles, in turns clockwise from the car's front."""
_WEDGE_TO_CAR = torch.stack([motion(yaw=-360 * turn) for turn in TURNS])


class Target:
    """A node on the host. Without a track, it is in the world."""

    def __init__(self, node: Node, track: Track | None = None) -> None:
        from vggd_ns.rendering.cpu.rays import REACH  # numba takes a second to import

        node = node.to("cpu")
        self.arrays = [tensor.float().contiguous().numpy() for tensor in node.gaussians.tensors[:4]]
        self.intensity = node.intensity.numpy()
        self.track = track
        self.origin = motion(*node.gaussians.origin.tolist())
        self.radius = math.inf
        if track is not None and len(node.gaussians):
            reach = node.gaussians.means.norm(dim=1) + REACH * node.gaussians.scales.amax(1)
            self.radius = float(reach.max())


@dataclass(frozen=True, eq=False)
class Wedge:
    """The rays of one wedge, and the nodes that they may meet. Its frame has x along its middle."""

    rows: Int64[np.ndarray, " ray"]
    """The rays' places among all."""
    rays: Float64[np.ndarray, "ray 3"]
    to_world: Float64[np.ndarray, "4 4"]
    time: float
    targets: list[tuple[int, Target, Float64[np.ndarray, "4 4"]]]
    """Each with its number and its pose in the wedge."""

    def crossings(self, near: float, far: float) -> Iterator[tuple[int, "Crossings"]]:
        from vggd_ns.rendering.cpu import rays as kernels

        grid = kernels.grid_of(self.rays)
        for number, target, pose in self.targets:
            means, quats, scales, opacities = target.arrays
            found = kernels.crossings(means, quats, scales, opacities, pose, self.rays, grid, float(near), float(far))
            yield number, found


def for_each_wedge(
    job: Callable[[Wedge], T],
    directions: Float64[np.ndarray, "ray 3"],
    poses: Float64[Tensor, "wedge 4 4"],
    times: Float64[np.ndarray, " wedge"],
    targets: Sequence[Target],
) -> list[T]:
    """On several threads. `poses` are the sensor's, with the car's axes, and the unit `directions` are in those."""
    turns = 0.5 - np.arctan2(directions[:, 1], directions[:, 0]) / (2 * math.pi)
    owners = (turns * _COUNT).astype(int) % _COUNT
    to_world = poses @ _WEDGE_TO_CAR
    from_world, moments = invert(to_world), torch.from_numpy(times)
    in_reach: list[list[tuple[int, Target, np.ndarray]]] = [[] for _ in TURNS]
    for number, target in enumerate(targets):
        track = target.track
        if not len(target.intensity) or not (track is None or track.covers(float(times.mean()))):
            continue
        placed = target.origin if track is None else track.poses_at(moments) @ target.origin
        local = (from_world @ placed).numpy()
        outside = np.abs(local[:, 1, 3]) * math.cos(math.pi / _COUNT) - local[:, 0, 3] * math.sin(math.pi / _COUNT)
        for wedge in np.flatnonzero(outside < target.radius):
            in_reach[wedge].append((number, target, local[wedge]))

    def run(wedge: int) -> T:
        rows = np.flatnonzero(owners == wedge)
        rays = directions[rows] @ _WEDGE_TO_CAR[wedge, :3, :3].numpy()
        rays[:, 0] = rays[:, 0].clip(min=1e-9)  # Straight up or down.
        return job(Wedge(rows, rays, to_world[wedge].numpy(), float(times[wedge]), in_reach[wedge]))

    from vggd_ns.rendering.cpu.rasterise import share

    return share(run, np.unique(owners).tolist())
