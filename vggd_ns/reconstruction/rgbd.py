"""The RGB-D frame: the one record that every stage after the network reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras, RigFrame
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.maps import dilate, local_range, resize
from vggd_ns.support.transfers import upload, upload_like

MAX_DEPTH = 250.0
"""Metres. The network's background sphere lies behind this."""
SKY_DEPTH = 100.0
"""Metres. What lies further counts as sky."""
EDGE_STEP = 1.5
"""A step in disparity of more than this, times the focal length, is a depth edge. No surface that passes over 0.7 m
from the camera is so steep. It is also how many pixels a move of 1 m opens between two neighbours."""


def sky_weight(disparity: Tensor) -> Tensor:
    """0 for a surface, rising to 1 for the sky."""
    return (-(0.6 * SKY_DEPTH * disparity).log2()).clamp(0, 1)


def near_edges(
    disparity: Float[Tensor, "*view height width"], focal: Tensor | float
) -> Bool[Tensor, "*view height width"]:
    """Whether a pixel or one of its neighbours lies at a depth edge."""
    return local_range(disparity) * focal > 2 * EDGE_STEP


@dataclass(frozen=True, eq=False)
class Photo:
    camera: Cameras
    """At the size of `pixels`."""
    pixels: UInt8[Tensor, "3 height width"]
    valid: Bool[Tensor, "height width"] | None

    def to(self, device: torch.device) -> "Photo":
        return Photo(
            self.camera, upload(self.pixels, device), None if self.valid is None else upload(self.valid, device)
        )

    def transformed(self, old_to_new: Float[Tensor, "4 4"]) -> "Photo":
        return replace(self, camera=self.camera.transformed(old_to_new))

    def colors_at(self, size: tuple[int, int]) -> Float[Tensor, "3 height width"]:
        return resize(self.pixels, size, "area") / 255

    def valid_at(self, size: tuple[int, int]) -> Bool[Tensor, "height width"]:
        if self.valid is None:
            return torch.ones(size, dtype=torch.bool, device=self.pixels.device)
        return resize(self.valid, size, "area") > 0.99


@dataclass(frozen=True, eq=False)
class RgbdFrame:
    """One moment's cameras. Each map covers its whole photo, so one of an odd shape has pixels that are not square."""

    rig: RigFrame
    cameras: Cameras
    """In the rig frame and at the maps' size. They stay on the host, so that reading them needs no host sync."""
    disparity: Float[Tensor, "view height width"]
    """One over depth."""
    colors: Float[Tensor, "view 3 height width"]
    """The photos at the maps' size, each in its own exposure."""
    valid: Bool[Tensor, "view height width"]
    """False on the car's body."""
    gains: Float[Tensor, "view 3"]
    """Each camera's exposure against the first's."""
    photos: Sequence[Photo] = ()
    """At their own sizes. Only the network's own Gaussians can do without them."""
    boxes: Sequence[Box] = ()
    """In the world."""

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, views: int | list[int]) -> "RgbdFrame":
        numbers = [views] if isinstance(views, int) else views
        index = slice(views, views + 1) if isinstance(views, int) else upload(torch.tensor(views), self.gains.device)
        maps = (self.disparity[index], self.colors[index], self.valid[index], self.gains[index])
        photos = self.photos and [self.photos[view] for view in numbers]
        return RgbdFrame(self.rig, self.cameras[views], *maps, photos, self.boxes)  # pyright: ignore[reportCallIssue]

    @property
    def size(self) -> tuple[int, int]:
        return self.cameras.size

    @cached_property
    def focal(self) -> Float[Tensor, "view 1 1"]:
        """The lesser of the two, since the other is inflated where a photo is stretched to the maps' shape."""
        return upload_like(self.cameras.focal.amin(1), self.disparity)[:, None, None]

    @cached_property
    def points(self) -> Float[Tensor, "view height width 3"]:
        return self.cameras.unproject(1 / self.disparity)

    @cached_property
    def radiance(self) -> Float[Tensor, "view 3 height width"]:
        """The colours in the first camera's exposure."""
        return self.colors / self.gains[..., None, None]

    @cached_property
    def depth_buffers(self) -> Float[Tensor, "view 2 height width"]:
        """For depth tests: each pixel's disparity, or 0 where it is not valid, and the greatest around it."""
        return torch.stack([self.disparity * self.valid, dilate(self.disparity, 1)], dim=1)

    @cached_property
    def darkest_channel(self) -> Float[Tensor, "view height width"]:
        return self.colors.amin(1)

    def downsampled(self, pixels: float) -> "RgbdFrame":
        """With at most so many pixels a view. No depth is made up between the two sides of an edge."""
        factor = min(math.sqrt(pixels / math.prod(self.size)), 1)
        height, width = (max(int(side * factor), 1) for side in self.size)
        return replace(
            self,
            cameras=self.cameras.resized(height, width),
            disparity=resize(self.disparity, (height, width), "nearest-exact"),
            colors=resize(self.colors, (height, width), "area"),
            valid=resize(self.valid, (height, width), "area") > 0.99,
        )

    def in_rig_frame(self, rig: RigFrame) -> "RgbdFrame":
        """The same frame in another moment's axes."""
        motion = invert(rig.rig_to_world) @ self.rig.rig_to_world
        photos = [photo.transformed(motion) for photo in self.photos]
        return replace(self, rig=rig, cameras=self.cameras.transformed(motion), photos=photos)
