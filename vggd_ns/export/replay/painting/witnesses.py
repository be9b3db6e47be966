"""A recorded camera that a new view may draw on, and what it says of a point."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.reconstruction.detail.surfaces import Photo, Surface
from vggd_ns.reconstruction.sight import Sight, dilated

_SAME_DEPTH = 0.07
"""The share of its depth by which a point may miss a surface and still be on it."""
SAME_DISPARITY = 0.002
"""And this on top, since little is known of far depths."""
_SLACK = 1.0
"""Or so many pixels of parallax: the nearer a viewpoint is to the camera, the less a point's depth matters."""
_WHITE = 0.95
_SPOT_CHECK = 13
"""A camera that frames no point among every so many is passed over."""


@dataclass(frozen=True, eq=False)
class Look:
    """The points that fall in the unmasked part of one image. Offsets are in tolerances: under 1 is on the surface."""

    numbers: Int64[Tensor, " framed"]
    sight: Sight
    behind: Float[Tensor, " framed"]
    """How far behind the surface in its pixel each lies. Negative before it."""
    before: Float[Tensor, " framed"]
    """How far before the surfaces of all the pixels around. From 1, the camera saw through the point."""
    clipped: Bool[Tensor, " framed"]

    @property
    def on_surface(self) -> Bool[Tensor, " framed"]:
        return self.behind.abs() < 1


@dataclass(frozen=True, eq=False)
class Witness:
    """In the rig frame of the frame that is being drawn."""

    surface: Surface
    photo: Photo
    gain: Float[Tensor, "3"]
    """Its exposure, against that of the frame's first camera."""

    @property
    def position(self) -> Float[Tensor, "3"]:
        return self.surface.camera.positions[0].float()

    @cached_property
    def _maps(self) -> Float[Tensor, "3 height width"]:
        """Each pixel's disparity, or 0 where it is masked; the greatest around it; and its darkest channel."""
        surface = self.surface
        return torch.stack([surface.disparity * surface.kept, dilated(surface.disparity, 1), surface.colors.amin(0)])

    def look(self, points: Float[Tensor, "point 3"], viewpoint: Float[Tensor, "3"]) -> Look:
        if not Sight.of(points[::_SPOT_CHECK], self.surface.camera).inside.any():
            points = points[:0]
        sight = Sight.of(points, self.surface.camera)
        numbers = sight.inside.nonzero()[:, 0]
        sight = sight[numbers]
        own, nearest, darkest = sight.sample(self._maps, "nearest")
        disparity = 1 / sight.depth
        parallax = self.surface.focal * (self.position - viewpoint).norm().clamp(min=1e-6)
        tolerance = _SAME_DEPTH * disparity + (_SLACK / parallax).clamp(min=SAME_DISPARITY)
        behind, before = (own - disparity) / tolerance, (disparity - nearest) / tolerance
        kept = own.nonzero()[:, 0]
        return Look(numbers[kept], sight[kept], behind[kept], before[kept], darkest[kept] > _WHITE)

    def colors(self, sight: Sight, reduced: bool = False) -> Float[Tensor, "3 point"]:
        """In the first camera's exposure. `reduced` ones come from the photo at the surface's size."""
        if reduced:
            return sight.sample(self.surface.colors) / self.gain[:, None]
        return sight.sample(self.photo.pixels, "bicubic") / (255 * self.gain[:, None])


def likeness(camera: Cameras, recorded: Cameras) -> float:
    """How well a recorded camera can stand in for a new one: by their directions, then their lenses and places."""
    turn = math.acos(max(min(float(camera.rotations[0, :, 2] @ recorded.rotations[0, :, 2]), 1), -1))
    zoom = math.log(float(camera.focal[0, 0] / recorded.focal[0, 0]) * recorded.width / camera.width)
    return -turn - 0.2 * abs(zoom) - 0.02 * float((camera.positions - recorded.positions).norm())
