"""A frame's cameras, brought into agreement on exposure and depth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.reconstruction.detail import overlaps as shared
from vggd_ns.reconstruction.detail.edges import enlarged, sharpened
from vggd_ns.reconstruction.detail.surfaces import Photo, Surface
from vggd_ns.reconstruction.ground import Ground, find_ground


@dataclass(frozen=True, eq=False)
class Survey:
    """A frame's photos with the depth behind each, at the network's size, in the rig frame."""

    photos: list[Photo]
    surfaces: list[Surface]
    """In the first camera's exposure."""
    gains: Float[Tensor, "view 3"]
    ground: Ground | None

    @staticmethod
    def of(photos: Sequence[Photo], surfaces: Sequence[Surface]) -> "Survey":
        surfaces = [sharpened(surface) for surface in surfaces]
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
