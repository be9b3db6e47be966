"""All that a reconstruction reads of one frame, from a dataset's files or from a caller's arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Float64, Shaped
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.geometry import Cameras, RigFrame, Views
from vggd_ns.geometry.resizing import resized_image, resized_mask, resized_views
from vggd_ns.geometry.rig import Direction
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.detail.surfaces import Photo

_PIXELS_A_GAUSSIAN = 6
"""Photos with more pixels than this times the budget are reduced, since the budget could not hold their detail."""
_MOST_PIXELS = 9_000_000
"""Of one photo, which bounds the memory."""


@dataclass(frozen=True, eq=False)
class Capture:
    """In the cameras' world."""

    rig: RigFrame
    cameras: list[Cameras]
    """At the photos' own sizes."""
    views: Views
    """At the working size."""
    photos: list[Photo] | None
    """Only where detail is wanted."""
    points: Float64[Tensor, "point 3"] | None

    def points_in_rig(self, device: torch.device) -> Float[Tensor, "point 3"] | None:
        if self.points is None:
            return None
        to_rig = invert(self.rig.rig_to_world).to(self.points)
        return transformed_points(to_rig, self.points).float().to(device)


def photo_sizes(cameras: Sequence[Cameras], budget: int) -> list[tuple[int, int]]:
    areas = [camera.height * camera.width for camera in cameras]
    factor = math.sqrt(min(_PIXELS_A_GAUSSIAN * budget / sum(areas), _MOST_PIXELS / max(areas), 1))
    return [(max(round(factor * camera.height), 1), max(round(factor * camera.width), 1)) for camera in cameras]


def from_frame(
    frame: Frame,
    size: tuple[int, int],
    sizes: Sequence[tuple[int, int]] | None,
    points: Float64[Tensor, "point 3"] | None,
    up: Direction | None = None,
    forward: Direction | None = None,
) -> Capture:
    """`size` is the working size, and `sizes` those at which to read the photos."""
    frame.check(up, forward)
    views = frame.read(size)
    rig = frame.rig_frame(up, forward)
    if sizes is None:
        return Capture(rig, frame.cameras, views, None, points)
    reduced = frame if list(sizes) == [camera.size for camera in frame.cameras] else frame.reduced(max(map(max, sizes)))
    photos = [photo_of(*parts) for parts in zip(reduced.images, reduced.cameras, reduced.masks, sizes)]
    return Capture(rig, frame.cameras, views, photos, points)


def from_arrays(
    images: Sequence[Shaped[Tensor, "3 _ _"]],
    cameras: list[Cameras],
    masks: Sequence[Bool[Tensor, "_ _"] | None],
    size: tuple[int, int],
    sizes: Sequence[tuple[int, int]] | None,
    points: Float64[Tensor, "point 3"] | None,
    up: Direction | None,
    forward: Direction | None,
) -> Capture:
    views = resized_views(images, cameras, masks, size)
    rig = RigFrame.of(views.cameras, up, forward)
    photos = None if sizes is None else [photo_of(*parts) for parts in zip(images, cameras, masks, sizes)]
    return Capture(rig, cameras, views, photos, points)


def photo_of(
    image: Shaped[Tensor, "3 _ _"], camera: Cameras, mask: Bool[Tensor, "_ _"] | None, size: tuple[int, int]
) -> Photo:
    if image.dtype != torch.uint8 or size != camera.size:
        image = resized_image(image, size).mul_(255).round_().to(torch.uint8)
    return Photo(camera.resized(*size), image, None if mask is None else resized_mask(mask, size))
