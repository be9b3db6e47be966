"""Frames, drives and splits, as every layout gives them. Files are read when they are first asked for."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, overload

import numpy as np
import torch
from jaxtyping import Bool, Float, Float64, UInt8
from PIL import Image
from torch import Tensor

from vggd_ns.data.heights import climb
from vggd_ns.data.reader import FrameReader
from vggd_ns.data.records import Box, Shot, Sweep, raised
from vggd_ns.data.segments import DriveSegment
from vggd_ns.data.sensors.clouds import intensity_of
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.data.sensors.masks import read_mask
from vggd_ns.data.timing import Times, odometer
from vggd_ns.geometry import Cameras, RigFrame, Views
from vggd_ns.geometry.plausibility import check_mountings, check_rig, check_way_up
from vggd_ns.geometry.resizing import rig_aspect
from vggd_ns.geometry.rig import Direction
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.geometry.sizes import size_for
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError

_STRAIGHT_AHEAD = np.radians(5)
_LEVEL = np.radians(2)


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """One image for each camera, the forward one first."""

    shots: list[Shot]
    sweep: Sweep | None = None
    ego_to_world: Float[Tensor, "4 4"] | None = None
    """The car's pose at the first image's time: x forward and z up, from the road. None where the data has none."""
    key: bool = True
    """Whether it is a key frame. In a layout without sweeps, every frame is."""
    read_boxes: Callable[[], list[Box]] = list
    heading: Float[Tensor, "3"] | None = None
    """Where the car has no pose and the first camera does not face forward: the way that it goes."""
    vertical: Float[Tensor, "3"] | None = None
    """Where the car has no pose: its up, if the rig or its travel shows it."""
    odd_rig: bool = False
    axes: str = "OpenCV"
    """Those of the poses in the user's file."""
    rig_axes: Literal["car", "cameras"] = "car"
    """As in `DataConfig`."""
    longest_side: int | None = None
    """Larger images are reduced to this."""

    @property
    def time(self) -> float:
        """Seconds."""
        return self.shots[0].timestamp / 1e6

    @property
    def names(self) -> list[str]:
        return [shot.channel for shot in self.shots]

    @property
    def cameras(self) -> list[Cameras]:
        return [shot.camera.resized(*self._size(shot)) for shot in self.shots]

    @property
    def forward(self) -> Float[Tensor, "3"] | None:
        """The car's heading in the world, if more is known of it than that the first camera looks that way."""
        return self.heading if self.ego_to_world is None else self.ego_to_world[:3, 0]

    @property
    def up(self) -> Float[Tensor, "3"] | None:
        return None if self.ego_to_world is None else self.ego_to_world[:3, 2]

    @cached_property
    def images(self) -> list[UInt8[Tensor, "3 height width"]]:
        """Undistorted, at their cameras' sizes."""
        return [torch.from_numpy(read_image(shot, Window(self._size(shot)))).permute(2, 0, 1) for shot in self.shots]

    @cached_property
    def masks(self) -> list[Bool[Tensor, "height width"] | None]:
        """False on the car's body and outside the lens's picture. None for a camera that shows only the scene."""
        masks = [read_mask(shot, Window(self._size(shot))) for shot in self.shots]
        return [None if mask is None else torch.from_numpy(mask) for mask in masks]

    @cached_property
    def points(self) -> Float64[Tensor, "point 3"] | None:
        """The LiDAR's returns, in the world. None without a sweep, or for one that has no usable return."""
        if self.sweep is None:
            return None
        points = torch.tensor(self.sweep.points(), dtype=torch.float64)
        if not (points != points[:1]).any():  # A beam that met nothing is NaN, or at the LiDAR's own place.
            say(f"{self.sweep.path} has no usable returns, so its frame has no LiDAR.")
            return None
        return transformed_points(self.sweep.lidar_to_world, points)

    @cached_property
    def intensity(self) -> Float[Tensor, " point"] | None:
        """Of each of `points`, on nuScenes' scale of 0 to 255. None where the data has none."""
        if self.sweep is None or self.points is None:
            return None
        intensity = intensity_of(self.sweep.returns())
        return None if intensity is None else torch.tensor(intensity)

    @cached_property
    def boxes(self) -> list[Box]:
        """In the world. Between key frames, each track's box is interpolated."""
        return self.read_boxes()

    def _size(self, shot: Shot) -> tuple[int, int]:
        height, width = shot.camera.size
        scale = 1 if self.longest_side is None else min(self.longest_side / max(height, width), 1)
        return max(round(scale * height), 1), max(round(scale * width), 1)

    def reduced(self, longest_side: int) -> "Frame":
        """The same frame with smaller images, which are never held at their full size."""
        return replace(self, longest_side=longest_side)

    def read(self, size: tuple[int, int]) -> Views:
        """At a working size, straight from the files."""
        return FrameReader().read(self.shots, Window(size))

    def lifted(self, height: float) -> "Frame":
        """With the car at this height above the dataset's poses, and each sensor and box along with it."""
        car = self.ego_to_world
        assert car is not None

        def lift_at(ego_to_world: Float[Tensor, "4 4"] | None) -> float:
            return height if ego_to_world is None else height + float(climb(car.numpy(), ego_to_world.numpy()))

        moment = self.sweep if self.key and self.sweep is not None else self.shots[0]
        return self._shifted(lambda record: lift_at(record.ego_to_world), lift_at(moment.ego_to_world))

    def as_recorded(self) -> "Frame":
        """With the dataset's own poses, where `lifted` has changed them."""
        moment = self.sweep if self.key and self.sweep is not None else self.shots[0]
        return self._shifted(lambda record: -record.lift, -moment.lift)

    def _shifted(self, lift_of: Callable[[Shot | Sweep], float], boxes_lift: float) -> "Frame":
        shots = [shot.lifted(lift_of(shot)) for shot in self.shots]
        sweep = None if self.sweep is None else self.sweep.lifted(lift_of(self.sweep))
        car = None if self.ego_to_world is None else raised(self.ego_to_world, lift_of(self.shots[0]))

        def read_boxes() -> list[Box]:
            return [replace(box, box_to_world=raised(box.box_to_world, boxes_lift)) for box in self.read_boxes()]

        return replace(self, shots=shots, sweep=sweep, ego_to_world=car, read_boxes=read_boxes)

    def mounted_cameras(self) -> list[Cameras]:
        """Where the cameras were at one instant. The car moves on between their exposures."""
        if self.ego_to_world is None:
            return self.cameras
        return [
            camera if shot.ego_to_world is None else camera.transformed(self.ego_to_world @ invert(shot.ego_to_world))
            for shot, camera in zip(self.shots, self.cameras)
        ]

    def check(self, up: Direction | None = None, forward: Direction | None = None) -> None:
        """Refuse a rig that no ordinary vehicle has."""
        cameras = self.mounted_cameras()
        check_rig(
            cameras,
            up=self.up if up is None else up,
            forward=self.forward if forward is None else forward,
            odd_rig=self.odd_rig,
            names=self.names,
            axes=self.axes,
        )
        if self.ego_to_world is not None and not self.odd_rig:
            check_mountings(cameras, self.ego_to_world)
        if self.axes == "OpenGL" and up is None and not self.odd_rig:
            check_way_up(cameras)

    def rig_frame(self, up: Direction | None = None, forward: Direction | None = None) -> RigFrame:
        """Up and forward are the car's. Cameras whose mean up is within 2 degrees of it, and a first camera that looks
        within 5 degrees of it, give the exact directions. So an ordinary rig's frame needs no pose of the car."""
        cameras = Cameras.cat([shot.camera.resized(1, 1) for shot in self.shots])
        known_up = self.vertical if self.up is None else self.up
        if up is None and known_up is not None and self.rig_axes == "car":
            mean_up = -cameras.rotations[:, :, 1].mean(0)
            up = None if mean_up @ known_up > np.cos(_LEVEL) * mean_up.norm().clamp(min=0.1) else known_up
        if forward is not None or self.forward is None:
            return RigFrame.of(cameras, up, forward)
        by_car = RigFrame.of(cameras, up, self.forward)
        ahead, left, _ = (cameras.rotations[0, :, 2] @ by_car.rig_to_world[:3, :3]).tolist()
        return RigFrame.of(cameras, up) if ahead > 0.2 and abs(np.arctan2(left, ahead)) < _STRAIGHT_AHEAD else by_car

    def __repr__(self) -> str:
        sizes = " and ".join(dict.fromkeys(f"{camera.height} x {camera.width}" for camera in self.cameras))
        lidar = "no LiDAR" if self.sweep is None else "LiDAR"
        return f"Frame(at {self.time:.2f} s: {', '.join(self.names)} of {sizes}, {lidar})"

    def _repr_png_(self) -> bytes:
        """For a notebook: the images, three to a row."""
        height, width = size_for(rig_aspect(self.cameras), 224 * 400)
        tiles = (255 * self.read((height, width)).images).round().byte().permute(0, 2, 3, 1).numpy()
        page = Image.new("RGB", (width * min(len(tiles), 3), height * ((len(tiles) + 2) // 3)))
        for number, tile in enumerate(tiles):
            page.paste(Image.fromarray(tile), (number % 3 * width, number // 3 * height))
        content = io.BytesIO()
        page.save(content, "PNG")
        return content.getvalue()


@dataclass(frozen=True, eq=False, repr=False)
class Drive(Sequence[Frame]):
    """One scene's usable frames, in time order."""

    name: str
    times: Times
    positions: Float[np.ndarray, "frame 3"]
    """The car's, or else the first camera's."""
    keys: Sequence[int]
    """The numbers of its key frames."""
    left_out: int
    """Frames that the dataset lists, and that cannot be used."""
    segment: DriveSegment
    frame: Callable[[int], Frame]
    heights: Float[np.ndarray, " frame"] | None = None
    """Where the dataset's poses have none: the car's, from its pitch. `open_drives` has added them."""
    calibration: str = ""
    """The same for drives whose cameras have the same intrinsics and mountings."""
    start: int = 0
    """Of a part of a drive: its first frame's number in the whole."""

    def __len__(self) -> int:
        return len(self.times)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | list[Frame]:
        numbers = range(len(self))
        if isinstance(index, slice):
            return [self.frame(number) for number in numbers[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"{self.name} has the frames 0 to {len(self) - 1}, not {index}.")
        return self.frame(numbers[index])

    def part(self, frames: slice) -> "Drive":
        """Consecutive frames as a drive of their own, numbered from 0. A stop beyond the end is the end."""
        numbers = range(len(self))[frames]
        if numbers.step != 1:
            raise VggdError("A part of a drive has consecutive frames. Leave out the step.")
        if not numbers:
            raise VggdError(f"{self.name} has the frames 0 to {len(self) - 1}. Give --frames within them.")
        if len(numbers) == len(self):
            return self
        times, positions = self.times[frames], self.positions[frames]
        return replace(
            self,
            times=times,
            positions=positions,
            keys=[key - numbers.start for key in self.keys if key in numbers],
            left_out=0,
            segment=DriveSegment.of(self.name, self.segment.identity, times, odometer(positions)),
            frame=lambda number: self.frame(numbers[number]),
            heights=None if self.heights is None else self.heights[frames],
            start=self.start + numbers.start,
        )

    @property
    def rate(self) -> float:
        """Frames a second, from 1 to 60."""
        return float(np.clip(1e6 / np.median(np.diff(self.times)), 1, 60)) if len(self) > 1 else 1.0

    def __repr__(self) -> str:
        return f"Drive({self.name}: {len(self)} frames)"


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
    segments: list[DriveSegment] = field(default_factory=list)
