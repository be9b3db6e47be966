"""What one camera saw, as a map of depth and colour."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.reconstruction.detail.maps import Map, scaled
from vggd_ns.reconstruction.sight import Sight, dilated

FARTHEST = 250.0
SKY = 100.0
"""Metres. What lies further counts as sky."""
EDGE = 1.5
"""A step in disparity of more than this, times the focal length, is an edge. No surface that passes over 0.7 m from the
camera is so steep. It is also how many pixels a move of 1 m opens between two neighbours."""
_HIDDEN = 1.2
"""A point this many times as deep as a surface lies behind it, and not on it."""


@dataclass(frozen=True, eq=False)
class Photo:
    camera: Cameras
    """At the size of `pixels`."""
    pixels: UInt8[Tensor, "3 height width"]
    kept: Bool[Tensor, "height width"] | None

    def to(self, device: torch.device) -> "Photo":
        return Photo(
            self.camera.to(device), self.pixels.to(device), None if self.kept is None else self.kept.to(device)
        )

    def colors(self, size: tuple[int, int]) -> Float[Tensor, "3 height width"]:
        return scaled(self.pixels, size, "area") / 255

    def kept_at(self, size: tuple[int, int]) -> Bool[Tensor, "height width"]:
        if self.kept is None:
            return torch.ones(size, dtype=torch.bool, device=self.pixels.device)
        return scaled(self.kept, size, "area") > 0.99


@dataclass(frozen=True, eq=False)
class Surface:
    camera: Cameras
    """At the size of the maps."""
    disparity: Map
    """One over depth."""
    colors: Float[Tensor, "3 height width"]
    kept: Bool[Tensor, "height width"]

    @cached_property
    def focal(self) -> float:
        return float(self.camera.focal.mean())

    @cached_property
    def points(self) -> Float[Tensor, "height width 3"]:
        return self.camera.unproject(1 / self.disparity[None])[0]

    @cached_property
    def farthest(self) -> Map:
        """The greatest depth among each pixel and its neighbours."""
        return dilated(1 / self.disparity, 1)

    def shrunk(self, pixels: int) -> "Surface":
        """With at most so many pixels. No depth is made up between the two sides of an edge."""
        factor = min(math.sqrt(pixels / self.disparity.numel()), 1)
        height, width = (max(int(side * factor), 1) for side in self.camera.size)
        size = (height, width)
        disparity = scaled(self.disparity, size, "nearest-exact")
        kept = scaled(self.kept, size, "area") > 0.99
        return Surface(self.camera.resized(*size), disparity, scaled(self.colors, size, "area"), kept)

    def frames(self, sight: Sight) -> Bool[Tensor, "*batch"]:
        """Whether points fall in the unmasked part of the image."""
        return sight.inside & (sight.sample(self.kept, "nearest") > 0)

    def sees(self, sight: Sight) -> Bool[Tensor, "*batch"]:
        """Whether they fall there with nothing before them."""
        return self.frames(sight) & (sight.depth < _HIDDEN * sight.sample(self.farthest, "nearest"))
