"""A boxed object of a drive: Gaussians in its box's frame, and its track."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxtyping import Bool, Float64
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.track import Track

FLOOR = 0.1
"""Metres. What lies lower in an actor's box is its shadow or the road."""


@dataclass(frozen=True, eq=False, repr=False)
class Actor(Node):
    """Its Gaussians lie around the box's middle, with x along its length and z up."""

    category: str
    size: tuple[float, float, float]
    """Length, width and height, in metres."""
    track: Track
    light: tuple[float, float, float] | None = None
    """The illumination of its scene, which lets it take another's."""
    surfels: Node | None = None
    """What a LiDAR's beams meet, on the host. None where it was recorded without one."""

    @property
    def moves(self) -> bool:
        return len(self.track.times) > 1

    @cached_property
    def radius(self) -> float:
        """Of a sphere around the box's middle that holds all that it draws."""
        reach = self.gaussians.means.norm(dim=1) + 4 * self.gaussians.scales.abs().amax(1)
        return float(reach.max()) if len(reach) else 0.0

    def at(self, time: float) -> Node:
        """In the world."""
        return self.transformed(self.pose(time)) if self.moves else self._parked

    @cached_property
    def _parked(self) -> Node:
        return self.transformed(self.track.poses[0])

    @cached_property
    def is_body(self) -> Bool[Tensor, " gaussian"]:
        return self.gaussians.means[:, 2] > FLOOR - self.size[2] / 2

    def with_node(self, node: Node) -> "Actor":
        return replace(self, gaussians=node.gaussians, guessed=node.guessed, intensity=node.intensity)

    def pose(self, time: float) -> Float64[Tensor, "4 4"]:
        """From the box to the world. Before and after its track, the nearest pose."""
        return self.track.pose(time)

    def box(self, time: float, track: str = "") -> Box:
        return Box(track, self.category, self.pose(time), self.size)

    def save(self, path: str | Path, exact: bool = False) -> None:
        from vggd_ns.reconstruction.drive.storage import save_actor

        save_actor(self, Path(path), exact)

    @staticmethod
    def load(path: str | Path) -> "Actor":
        """Onto the CPU."""
        from vggd_ns.reconstruction.drive.storage import load_actor

        return load_actor(Path(path))

    def __repr__(self) -> str:
        size = " x ".join(f"{side:.1f}" for side in self.size)
        state = "moving" if self.moves else "parked"
        return f"Actor({self.category}, {size} m, {state}, {len(self.gaussians):,} Gaussians)"
