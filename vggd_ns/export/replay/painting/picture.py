"""One new view of a recorded frame.

Its depth and the blend of its photos are worked out at the size of the frame's surfaces. In a larger picture, all that
is finer comes from the one photo that counts most, which keeps that photo's full sharpness.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.data.sensors.lens import NOWHERE, Lens
from vggd_ns.export.replay.painting.blending import NOBODY, Blend, Picture, blend
from vggd_ns.export.replay.painting.depth import fused_disparity
from vggd_ns.export.replay.painting.moments import Company
from vggd_ns.export.replay.painting.witnesses import SAME_DISPARITY, Witness, likeness
from vggd_ns.geometry import Cameras
from vggd_ns.reconstruction.detail.edges import near_edges, span
from vggd_ns.reconstruction.detail.maps import Map, filled, scaled, softened
from vggd_ns.reconstruction.detail.surfaces import FARTHEST
from vggd_ns.reconstruction.sight import Sight, dilated

_SAME_SIZE = 0.9
"""A picture is worked out at its own size, unless the surfaces' sides are less than this share of its own."""
_CUT = 3
"""Pixels of parallax across an edge, from which its two sides no longer meet as they did in the photo."""
_LEAST_CUT = 0.15
"""Of the disparity. A smaller step is a slope."""
_MAX_WIDENING = 0.75
"""Of an image's side, at each border. A fisheye's rim would need a pinhole picture without end."""


@dataclass(frozen=True, eq=False)
class Painting:
    rgb: Float[Tensor, "3 height width"]
    depth: Map
    """0 where nothing was seen."""
    unseen: Bool[Tensor, "height width"]


def paint(camera: Cameras, company: Company) -> Painting:
    """In the exposure of the frame's own camera that is most like `camera`."""
    own, *neighbours = (
        sorted(witnesses, key=lambda witness: -likeness(camera, witness.surface.camera))
        for witnesses in (company.own, *company.neighbours)
    )
    chief, borrowed = own[0], [witness for witnesses in neighbours for witness in witnesses]
    zoom = math.sqrt(chief.surface.disparity.numel() / math.prod(camera.size))
    reduced = zoom < _SAME_SIZE
    small = camera.resized(*(max(round(side * zoom), 2) for side in camera.size)) if reduced else camera

    disparity = fused_disparity(small, own, neighbours)
    mixed = blend(small, disparity, own, borrowed, company.moving(small, disparity), reduced)
    seen = mixed.leaders != NOBODY
    disparity = filled(disparity, seen).clamp(min=1 / FARTHEST)

    enlarged = _enlarged(disparity, small, camera.size)
    rgb = _with_detail(mixed, camera, 1 / enlarged, [*own, *borrowed]) if reduced else mixed.colors
    unseen = scaled(seen, camera.size, "nearest-exact") == 0
    if not seen.all():
        rgb = torch.where(unseen, scaled(_surroundings(mixed.colors, disparity, seen), camera.size), rgb)
    parallax = (chief.position - camera.positions[0]).norm().float() * float(camera.focal.mean())
    step = span(enlarged)
    cut = (step * parallax > _CUT) & (step > _LEAST_CUT * enlarged + SAME_DISPARITY)
    rgb = torch.where(cut, softened(rgb), rgb)
    return Painting((rgb * chief.gain[:, None, None]).clamp(0, 1), ~unseen / enlarged, unseen)


def through_lens(draw: Callable[[Cameras], Painting], camera: Cameras, lens: Lens | None) -> Painting:
    """Draw a pinhole picture wide enough for all that a lens takes in, and bend it as the lens does."""
    if lens is None:
        return draw(camera)
    origins = torch.from_numpy(lens.origins(camera)) + 0.5
    sides = torch.tensor([camera.width, camera.height])
    reached = origins[origins[..., 0] > NOWHERE + 1]
    first = torch.maximum(reached.amin(0).floor() - 2, -_MAX_WIDENING * sides)
    spans = (torch.minimum(reached.amax(0).ceil() + 2, (1 + _MAX_WIDENING) * sides) - first).int()
    intrinsics = camera.intrinsics.clone()
    intrinsics[0, :2, 2] -= first
    wide = draw(camera.with_(intrinsics=intrinsics, height=int(spans[1]), width=int(spans[0])))
    grid = (2 * (origins - first) / spans - 1).to(wide.rgb)
    sight = Sight(grid, torch.ones_like(grid[..., 0]))
    unseen = (sight.sample(wide.unseen, "nearest") > 0) | ~sight.inside
    return Painting(
        sight.sample(wide.rgb, "bicubic").clamp(0, 1), sight.sample(wide.depth, "nearest") * ~unseen, unseen
    )


def _with_detail(mixed: Blend, camera: Cameras, depth: Map, witnesses: Sequence[Witness]) -> Picture:
    """Each pixel from its leader's photo, and on top what the other photos changed at the smaller size."""
    leaders = scaled(mixed.leaders, camera.size, "nearest-exact").long().flatten()
    points = camera.unproject(depth[None]).view(-1, 3)
    rgb = points.new_zeros(3, len(points))
    for number in leaders.add(1).bincount()[1:].nonzero()[:, 0].tolist():
        pixels = (leaders == number).nonzero()[:, 0]
        rgb[:, pixels] = witnesses[number].colors(Sight.of(points[pixels], witnesses[number].photo.camera))
    return rgb.view(3, *camera.size) + scaled(mixed.colors - mixed.leaders_colors, camera.size)


def _enlarged(disparity: Map, camera: Cameras, size: tuple[int, int]) -> Map:
    at_edge = near_edges(disparity, float(camera.focal.mean()))
    stepped = scaled(disparity, size, "nearest-exact")
    return torch.where(scaled(at_edge, size, "nearest-exact") > 0, stepped, scaled(disparity, size))


def _surroundings(colors: Picture, disparity: Map, seen: Bool[Tensor, "height width"]) -> Picture:
    """A hole opens behind a near thing, so it takes the colours of its far side."""
    whole = ~dilated(~seen, 1)
    around = filled(disparity, ~whole * seen * 0.05, steps=(2, 8))
    weights = whole * (around / disparity).clamp(max=1) ** 4
    return filled(colors, weights + 1e-4 * seen, steps=(2, 4))
