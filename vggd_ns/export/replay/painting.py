"""One new view of a recorded frame.

The frame's Gaussians give each new pixel a depth. Its colour then comes straight from the first photo that shows that
point, which keeps the photos' full sharpness and lets one camera draw all that it can.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.data.sensors.lens import NOWHERE, Lens
from vggd_ns.export.replay.witnesses import Witness
from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.reconstruction.detail.maps import Map, filled, scaled
from vggd_ns.reconstruction.detail.surfaces import EDGE, FARTHEST
from vggd_ns.reconstruction.sight import Sight, dilated
from vggd_ns.rendering import render

_NOBODY = -1
_MAX_WIDENING = 0.75
"""Of an image's side, at each border. A fisheye's rim would need a pinhole picture without end."""
_SOLID = 0.6
"""The alpha from which a pixel counts as drawn."""


@dataclass(frozen=True, eq=False)
class Painting:
    rgb: Float[Tensor, "3 height width"]
    depth: Map
    """0 where nothing was seen."""
    unseen: Bool[Tensor, "height width"]


def likeness(camera: Cameras, recorded: Cameras) -> float:
    """How well a recorded camera can stand in for a new one: by their directions, then their lenses and places."""
    turn = math.acos(max(min(float(camera.rotations[0, :, 2] @ recorded.rotations[0, :, 2]), 1), -1))
    zoom = math.log(float(camera.focal[0, 0] / recorded.focal[0, 0]) * recorded.width / camera.width)
    return -turn - 0.2 * abs(zoom) - 0.02 * float((camera.positions - recorded.positions).norm())


def paint(camera: Cameras, own: Sequence[Witness], borrowed: Sequence[Witness], lent: Gaussians | None) -> Painting:
    """In the exposure of the frame's own camera that is most like `camera`. `lent` is what only neighbours saw."""
    own, borrowed = (
        sorted(group, key=lambda witness: -likeness(camera, witness.surface.camera)) for group in (own, borrowed)
    )
    chief, witnesses = own[0], [*own, *borrowed]
    zoom = min(math.sqrt(chief.surface.disparity.numel() / math.prod(camera.size)), 1)
    small = camera.resized(*(max(round(side * zoom), 2) for side in camera.size))

    disparity = _disparity(_shapes_for(small, own), small)
    sources = _choose(small, disparity, witnesses, torch.full_like(disparity, _NOBODY, dtype=torch.long))
    if lent is not None and (sources == _NOBODY).any():
        disparity = torch.where(sources == _NOBODY, _disparity(lent, small), disparity)
        sources = _choose(small, disparity, witnesses, sources)
    seen = sources != _NOBODY
    disparity = filled(disparity, seen).clamp(min=1 / FARTHEST)

    depth = 1 / _enlarged(disparity, small, camera.size)
    sources = scaled(sources, camera.size, "nearest-exact").long()
    points = camera.unproject(depth[None]).view(-1, 3)
    rgb = points.new_zeros(3, len(points))
    for number in sources.flatten().add(1).bincount()[1:].nonzero()[:, 0].tolist():
        pixels = (sources.flatten() == number).nonzero()[:, 0]
        rgb[:, pixels] = witnesses[number].colors(points[pixels])
    rgb, unseen = rgb.view(3, *camera.size), sources == _NOBODY
    if not seen.all():
        rgb = torch.where(unseen, scaled(_surroundings(rgb, disparity, seen), camera.size), rgb)
    return Painting((rgb * chief.gain[:, None, None]).clamp(0, 1), depth * ~unseen, unseen)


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


def _shapes_for(camera: Cameras, own: Sequence[Witness]) -> Gaussians:
    """All that the chief camera saw, and of the others' shapes those that it did not see and that are in view."""
    chief, *others = own
    parts = [chief.shapes]
    for witness in others:
        if Sight.of(witness.surface.points[::4, ::4], camera).inside.any():
            sight = Sight.of(witness.shapes.means, chief.surface.camera)
            parts.append(witness.shapes[~chief.surface.sees(sight)])
    return Gaussians.cat(parts)


def _disparity(shapes: Gaussians, camera: Cameras) -> Map:
    """0 where nothing is drawn. Blending mixes the two sides of an edge, so there each pixel takes the closer to it."""
    disparities = 1 / Sight.of(shapes.means, camera).depth.clamp(min=0.1)
    drawn = render(replace(shapes, colors=disparities[:, None].expand(-1, 3)), camera)
    solid = drawn.alpha[0] > _SOLID
    disparity = solid * drawn.rgb[0, 0] / drawn.alpha[0].clamp(min=_SOLID)
    near = dilated(disparity, 1)
    far = -dilated(torch.where(solid, -disparity, -near), 1)
    side = torch.where(near - disparity < disparity - far, near, far)
    return torch.where(solid & ((near - far) * float(camera.focal.mean()) > 2 * EDGE), side, disparity)


def _choose(
    camera: Cameras, disparity: Map, witnesses: Sequence[Witness], sources: Int64[Tensor, "height width"]
) -> Int64[Tensor, "height width"]:
    """For each pixel that has a depth but no source yet, the first witness that shows it."""
    pixels = ((sources == _NOBODY) & (disparity > 0)).flatten().nonzero()[:, 0]
    points = camera.unproject(1 / disparity[None].clamp(min=1e-6)).view(-1, 3)[pixels]
    sources = sources.clone()
    for number, witness in enumerate(witnesses):
        if not len(pixels):
            break
        seen = witness.sees(points, camera.positions[0].float(), chief=number == 0)
        sources.view(-1)[pixels[seen]] = number
        pixels, points = pixels[~seen], points[~seen]
    return sources


def _enlarged(disparity: Map, camera: Cameras, size: tuple[int, int]) -> Map:
    at_edge = (dilated(disparity, 1) + dilated(-disparity, 1)) * float(camera.focal.mean()) > 2 * EDGE
    stepped = scaled(disparity, size, "nearest-exact")
    return torch.where(scaled(at_edge, size, "nearest-exact") > 0, stepped, scaled(disparity, size))


def _surroundings(
    rgb: Float[Tensor, "3 height width"], disparity: Map, seen: Bool[Tensor, "row column"]
) -> Float[Tensor, "3 row column"]:
    """A hole opens behind a near thing, so it takes the colours of its far side."""
    colors = scaled(rgb, seen.shape, "area")
    whole = ~dilated(~seen, 1)
    around = filled(disparity, ~whole * seen * 0.05, steps=(2, 8))
    weights = whole * (around / disparity).clamp(max=1) ** 4
    return filled(colors, weights + 1e-4 * seen, steps=(2, 4))
