"""The stage itself: from the network's depth and the photos to a scene as sharp as they are."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.reconstruction.detail import overlaps as shared
from vggd_ns.reconstruction.detail.behind import background, out_of_sight, underlay
from vggd_ns.reconstruction.detail.beyond import beyond
from vggd_ns.reconstruction.detail.cells import Quadtree, threshold_for
from vggd_ns.reconstruction.detail.colors import fitted_colors
from vggd_ns.reconstruction.detail.edges import near_edges
from vggd_ns.reconstruction.detail.maps import scaled
from vggd_ns.reconstruction.detail.surfaces import EDGE, Photo, Surface
from vggd_ns.reconstruction.detail.surfels import on_surface
from vggd_ns.reconstruction.detail.survey import Survey
from vggd_ns.reconstruction.sight import Sight, dilated
from vggd_ns.support.errors import VggdError

DEFAULT_BUDGET = 2_000_000
_BUDGETS = (20_000, 50_000_000)
_DOUBLINGS = 2
"""Of the network's size, for depth. Finer than that, a photo says little more of where an edge lies."""
_SCALES = (0.35, 0.6)
"""In cell sides: of a single pixel's Gaussian, which the renderer's own blur widens, and of a larger cell's."""
_FAR_SIDE_SLACK = 0.05
_BURNT = 235
_LARGE = 720
_EDGE_ERROR = 1e-3
_BACKGROUND_SHARE, _UNDERLAY_SHARE, _BEYOND_SHARE = 0.06, 0.02, 0.03
"""Of the budget, at most."""
_PIXEL_PASSES = 40_000_000
_PASSES = (4, 12)
"""The fewest and the most passes over the photos. Between them, all pixels together get `_PIXEL_PASSES`."""


def checked_budget(budget: int) -> None:
    least, most = _BUDGETS
    if not isinstance(budget, Integral) or not least <= budget <= most:
        raise VggdError(f"The budget must be a whole number of Gaussians from {least:,} to {most:,}, not {budget!r}.")


def add_detail(survey: Survey, budget: int = DEFAULT_BUDGET) -> Gaussians:
    """At most `budget` Gaussians, in the first camera's exposure."""
    overlaps = shared.find_overlaps(survey.surfaces)
    shading = shared.shading(survey.surfaces, overlaps)
    owned = shared.ownership(survey.surfaces, overlaps, [float(photo.camera.focal.mean()) for photo in survey.photos])
    shaded = [replace(own, colors=(own.colors + change).relu()) for own, change in zip(survey.surfaces, shading)]
    guesses = _guesses(replace(survey, surfaces=shaded), owned, budget)

    fine = [survey.fine(view, _DOUBLINGS) for view in range(len(owned))]
    trees = [_quadtree(*parts) for parts in zip(survey.photos, fine, owned)]
    threshold = threshold_for(trees, budget - len(guesses))
    pixels = sum(photo.pixels[0].numel() for photo in survey.photos)
    passes = min(max(_PIXEL_PASSES // pixels, _PASSES[0]), _PASSES[1])
    layers = []
    for photo, surface, tree, gain, change in zip(survey.photos, fine, trees, survey.gains, shading):
        target = _in_one_exposure(photo, gain) + scaled(change, photo.camera.size)
        layer, slack = _layer(photo, surface, target, *tree.leaves(threshold))
        brightest = (1 / gain).clamp(min=1)
        colors = fitted_colors(layer, photo.camera, target, tree.wanted[0].float(), brightest, slack, passes)
        layers.append(replace(layer, colors=colors))
    return Gaussians.cat([*layers, guesses])


def _guesses(survey: Survey, owned: Sequence[Bool[Tensor, "height width"]], budget: int) -> Gaussians:
    """What no camera saw. It takes about a tenth of the budget."""
    parts = []
    for surface, own in zip(survey.surfaces, owned):
        each = budget / len(survey.surfaces)
        parts.append(underlay(surface.shrunk(int(_UNDERLAY_SHARE * each)), own))
        parts.append(background(surface.shrunk(int(_BACKGROUND_SHARE * each)), own, survey.ground))
    behind = out_of_sight(Gaussians.cat(parts), survey.surfaces)
    return Gaussians.cat([behind, beyond(survey.surfaces, survey.ground, min(int(_BEYOND_SHARE * budget), 60_000))])


def _in_one_exposure(photo: Photo, gain: Float[Tensor, "3"]) -> Float[Tensor, "3 height width"]:
    """A burnt-out pixel has no colour of its own, so it stays grey, where the white balance would tint it."""
    burnt = (photo.pixels.amin(0).float() - _BURNT).div_(255 - _BURNT).relu_()
    colors = photo.pixels / torch.lerp(255 * gain[:, None, None], 255 * gain.min(), burnt)
    if photo.camera.height >= _LARGE:  # A sensor's outermost rows are often dark, and would hang in the sky as a line.
        colors[:, 0] = colors[:, 1]
        colors[:, -1] = colors[:, -2]
    return colors


def _quadtree(photo: Photo, surface: Surface, owned: Bool[Tensor, "height width"]) -> Quadtree:
    size = photo.camera.size
    wanted = photo.kept_at(size) & (scaled(owned, size, "nearest-exact") > 0)
    edges = _EDGE_ERROR * scaled(near_edges(surface.disparity, surface.focal), size, "nearest-exact")
    return Quadtree.of(photo.colors(size), wanted, edges)


def _layer(
    photo: Photo,
    surface: Surface,
    target: Float[Tensor, "3 height width"],
    middles: Float[Tensor, "cell 2"],
    sides: Float[Tensor, " cell"],
) -> tuple[Gaussians, Float[Tensor, " cell"]]:
    """One camera's Gaussians in their cells' colours, and how far each colour may then be changed."""
    sight = Sight(2 * middles / middles.new_tensor(photo.camera.size[::-1]) - 1, sides)
    sizes = sides * torch.where(sides == 1, *_SCALES)
    gaussians = on_surface(surface, photo.camera, middles, sizes, sight.sample(target).T.contiguous())
    # If the far side of an edge made up for the near side's blur, a move would leave a bright outline on it.
    far_side = (dilated(surface.disparity, 2) - surface.disparity) * surface.focal > 4 * EDGE
    return gaussians, torch.where(sight.sample(far_side, "nearest") > 0, _FAR_SIDE_SLACK, 1.0)
