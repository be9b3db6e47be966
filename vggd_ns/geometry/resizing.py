"""Images, masks and cameras at a working size."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.geometry.views import Views

MOSTLY_SCENE = 0.8
"""A resized mask keeps a pixel if more than this share of it was valid."""
_SAME_SHAPE = 1.05
"""Shapes within this ratio count as one."""


def rig_aspect(cameras: Sequence[Cameras]) -> float:
    """Width over height of the rig's typical camera."""
    return statistics.median_low(camera.width / camera.height for camera in cameras)


@dataclass(frozen=True)
class Placement:
    """Where one camera's picture lies in an image of the working size."""

    size: tuple[int, int]
    inner: tuple[int, int]
    """The picture's own height and width. It lies in the middle."""

    @staticmethod
    def of(camera: Cameras, size: tuple[int, int], aspect: float) -> "Placement":
        """A camera of the rig's shape, `aspect`, fills the size. Any other is fitted inside it, unstretched."""
        if 1 / _SAME_SHAPE < camera.width / camera.height / aspect < _SAME_SHAPE:
            return Placement(size, size)
        scale = min(size[0] / camera.height, size[1] / camera.width)
        return Placement(size, (max(round(scale * camera.height), 1), max(round(scale * camera.width), 1)))

    @property
    def has_margin(self) -> bool:
        return self.inner != self.size

    @property
    def corner(self) -> tuple[int, int]:
        """The picture's first row and column."""
        return (self.size[0] - self.inner[0]) // 2, (self.size[1] - self.inner[1]) // 2

    def camera(self, camera: Cameras) -> Cameras:
        top, left = self.corner
        intrinsics = camera.resized(*self.inner).intrinsics
        intrinsics[:, 0, 2] += left
        intrinsics[:, 1, 2] += top
        return camera.with_(intrinsics=intrinsics, height=self.size[0], width=self.size[1])

    def padded(self, picture: Shaped[Tensor, "*batch row column"]) -> Shaped[Tensor, "*batch height width"]:
        """The margin is zero: black, masked, and without depth."""
        if not self.has_margin:
            return picture
        top, left = self.corner
        bottom = self.size[0] - self.inner[0] - top
        right = self.size[1] - self.inner[1] - left
        return F.pad(picture, (left, right, top, bottom))

    def padded_mask(
        self, mask: Bool[Tensor, "row column"] | None, device: torch.device | str = "cpu"
    ) -> Bool[Tensor, "height width"] | None:
        if mask is None and self.has_margin:
            mask = torch.ones(self.inner, dtype=torch.bool, device=device)
        return None if mask is None else self.padded(mask)


def _filtered(
    planes: Shaped[Tensor, "channel row column"], size: tuple[int, int], mode: str
) -> Float[Tensor, "channel height width"]:
    """With Pillow's filters, which files are read with. uint8 comes out in 0..1."""
    full_scale = 255 if planes.dtype == torch.uint8 else 1
    if planes.shape[1:] != size:
        # A CPU filters bytes directly, several times faster and in a quarter of the memory.
        as_bytes = planes.dtype == torch.uint8 and planes.device.type == "cpu"
        planes = F.interpolate((planes if as_bytes else planes.float())[None], size, mode=mode, antialias=True)[0]
    return planes.float() / full_scale


def resized_image(image: Shaped[Tensor, "3 row column"], size: tuple[int, int]) -> Float[Tensor, "3 height width"]:
    """From uint8, or floats in 0..1, to floats in 0..1 on the same device."""
    return _filtered(image, size, "bicubic").clamp(0, 1)


def resized_mask(mask: Bool[Tensor, "row column"], size: tuple[int, int]) -> Bool[Tensor, "height width"]:
    return _filtered(255 * mask[None].to(torch.uint8), size, "bilinear")[0] > MOSTLY_SCENE


def resized_views(
    images: Sequence[Shaped[Tensor, "3 _ _"]],
    cameras: Sequence[Cameras],
    masks: Sequence[Bool[Tensor, "_ _"] | None],
    size: tuple[int, int],
) -> Views:
    """One frame at the working size. Pixels and cameras each stay on their device, and there is no host sync."""
    aspect = rig_aspect(cameras)
    views = []
    for image, camera, mask in zip(images, cameras, masks):
        placement = Placement.of(camera, size, aspect)
        small = placement.padded(resized_image(image, placement.inner))
        valid = None if mask is None else resized_mask(mask, placement.inner)
        valid = placement.padded_mask(valid, image.device)
        views.append(Views(small[None], placement.camera(camera), None if valid is None else valid[None]))
    return Views.cat(views)
