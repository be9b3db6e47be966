"""A frame's cameras, brought into agreement on exposure and depth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Views
from vggd_ns.reconstruction.detail import overlaps as shared
from vggd_ns.reconstruction.detail.edges import enlarged, sharpened
from vggd_ns.reconstruction.detail.maps import Map, filled
from vggd_ns.reconstruction.detail.surfaces import FARTHEST, Photo, Surface
from vggd_ns.reconstruction.ground import Ground, find_ground
from vggd_ns.support.errors import VggdError


@dataclass(frozen=True, eq=False)
class Survey:
    """A frame's photos with the depth behind each, at the network's size, in the rig frame."""

    photos: list[Photo]
    surfaces: list[Surface]
    """In the first camera's exposure."""
    gains: Float[Tensor, "view 3"]
    ground: Ground | None

    @staticmethod
    def of(photos: Sequence[Photo], views: Views, depth: Float[Tensor, "view height width"]) -> "Survey":
        """`views` are the photos as the network saw them."""
        surfaces = [sharpened(_surface(views[n : n + 1], depth[n], photo)) for n, photo in enumerate(photos)]
        if not any(surface.kept.any() for surface in surfaces):
            raise VggdError("The masks hide every pixel. They must be false on the car's body, and true on the scene.")
        overlaps = shared.find_overlaps(surfaces)
        gains = shared.estimate_gains(surfaces, overlaps)
        surfaces = shared.agreed_depth(surfaces, overlaps)
        surfaces = [replace(own, colors=own.colors / gain[:, None, None]) for own, gain in zip(surfaces, gains)]
        ground = find_ground(torch.cat([surface.points[surface.kept] for surface in surfaces]))
        return Survey(list(photos), surfaces, gains, ground)

    def fine(self, view: int, doublings: int) -> Surface:
        """One camera's surface with its edges on the photo's, in its own exposure."""
        surface = self.surfaces[view]
        own = replace(surface, colors=surface.colors * self.gains[view, :, None, None])
        return enlarged(own, self.photos[view], doublings)


def _surface(view: Views, depth: Map, photo: Photo) -> Surface:
    """Without the margin that a camera of an odd shape has at the working size."""
    zoom = view.cameras.focal[0] / photo.camera.focal[0]
    left, top = (view.cameras.principal_point[0] - zoom * photo.camera.principal_point[0]).round().int().tolist()
    width, height = (zoom * zoom.new_tensor([photo.camera.width, photo.camera.height])).round().int().tolist()
    rows, columns = slice(top, top + height), slice(left, left + width)
    kept = view.valid()[0, rows, columns]
    disparity = filled(1 / depth[rows, columns], kept).clamp(min=1 / FARTHEST)
    return Surface(photo.camera.resized(height, width), disparity, view.images[0, :, rows, columns].contiguous(), kept)
