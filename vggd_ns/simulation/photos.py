"""Image-based rendering: colours from the recorded photos, through the scene's depth.

The photos are chosen by the camera's pose and never by the time, so a car that stands sees the same street at every
tick. What moves, or was edited, keeps the colours of its Gaussians.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.drive.stretch import blend
from vggd_ns.reconstruction.maps import box_blur, dilate, erode, resize
from vggd_ns.reconstruction.motion import box_corners
from vggd_ns.simulation.boxes import box_depth, in_boxes
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload, upload_like

Image = Float[Tensor, "3 height width"]

_CACHED_PHOTOS = 256


@dataclass(frozen=True)
class PhotoBlending:
    sources: int = 2
    spacing: float = 0.25
    """Metres between the frames that serve. A car that stood gives one."""
    turn: float = 8.0
    """The metres that count as much as a radian, between two views."""
    cell: int = 4
    """Weights are worked out for squares of so many pixels."""
    color_tolerance: float = 0.05
    """A photo that differs from the Gaussians' picture by this, around a pixel, counts half. It may be occluded."""
    angle_tolerance: float = 0.05
    """So does one whose ray is off by these radians."""
    gaussian_weight: float = 0.3
    """Of the Gaussians' own picture, beside a photo's 1."""
    max_shift: float = 0.75
    """Metres. A parked actor whose box lies further from a photo's was edited."""
    box_margin: float = 0.4
    """Metres around an actor that its shadow takes."""


@dataclass(frozen=True, eq=False)
class _Source:
    pixels: Tensor
    free_depth: Float[Tensor, "row column"]
    """How far it sees before the car's body, or the box of something that moves or was edited."""
    unchanged: frozenset[str]
    """The parked actors that it shows as the scene has them."""


class RecordedPhotos:
    def __init__(self, scene: DriveScene, frames: Sequence[Frame], config: PhotoBlending) -> None:
        """Of `frames`, only those that the scene was made from serve."""
        self._scene, self._config = scene, config
        path = scene.recording.path
        self._views: list[Frame] = []
        last = None
        for frame in frames:
            if not isinstance(frame, Frame):
                raise VggdError("`photos` must be the frames of `open_drives` that the scene was made from, or False.")
            place, car = frame.shots[0].camera.positions[0], path.pose(frame.time)[:3, 3]
            is_own = (path.times - frame.time).abs().min() < 1e-4 and (place - car).norm() < 10
            if (
                is_own
                and frame.names == list(scene.recording.names)
                and (last is None or (place - last).norm() >= config.spacing)
            ):
                self._views += [replace(frame, shots=[shot]) for shot in frame.shots]
                last = place
        if not self._views:
            raise VggdError(f"None of `photos` is a frame of {scene.name}. Give the drive that it was made from.")
        self._poses = Cameras.cat([view.shots[0].camera.resized(1, 1) for view in self._views])
        self._source = lru_cache(_CACHED_PHOTOS)(self._read)
        self._boxes = lru_cache(_CACHED_PHOTOS)(self._compared_boxes)

    def sharpened(self, rgb: Image, depth: Float[Tensor, "height width"], camera: Cameras, time: float) -> Image:
        """The Gaussians' picture, blended with the nearest photos where they agree with it."""
        config, calibration = self._config, blend(self._scene.stretches, camera, time)[0][0].calibration
        coarse = (math.ceil(camera.height / config.cell), math.ceil(camera.width / config.cell))
        corrected = calibration.corrected(camera)
        origin = corrected.positions[0]
        points = corrected.shifted(-origin).unproject(depth[None])
        few = resize(points[0].permute(2, 0, 1), coarse, "nearest-exact").permute(1, 2, 0).contiguous()

        nearest = self._nearest(camera)
        sources = [self._source(number, self._side(number, camera)) for number, _ in nearest]
        unchanged = frozenset.intersection(*(source.unchanged for source in sources))
        changed = [box for box in self._scene.boxes(time) if box.track not in unchanged]
        is_static = ~dilate(in_boxes(few, origin, changed, config.box_margin), 1)
        rays = F.normalize(few, dim=-1)

        differences, weights = [], []
        for (number, share), source in zip(nearest, sources):
            logged = self._views[number].shots[0].camera
            taken = calibration.corrected(logged).shifted(-origin)
            gain = calibration.exposure.gains_for(camera) / calibration.exposure.gains_for(logged)
            projection = Projection.of(points, taken)
            colors = projection.sample(source.pixels[None], "bicubic")[0] * upload_like(gain / 255, rgb).T[..., None]
            difference = colors.sub_(rgb).mul_(projection.inside)

            error = box_blur(resize(difference.square().mean(0), coarse, "area")) / config.color_tolerance**2
            turn = rays - F.normalize(few - upload_like(taken.positions[0], few), dim=-1)
            there = Projection.of(few[None], taken)
            usable = erode(there.sample(source.free_depth[None], "nearest") > there.depth, 1)[0] & there.inside[0]
            angle = turn.square().sum(-1) / config.angle_tolerance**2
            weights.append(share * is_static * usable / ((1 + error) * (1 + angle)))
            differences.append(difference)
        shares = resize(torch.stack(weights) / (sum(weights) + config.gaussian_weight), camera.size)
        for difference, share in zip(differences, shares):
            rgb = torch.addcmul(rgb, difference, share)
        return rgb.clamp(0, 1)

    def _nearest(self, camera: Cameras) -> list[tuple[int, float]]:
        """With weights that fade to 0 as the next view takes over, as in unstructured lumigraph rendering."""
        turns = (self._poses.rotations[:, :, 2] - camera.rotations[:, :, 2]).norm(dim=1)
        distances = (self._poses.positions - camera.positions).norm(dim=1) + self._config.turn * turns
        values, numbers = F.pad(distances, (0, 1), value=1e9).sort(stable=True)
        count = min(self._config.sources, len(distances))
        weights = count * F.normalize(values[count] - values[:count] + 1e-9, p=1, dim=0)
        return list(zip(numbers[:count].tolist(), weights.tolist()))

    def _side(self, number: int, camera: Cameras) -> int:
        """A photo is read no finer than the camera draws."""
        recorded = self._views[number].cameras[0]
        return round(max(recorded.size) * min(float(camera.focal.mean() / recorded.focal.mean()), 1))

    def _read(self, number: int, side: int) -> _Source:
        frame, cell, device = self._views[number].reduced(side), self._config.cell, self._scene.device
        camera, (changed, unchanged) = frame.cameras[0], self._boxes(number // len(self._scene.recording.names))
        coarse = camera.resized(math.ceil(camera.height / cell), math.ceil(camera.width / cell))
        free_depth = box_depth(coarse, changed, self._config.box_margin)
        if (mask := frame.masks[0]) is not None:
            free_depth[resize(mask, coarse.size, "area") < 1] = 0
        return _Source(upload(frame.images[0].contiguous(), device), upload(free_depth, device), unchanged)

    def _compared_boxes(self, frame: int) -> tuple[list[Box], frozenset[str]]:
        """A frame's boxes that move or were edited, and the tracks of the others."""
        boxes = self._views[frame * len(self._scene.recording.names)].read_boxes()
        actors = self._scene.actors
        unchanged = set()
        for box in boxes:
            if (actor := actors.get(box.track)) is not None and not actor.moves:
                corners = box_corners(replace(box, box_to_world=actor.track.poses[0], size=actor.size))
                if torch.cdist(box_corners(box), corners).amin(1).max() < self._config.max_shift:
                    unchanged.add(box.track)
        return [box for box in boxes if box.track not in unchanged], frozenset(unchanged)
