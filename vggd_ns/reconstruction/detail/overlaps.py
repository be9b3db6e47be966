"""Where cameras see the same thing: one exposure, one depth, and one owner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.reconstruction.detail.maps import Map, blurred
from vggd_ns.reconstruction.detail.surfaces import Surface
from vggd_ns.reconstruction.sight import Sight, dilated

_USABLE = (0.04, 0.96)
"""Darker or brighter values say nothing of exposure."""
_LEAST_PIXELS = 20
_SAME_SURFACE = 0.4
"""In log depth."""
_FIRST_CAMERA = 2.0
"""How much more the first camera's claim counts, so that the view ahead is of one piece."""
_SEAM = 2
"""Pixels by which a camera reaches past what it owns, so that no crack opens."""


@dataclass(frozen=True, eq=False)
class Overlap:
    """The pixels of one camera that fall in another's image."""

    other: int
    pixels: Int64[Tensor, " pixel"]
    sight: Sight
    """In the other camera."""
    seen: Bool[Tensor, " pixel"]
    """Whether nothing hides them from it."""


def find_overlaps(surfaces: Sequence[Surface]) -> list[list[Overlap]]:
    found = []
    for number, own in enumerate(surfaces):
        overlaps = []
        for other, theirs in enumerate(surfaces):
            if other == number:
                continue
            sight = Sight.of(own.points.flatten(0, 1), theirs.camera)
            pixels = (theirs.frames(sight) & own.kept.flatten()).nonzero()[:, 0]
            if len(pixels):
                overlaps.append(Overlap(other, pixels, sight[pixels], theirs.sees(sight[pixels])))
        found.append(overlaps)
    return found


def estimate_gains(surfaces: Sequence[Surface], overlaps: Sequence[Sequence[Overlap]]) -> Float[Tensor, "view 3"]:
    """Each camera's exposure and white balance against the first's, from the median ratios in the overlaps."""
    count = len(surfaces)
    colors = [blurred(surface.colors, 2) for surface in surfaces]
    normal = 1e-3 * torch.eye(count, dtype=torch.float64)  # A camera that overlaps with none keeps its exposure.
    normal[0, 0] = 1e6
    totals = torch.zeros(count, 3, dtype=torch.float64)
    for number, own in enumerate(overlaps):
        for overlap in own:
            both = torch.stack(
                [colors[number].flatten(1)[:, overlap.pixels], overlap.sight.sample(colors[overlap.other])]
            )
            usable = overlap.seen & ((both > _USABLE[0]) & (both < _USABLE[1])).flatten(0, 1).all(0)
            ratios = (both[0] / both[1])[:, usable].log()
            if ratios.shape[1] < _LEAST_PIXELS:
                continue
            pair = torch.zeros(count, dtype=torch.float64)
            pair[number], pair[overlap.other] = 1, -1
            weight = ratios.shape[1] / 1000
            normal += weight * pair.outer(pair)
            totals += weight * pair.outer(ratios.median(1).values.cpu().double())
    return torch.linalg.solve(normal, totals).exp().to(colors[0])


def _own_centrality(surface: Surface) -> Float[Tensor, " pixel"]:
    return Sight.of(surface.points, surface.camera).centrality.flatten()


def _towards_others(
    surface: Surface, overlaps: Sequence[Overlap], differences: Sequence[Float[Tensor, "channel pixel"]], channels: int
) -> Float[Tensor, "channel height width"]:
    """The change that takes a camera's map to the blend of all that see it. Each fades out towards its border."""
    totals = surface.disparity.new_zeros(channels, surface.disparity.numel())
    weights = _own_centrality(surface) + 1e-3
    for overlap, difference in zip(overlaps, differences):
        weight = overlap.sight.centrality * difference[0].isfinite()
        totals.index_add_(1, overlap.pixels, weight * difference.nan_to_num())
        weights.index_add_(0, overlap.pixels, weight)
    return (totals / weights).view(channels, *surface.camera.size)


def agreed_depth(surfaces: Sequence[Surface], overlaps: Sequence[Sequence[Overlap]]) -> list[Surface]:
    """Cameras that put one surface at two depths meet between them."""
    agreed = []
    for surface, own in zip(surfaces, overlaps):
        differences = []
        for overlap in own:
            theirs = overlap.sight.sample(surfaces[overlap.other].disparity, "nearest")
            difference = (theirs * overlap.sight.depth).log()[None]
            differences.append(difference.masked_fill(difference.abs() > _SAME_SURFACE, torch.nan))
        change = blurred(_towards_others(surface, own, differences, channels=1)[0], 3)
        agreed.append(replace(surface, disparity=surface.disparity * change.exp()))
    return agreed


def shading(
    surfaces: Sequence[Surface], overlaps: Sequence[Sequence[Overlap]]
) -> list[Float[Tensor, "3 height width"]]:
    """What to add to each camera's colours so that vignetting and glare, which a gain cannot undo, leave no seam."""
    changes = []
    for surface, own in zip(surfaces, overlaps):
        differences = []
        for overlap in own:
            theirs = overlap.sight.sample(surfaces[overlap.other].colors)
            difference = (theirs - surface.colors.flatten(1)[:, overlap.pixels]).clamp(-0.25, 0.25)
            differences.append(difference.masked_fill(~overlap.seen, torch.nan))
        changes.append(blurred(_towards_others(surface, own, differences, channels=3), 4))
    return changes


def ownership(surfaces: Sequence[Surface], overlaps: Sequence[Sequence[Overlap]], focals: Sequence[float]) -> list[Map]:
    """Whether each pixel is its camera's to draw. `focals` are the photos' own: the sharper one claims more."""
    claims = [(focal / focals[0]) ** 3 for focal in focals]
    claims[0] *= _FIRST_CAMERA
    owned = []
    for surface, own, claim in zip(surfaces, overlaps, claims):
        strength = claim * _own_centrality(surface)
        lost = torch.zeros_like(strength, dtype=torch.bool)
        for overlap in own:
            stronger = claims[overlap.other] * overlap.sight.centrality > strength[overlap.pixels]
            lost[overlap.pixels] |= stronger & overlap.seen
        owned.append(dilated(~lost.view(surface.camera.size), _SEAM))
    return owned
