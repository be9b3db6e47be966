"""One moment of a drive. Its files are read when they are first asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Float64, UInt8
from torch import Tensor

from vggd_ns.data.records import Box, Shot, Sweep
from vggd_ns.data.sensors import lidar
from vggd_ns.data.sensors.images import Window, read_image, read_mask
from vggd_ns.geometry import Cameras


@dataclass(frozen=True, eq=False)
class Frame:
    """One image for each camera, the forward one first."""

    shots: list[Shot]
    sweep: Sweep | None = None
    ego_to_world: Float[Tensor, "4 4"] | None = None
    """The car's pose at the first image's time, with x forward and z up. None where the data has none."""
    key: bool = True
    """Whether it is a key frame. In a layout without sweeps, every frame is."""
    read_boxes: Callable[[], list[Box]] = list

    @property
    def time(self) -> float:
        """Seconds."""
        return self.shots[0].timestamp / 1e6

    @property
    def names(self) -> list[str]:
        return [shot.channel for shot in self.shots]

    @property
    def cameras(self) -> list[Cameras]:
        return [shot.camera for shot in self.shots]

    @property
    def forward(self) -> Float[Tensor, "3"] | None:
        """The car's heading in the world, if its pose is known."""
        return None if self.ego_to_world is None else self.ego_to_world[:3, 0]

    @cached_property
    def images(self) -> list[UInt8[Tensor, "3 height width"]]:
        """Undistorted, at their own sizes."""
        return [torch.from_numpy(read_image(shot, Window(shot.camera.size))).permute(2, 0, 1) for shot in self.shots]

    @cached_property
    def masks(self) -> list[Bool[Tensor, "height width"] | None]:
        """False on the car's body and outside the lens's picture. None for a camera that shows only the scene."""
        masks = [read_mask(shot, Window(shot.camera.size)) for shot in self.shots]
        return [None if mask is None else torch.from_numpy(mask) for mask in masks]

    @cached_property
    def points(self) -> Float64[Tensor, "point 3"] | None:
        """The LiDAR's returns, in the world."""
        if self.sweep is None:
            return None
        points, pose = torch.tensor(lidar.read_points(self.sweep.path), dtype=torch.float64), self.sweep.lidar_to_world
        return points @ pose[:3, :3].T + pose[:3, 3]

    @cached_property
    def boxes(self) -> list[Box]:
        return self.read_boxes()


@dataclass(frozen=True, eq=False)
class Split:
    scenes: list[str]
    """Those with a usable frame."""
    frame_count: int | None
    """None where the layout lists only bins."""
    bin_names: Sequence[str]
    bin_scenes: Sequence[str]
    frames_of: Callable[[int], tuple[Frame, Frame, Frame]]
    """A bin's start, centre and end."""
