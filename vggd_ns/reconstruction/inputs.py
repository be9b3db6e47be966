"""All that a reconstruction reads of one frame, from a dataset's files or from a caller's arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Float64, Shaped, UInt8
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.records import Sweep
from vggd_ns.geometry import Cameras, RigFrame, Views
from vggd_ns.geometry.resizing import Placement, resized_image, resized_mask, resized_views, rig_aspect
from vggd_ns.geometry.rig import Direction
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.ground import Ground
from vggd_ns.reconstruction.rgbd import Photo
from vggd_ns.support.transfers import upload

_PIXELS_PER_GAUSSIAN = 6
"""Photos with more pixels than this times the budget are reduced, since the budget could not hold their detail."""
_MOST_PIXELS = 9_000_000
"""Of one photo, which bounds the memory."""


@dataclass(frozen=True, eq=False)
class FrameInputs:
    """In the cameras' world."""

    rig: RigFrame
    cameras: list[Cameras]
    """At the photos' own sizes."""
    views: Views
    """What the network sees, at its working size."""
    photos: Sequence[Photo] = ()
    points: Float64[Tensor, "point 3"] | None = None
    sweep: Sweep | None = None
    """Where `points` came from, for messages."""
    odd_rig: bool = False
    stereo_neighbours: Sequence[Views] = ()
    """Other frames of the drive, at the working size."""
    depth: Sequence[Float[Tensor, "_ _"]] = ()
    """Maps from elsewhere, to take the place of the network's."""
    ego_to_world: Float[Tensor, "4 4"] | None = None
    """With z up, from a point on the road."""

    @staticmethod
    def of_frame(
        frame: Frame,
        size: tuple[int, int],
        sizes: Sequence[tuple[int, int]] = (),
        lidar: bool = True,
        up: Direction | None = None,
        forward: Direction | None = None,
    ) -> "FrameInputs":
        """`size` is the working size, and `sizes` those at which to read the photos, if at all."""
        frame.check(up, forward)
        inputs = FrameInputs(frame.rig_frame(up, forward), frame.cameras, frame.read(size), odd_rig=frame.odd_rig)
        inputs = replace(inputs, ego_to_world=frame.ego_to_world)
        if lidar:
            inputs = replace(inputs, points=frame.points, sweep=frame.sweep)
        if not sizes:
            return inputs
        if list(sizes) != [camera.size for camera in frame.cameras]:
            frame = frame.reduced(max(map(max, sizes)))
        return replace(inputs, photos=list(map(_photo, frame.images, frame.cameras, frame.masks, sizes)))

    @staticmethod
    def of_arrays(
        images: Sequence[Shaped[Tensor, "3 _ _"]],
        cameras: list[Cameras],
        masks: Sequence[Bool[Tensor, "_ _"] | None],
        size: tuple[int, int],
        sizes: Sequence[tuple[int, int]] = (),
        up: Direction | None = None,
        forward: Direction | None = None,
    ) -> "FrameInputs":
        views = resized_views(images, cameras, masks, size)
        photos = list(map(_photo, images, cameras, masks, sizes))
        return FrameInputs(RigFrame.of(views.cameras, up, forward), cameras, views, photos)

    def in_rig(self, views: Views) -> Views:
        return replace(views, cameras=self.rig.from_world(views.cameras))

    def pictures(self) -> list[UInt8[Tensor, "3 _ _"]]:
        """The photos, or where they were not read, what the network sees of them."""
        if self.photos:
            return [photo.pixels for photo in self.photos]
        aspect, pictures = rig_aspect(self.cameras), []
        for image, camera in zip(self.views.images, self.cameras):
            placement = Placement.of(camera, self.views.cameras.size, aspect)
            (top, left), (height, width) = placement.corner, placement.inner
            pictures.append((255 * image[:, top : top + height, left : left + width]).round().byte())
        return pictures

    def road_in_rig(self) -> Ground | None:
        if self.ego_to_world is None:
            return None
        _, _, up, origin = (invert(self.rig.rig_to_world) @ self.ego_to_world)[:3].T
        return Ground(up.float(), float(-origin @ up))

    def points_in_rig(self, device: torch.device) -> Float[Tensor, "point 3"] | None:
        if self.points is None or not len(self.points):
            return None
        to_rig = invert(self.rig.rig_to_world).to(self.points)
        return upload(transformed_points(to_rig, self.points).float(), device)


def photo_sizes(cameras: Sequence[Cameras], budget: int) -> list[tuple[int, int]]:
    areas = [camera.height * camera.width for camera in cameras]
    factor = math.sqrt(min(_PIXELS_PER_GAUSSIAN * budget / sum(areas), _MOST_PIXELS / max(areas), 1))
    return [(max(round(factor * camera.height), 1), max(round(factor * camera.width), 1)) for camera in cameras]


def _photo(
    image: Shaped[Tensor, "3 _ _"], camera: Cameras, mask: Bool[Tensor, "_ _"] | None, size: tuple[int, int]
) -> Photo:
    if image.dtype != torch.uint8 or size != camera.size:
        image = resized_image(image, size).mul_(255).round_().to(torch.uint8)
    return Photo(camera.resized(*size), image, None if mask is None else resized_mask(mask, size))
