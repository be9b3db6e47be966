"""What lies outside every camera's view: the ground under the car, the sky above it, and the sides of a narrow rig.

A street changes least along the car's axis. So directions are laid out with their poles ahead and behind, and colours
and distances from that axis are carried along the meridians. Kerbs, lanes and walls then go on where they were heading.
"""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.reconstruction.detail.behind import ON_GROUND, out_of_sight
from vggd_ns.reconstruction.detail.maps import Map, filled, slope
from vggd_ns.reconstruction.detail.surfaces import FARTHEST, SKY, Surface
from vggd_ns.reconstruction.detail.surfels import OPAQUE, WIDE, spanning
from vggd_ns.reconstruction.ground import Ground
from vggd_ns.reconstruction.sight import Sight

BACKDROP = 900.0
"""Metres. Gaussians are sorted by camera z, so it must be well behind the farthest pixels of a wide lens."""
_BACKDROP_ROWS = 24
_LEAST_RADIUS = 1.2
"""Metres from the car's axis within which nothing is guessed to stand."""
_SET_BACK = 1.08
"""Guesses lie this much further off than what they continue, so that they pass behind its rim with no crack."""
_MARGIN = 0.9
"""A guess reaches this far into an image, from 1 at its border."""


def beyond(surfaces: Sequence[Surface], ground: Ground | None, count: int) -> Gaussians:
    """At most `count` Gaussians, and a backdrop behind everything."""
    rows = max(int(math.sqrt(count / 2)), 4)
    points = torch.cat([surface.points[surface.kept] for surface in surfaces])
    colors = torch.cat([surface.colors[:, surface.kept] for surface in surfaces], dim=1)
    closeness = 1 / points[:, 1:].norm(dim=1).clamp(min=_LEAST_RADIUS)
    sky = points.norm(dim=1) > SKY
    panorama = _panorama(points, torch.cat([colors, closeness[None], sky[None]]), rows)
    guessed, closeness = panorama[:3], panorama[3].clamp(min=1 / FARTHEST)

    polar, outward, _ = _axes(rows, points.device)
    directions = outward + polar.tan().reciprocal()[..., None] * outward.new_tensor([1, 0, 0])
    if sky.any():
        is_sky = (panorama[4] > 0.5) & (outward[..., 2] > 0)
        guessed = torch.where(is_sky, _sky_towards(directions, points[sky], colors[:, sky]), guessed)
        closeness = closeness.masked_fill(is_sky, 1 / FARTHEST)
    if ground is not None and (on_ground := ground.height(points) < ON_GROUND).any():
        plane = -(directions @ ground.normal) / ground.clearance
        is_ground = (plane > 0.7 * closeness) | (outward[..., 2] < -0.7)
        guessed = torch.where(is_ground, _panorama(points[on_ground], colors[:, on_ground], rows), guessed)
        closeness = torch.where(is_ground, plane.clamp(1 / FARTHEST, 4), closeness)

    guesses = _tube(torch.maximum(closeness / _SET_BACK, 1 / (FARTHEST * polar.sin())), guessed)
    unseen = torch.ones_like(guesses.opacities, dtype=torch.bool)
    for surface in surfaces:
        sight = Sight.of(guesses.means, surface.camera)
        widened = Sight(sight.grid / _MARGIN, sight.depth)
        unseen &= ~(surface.frames(sight) & surface.frames(widened))
    # Beside the sky, what a move uncovers is more sky.
    sky_weights = 1 + 30.0 * sky
    weighted = _panorama(points, torch.cat([colors * sky_weights, sky_weights[None]]), _BACKDROP_ROWS)
    return Gaussians.cat([out_of_sight(guesses[unseen], surfaces), _backdrop(weighted[:3] / weighted[3].clamp(min=1))])


def _sky_towards(
    directions: Float[Tensor, "row column 3"], points: Float[Tensor, "point 3"], colors: Float[Tensor, "3 point"]
) -> Float[Tensor, "3 row column"]:
    """The sky changes least along the horizon, so its panorama has its poles above and below."""
    rows = len(directions)
    panorama = _panorama(points.roll(1, -1), colors, rows, steps=(2, 4))
    return panorama.flatten(1)[:, _cells(directions.roll(1, -1), rows)]


def _cells(points: Float[Tensor, "*batch 3"], rows: int) -> Int64[Tensor, "*batch"]:
    """Rows run from ahead to behind. Columns go once around the car's axis, from straight up."""
    x, y, z = points.unbind(-1)
    row = (torch.atan2(y.hypot(z), x) / math.pi * rows).long().clamp(0, rows - 1)
    column = ((torch.atan2(y, -z) / math.pi + 1) * rows).long().clamp(0, 2 * rows - 1)
    return row * 2 * rows + column


def _panorama(
    points: Float[Tensor, "point 3"], values: Float[Tensor, "channel point"], rows: int, steps: tuple[int, int] = (8, 2)
) -> Float[Tensor, "channel row column"]:
    counted = torch.cat([values, torch.ones_like(values[:1])])
    totals = values.new_zeros(len(counted), 2 * rows * rows).index_add_(1, _cells(points, rows), counted)
    totals = totals.view(-1, rows, 2 * rows)
    return filled(totals[:-1] / totals[-1].clamp(min=1), totals[-1], steps)


def _axes(rows: int, device: torch.device) -> tuple[Map, Float[Tensor, "row column 3"], Float[Tensor, "row column 3"]]:
    """Each cell's angle from straight ahead, its direction away from the car's axis, and its direction around it."""
    steps = (torch.arange(2 * rows, device=device) + 0.5) * math.pi / rows
    polar, turn = torch.meshgrid(steps[:rows], steps - math.pi, indexing="ij")
    zero = torch.zeros_like(turn)
    return polar, torch.stack([zero, turn.sin(), -turn.cos()], -1), torch.stack([zero, turn.cos(), turn.sin()], -1)


def _tube(closeness: Map, colors: Float[Tensor, "3 row column"]) -> Gaussians:
    """One Gaussian for each cell, at one over `closeness` from the car's axis."""
    rows = len(closeness)
    polar, outward, around = _axes(rows, closeness.device)
    step, ahead = math.pi / rows, outward.new_tensor([1, 0, 0])
    radius, sine = 1 / closeness[..., None], polar.sin()[..., None]
    means = radius * (outward + polar.cos()[..., None] / sine * ahead)
    stretch = [slope(-closeness.log(), axis).clamp(-0.3, 0.3)[..., None] * means for axis in (0, 1)]
    along = stretch[0] - radius / sine.square() * step * ahead
    across = stretch[1] + radius * step * around
    size = WIDE + 0.1
    return spanning(means.flatten(0, 1), size * along.flatten(0, 1), size * across.flatten(0, 1), colors.flatten(1).T)


def _backdrop(colors: Float[Tensor, "3 row column"]) -> Gaussians:
    polar, outward, _ = _axes(_BACKDROP_ROWS, colors.device)
    ahead = outward.new_tensor([1, 0, 0])
    means = BACKDROP * (polar.sin()[..., None] * outward + polar.cos()[..., None] * ahead).flatten(0, 1)
    quats = means.new_tensor([1, 0, 0, 0]).expand(len(means), 4)
    scales = torch.full_like(means, 0.8 * BACKDROP * math.pi / _BACKDROP_ROWS)
    return Gaussians(means, quats, scales, torch.full_like(means[:, 0], OPAQUE), colors.flatten(1).T)
