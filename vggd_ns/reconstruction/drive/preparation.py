"""Reading one stretch's frames, and fusing its keyframes into a first scene."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from vggd_ns.data.frames import Frame
from vggd_ns.geometry import Cameras, RigFrame
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.calibration import Calibration
from vggd_ns.reconstruction.drive.config import DriveConfig
from vggd_ns.reconstruction.drive.frames import first_camera_positions, reduced
from vggd_ns.reconstruction.drive.fusion.keyviews import KeyView
from vggd_ns.reconstruction.drive.observations import Observation, projected_returns, static_returns
from vggd_ns.reconstruction.drive.stretch import Stretch
from vggd_ns.reconstruction.inputs import FrameInputs
from vggd_ns.reconstruction.maps import resize_mask
from vggd_ns.reconstruction.motion import Mask
from vggd_ns.reconstruction.neighbours import NeighbourConfig, Neighbours
from vggd_ns.reconstruction.rgbd import Photo, RgbdFrame
from vggd_ns.support.console import progress
from vggd_ns.support.transfers import upload


@dataclass(frozen=True, eq=False)
class Prepared:
    """In the frame of `rig`, which is that of the stretch's middle frame."""

    rig: RigFrame
    stretch: Stretch
    actors: list[Actor]
    views: list[Observation]


@dataclass(frozen=True, eq=False)
class Preparation:
    config: DriveConfig
    neighbours: NeighbourConfig
    rgbd: Callable[[FrameInputs], RgbdFrame]
    working_size: Callable[[Sequence[Cameras]], tuple[int, int]]
    device: torch.device

    def __call__(
        self, frames: Sequence[Frame], core: range, actors: Mapping[str, Actor], has_boxes: bool, title: str
    ) -> Prepared:
        """`core` counts among `frames`, and `actors` are the moving ones, in the world."""
        rig = frames[len(frames) // 2].rig_frame()
        placed = [replace(actor, track=actor.track.transformed(invert(rig.rig_to_world))) for actor in actors.values()]
        views, keyviews = self._read(frames, rig, placed, has_boxes, title)
        fused = self.config.fusion(list(keyviews.values()), placed, has_boxes)
        for number, prior in zip(keyviews, fused.disparities):
            views[number] = replace(views[number], prior=prior)
        if not has_boxes:
            views = list(map(_masked, views, _for_all_views(views, dict(zip(keyviews, fused.moved)))))

        times = [frame.time for frame in frames]
        gains = {views[number].channel: keyview.rgbd.gains for number, keyview in keyviews.items()}
        spaced = set(self.config.planning.knots(first_camera_positions(frames), times))
        knots = [view for view in views if view.frame in spaced]
        exposure = Exposure.of([view.camera for view in knots], torch.cat([gains[view.channel] for view in knots]))
        calibration = Calibration(exposure, torch.zeros(len(knots), 6))
        shown = Cameras.cat([view.camera.resized(1, 1) for view in views if view.frame in core])
        stretch = Stretch(fused.background, fused.sky, calibration, shown, (times[core[0]], times[core[-1]]))
        return Prepared(rig, stretch, fused.actors, views)

    def motion_masks(self, frames: Sequence[Frame]) -> Iterator[list[Mask]]:
        """For each frame of a drive without boxes, and each camera: where something moved, at a small size."""
        selection = self.config.fusion.selection
        for part in self.config.planning.parts(first_camera_positions(frames)):
            chosen = [reduced(frames[number], self.config.cpu.pixels, lidar=True) for number in part.frames]
            views, keyviews = self._read(chosen, chosen[0].rig_frame(), [], False, None)
            _, moved = selection([view.downsampled(selection.pixels) for view in keyviews.values()], [], False)
            masks = _for_all_views(views, dict(zip(keyviews, moved.cpu())))
            for number in part.core:
                yield [mask for view, mask in zip(views, masks) if view.frame == number - part.frames.start]

    def _read(
        self, frames: Sequence[Frame], rig: RigFrame, actors: Sequence[Actor], has_boxes: bool, title: str | None
    ) -> tuple[list[Observation], dict[int, KeyView]]:
        """All views, and the keyframes' by their places among those. A `title` shows progress."""
        positions, times = first_camera_positions(frames), [frame.time for frame in frames]
        keyframes = self.config.planning.keyframes(positions, times, has_boxes)
        neighbours = Neighbours(positions, np.array(times), keyframes, self.neighbours)

        views: list[Observation] = []
        keyviews: dict[int, KeyView] = {}
        for number in progress(range(len(frames)), f"{title}: depth", show=title is not None):
            frame = replace(frames[number])  # A copy, so that its photos are not kept twice.
            observed = self._observations(frame, number, rig, actors)
            if number in keyframes:
                rgbd = self._rgbd(frame, [frames[other] for other in neighbours.stereo(number)]).in_rig_frame(rig)
                for camera, view in enumerate(observed):
                    single = replace(rgbd[camera], photos=[view.photo])
                    found = self.config.fusion.segmentation(single, actors, view.time, keyframes.index(number))
                    keyviews[len(views) + camera] = found
            views += observed

        gains = _gains_by_channel([views[number].channel for number in keyviews], list(keyviews.values()))
        for number, keyview in keyviews.items():
            keyviews[number] = replace(keyview, rgbd=replace(keyview.rgbd, gains=gains[views[number].channel]))
        return views, keyviews

    def _observations(self, frame: Frame, number: int, rig: RigFrame, actors: Sequence[Actor]) -> list[Observation]:
        points = torch.zeros(0, 3, dtype=torch.float64) if frame.points is None else frame.points
        points = transformed_points(invert(rig.rig_to_world), points)
        points = static_returns(upload(points.float(), self.device), actors, frame.time)
        observations = []
        for shot, camera, pixels, mask in zip(frame.shots, frame.cameras, frame.images, frame.masks):
            photo = Photo(rig.from_world(camera), pixels.contiguous(), mask).to(self.device)
            returns = projected_returns(points, photo.camera)
            observations.append(Observation(photo, shot.timestamp / 1e6, number, shot.channel, *returns))
        return observations

    def _rgbd(self, frame: Frame, neighbours: Sequence[Frame]) -> RgbdFrame:
        size = self.working_size(frame.cameras)
        inputs = FrameInputs.of_frame(frame, size, [camera.size for camera in frame.cameras])
        return self.rgbd(replace(inputs, stereo_neighbours=[other.read(size) for other in neighbours]))


def _gains_by_channel(channels: Sequence[str], keyviews: Sequence[KeyView]) -> dict[str, torch.Tensor]:
    """Each camera's median gain, of shape (1, 3). The geometric mean of all is 1."""
    logs = torch.cat([view.rgbd.gains for view in keyviews]).log()
    names = list(dict.fromkeys(channels))
    medians = torch.stack([logs[[channel == name for channel in channels]].median(0).values for name in names])
    return dict(zip(names, (medians - medians.mean(0)).exp().split(1)))


def _for_all_views(views: Sequence[Observation], masks: Mapping[int, Mask]) -> list[Mask]:
    """A view between keyframes takes its camera's mask in the nearest."""
    keys = {view.channel: [key for key in masks if views[key].channel == view.channel] for view in views}
    return [masks[min(keys[view.channel], key=lambda key: abs(key - number))] for number, view in enumerate(views)]


def _masked(view: Observation, moved: Mask) -> Observation:
    valid = view.photo.valid_at(view.camera.size) & ~resize_mask(moved, view.camera.size)
    return replace(view, photo=replace(view.photo, valid=valid))
