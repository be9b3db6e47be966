"""The stage itself: from the network's depth and the photos to a scene as sharp as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.reconstruction.detail import overlaps as shared
from vggd_ns.reconstruction.detail.behind import background, out_of_sight, underlay
from vggd_ns.reconstruction.detail.beyond import beyond
from vggd_ns.reconstruction.detail.cells import Quadtree, threshold_for
from vggd_ns.reconstruction.detail.colors import fitted_colors
from vggd_ns.reconstruction.detail.edges import enlarged, near_edges, sharpened
from vggd_ns.reconstruction.detail.maps import scaled
from vggd_ns.reconstruction.detail.surfaces import Photo, Surface
from vggd_ns.reconstruction.detail.surfels import on_surface
from vggd_ns.reconstruction.ground import Ground, find_ground
from vggd_ns.reconstruction.sight import Sight

DEFAULT_BUDGET = 2_000_000
_DOUBLINGS = 2
"""Of the network's size, for depth. Finer than that, a photo says little more of where an edge lies."""
_SCALES = (0.4, 0.6)
"""In cell sides: of a single pixel's Gaussian, which the renderer's own blur widens, and of a larger cell's."""
_EDGE_ERROR = 1e-3
_BACKGROUND_SHARE, _UNDERLAY_SHARE, _BEYOND_SHARE = 0.06, 0.02, 0.03
"""Of the budget, at most."""
_PIXEL_PASSES = 40_000_000
_PASSES = (4, 24)
"""The fewest and the most passes over the photos. Between them, all pixels together get `_PIXEL_PASSES`."""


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

    def fine(self, view: int, doublings: int = _DOUBLINGS) -> Surface:
        """One camera's surface with its edges on the photo's, in its own exposure."""
        surface = self.surfaces[view]
        own = replace(surface, colors=surface.colors * self.gains[view, :, None, None])
        return enlarged(own, self.photos[view], doublings)

    def guesses(self, budget: int, owned: Sequence[Bool[Tensor, "height width"]] | None = None) -> Gaussians:
        """What no camera saw. It takes about a tenth of the budget."""
        owned = owned or [surface.kept for surface in self.surfaces]
        parts = []
        for surface, own in zip(self.surfaces, owned):
            each = budget / len(self.surfaces)
            parts.append(underlay(surface.shrunk(int(_UNDERLAY_SHARE * each)), own))
            parts.append(background(surface.shrunk(int(_BACKGROUND_SHARE * each)), own, self.ground))
        behind = out_of_sight(Gaussians.cat(parts), self.surfaces)
        return Gaussians.cat([behind, beyond(self.surfaces, self.ground, min(int(_BEYOND_SHARE * budget), 60_000))])


def add_detail(survey: Survey, budget: int = DEFAULT_BUDGET) -> Gaussians:
    """At most `budget` Gaussians, in the first camera's exposure."""
    overlaps = shared.find_overlaps(survey.surfaces)
    shading = shared.shading(survey.surfaces, overlaps)
    owned = shared.ownership(survey.surfaces, overlaps, [float(photo.camera.focal.mean()) for photo in survey.photos])
    shaded = [replace(own, colors=(own.colors + change).relu()) for own, change in zip(survey.surfaces, shading)]
    guesses = replace(survey, surfaces=shaded).guesses(budget, owned)

    fine = [survey.fine(view) for view in range(len(owned))]
    trees = [_quadtree(*parts) for parts in zip(survey.photos, fine, owned)]
    threshold = threshold_for(trees, budget - len(guesses))
    pixels = sum(photo.pixels[0].numel() for photo in survey.photos)
    passes = min(max(_PIXEL_PASSES // pixels, _PASSES[0]), _PASSES[1])
    layers = []
    for photo, surface, tree, gain, change in zip(survey.photos, fine, trees, survey.gains, shading):
        target = photo.pixels / (255 * gain[:, None, None]) + scaled(change, photo.camera.size)
        layer = _layer(photo, surface, target, *tree.leaves(threshold))
        brightest = (1 / gain).clamp(min=1)
        colors = fitted_colors(layer, photo.camera, target, tree.wanted[0].float(), brightest, passes)
        layers.append(replace(layer, colors=colors))
    return Gaussians.cat([*layers, guesses])


def _quadtree(photo: Photo, surface: Surface, owned: Bool[Tensor, "height width"]) -> Quadtree:
    size = photo.camera.size
    wanted = photo.kept_at(size) & (scaled(owned, size, "nearest-exact") > 0)
    edges = _EDGE_ERROR * scaled(near_edges(surface), size, "nearest-exact")
    return Quadtree.of(photo.colors(size), wanted, edges)


def _layer(
    photo: Photo,
    surface: Surface,
    target: Float[Tensor, "3 height width"],
    middles: Float[Tensor, "cell 2"],
    sides: Float[Tensor, " cell"],
) -> Gaussians:
    grid = 2 * middles / middles.new_tensor(photo.camera.size[::-1]) - 1
    colors = Sight(grid, sides).sample(target).T.contiguous()
    sizes = sides * torch.where(sides == 1, *_SCALES)
    return on_surface(surface, photo.camera, middles, sizes, colors)
