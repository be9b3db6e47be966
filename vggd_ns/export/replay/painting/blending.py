"""The colours of a new view, from the photos that show its points.

A photo counts for more the closer its ray runs to the new one, since an error of depth then shifts it least. So after a
small move the recorded camera draws nearly all, and after a lane change the frames before and after draw much.
The frame's other cameras draw only what that one, the chief, does not show: they may see the car's own body there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.export.replay.painting.changes import moved_things, recolored
from vggd_ns.export.replay.painting.witnesses import Look, Witness
from vggd_ns.geometry import Cameras
from vggd_ns.reconstruction.detail.maps import Map

Picture = Float[Tensor, "3 height width"]

NOBODY = -1
_CHIEF_DOUBT, _OTHER_DOUBT, _NEIGHBOUR_DOUBT = 0.002, 0.012, 0.015
"""Radians added to a ray's angle, for errors of calibration and of the car's pose."""
_MAGNIFIED = 0.15
"""Radians added for each factor of e by which a photo would be enlarged."""
_POWER = 2.5
_LEAST_SHARE = 0.03
"""Of the greatest weight. A photo with less is left out."""
_LENIENCE = 4
"""A point before a surface may be this many times as far from it as one behind."""
_OFF_SURFACE = 6
"""Tolerances, from which a photo does not show a point."""
_BESIDE_AN_EDGE = 0.2
"""The weight of a pixel next to something nearer, whose colour may have spilt into it."""
_CLIPPED = 0.001
"""The weight of a burnt-out pixel in any photo but the chief's. In another exposure it would come out grey."""
_SEEN_THROUGH = 1.5
"""Tolerances. A point that lies so far before a neighbour's surface was not there then."""


@dataclass(frozen=True, eq=False)
class Blend:
    """In the exposure of the frame's first camera."""

    colors: Picture
    leaders: Int64[Tensor, "height width"]
    """The number of the witness that counts most, or NOBODY."""
    leaders_colors: Picture


@dataclass(frozen=True, eq=False)
class _Offer:
    """What one witness would give to the new pixels that it frames."""

    witness: Witness
    look: Look
    pixels: Int64[Tensor, " framed"]
    weights: Float[Tensor, " framed"]


def blend(
    camera: Cameras,
    disparity: Map,
    own: Sequence[Witness],
    borrowed: Sequence[Witness],
    moving: Bool[Tensor, "height width"],
    reduced: bool,
) -> Blend:
    """Witnesses are numbered with `own` first, and the chief first of those. What is `moving` is theirs to draw."""
    offers = _offers(camera, disparity, own, borrowed)
    alone = _mixed(offers[: len(own)], camera.size, reduced)
    if not borrowed:
        return alone

    vouched, seen_through = torch.zeros_like(moving), torch.zeros_like(moving)
    for offer in offers[: len(own)]:
        vouched.view(-1)[offer.pixels] |= offer.look.on_surface
    for offer in offers[len(own) :]:
        seen_through.view(-1)[offer.pixels] |= offer.look.before > _SEEN_THROUGH
    moved = moving | moved_things(seen_through, disparity)
    together = _mixed(offers, camera.size, reduced)
    changed = torch.maximum(recolored(together.colors, alone.colors, vouched), moved.float()) * vouched
    return Blend(
        torch.lerp(together.colors, alone.colors, changed),
        torch.where(changed > 0.5, alone.leaders, together.leaders),
        torch.where(changed > 0.5, alone.leaders_colors, together.leaders_colors),
    )


def _offers(camera: Cameras, disparity: Map, own: Sequence[Witness], borrowed: Sequence[Witness]) -> list[_Offer]:
    pixels = disparity.flatten().nonzero()[:, 0]
    points = camera.unproject(1 / disparity[None].clamp(min=1e-6)).view(-1, 3)[pixels]
    viewpoint = camera.positions[0].float()
    distances = (points - viewpoint).norm(dim=1)
    directions = (points - viewpoint) / distances[:, None]
    pixels_a_metre = disparity.take(pixels) * camera.focal.mean().float()
    offers, by_chief = [], torch.zeros_like(distances, dtype=torch.bool)
    for number, witness in enumerate([*own, *borrowed]):
        look = witness.look(points, viewpoint)
        baseline = witness.position - viewpoint
        along = directions[look.numbers] @ baseline
        aside = (baseline.square().sum() - along.square()).relu().sqrt()
        angle = torch.atan2(aside, distances[look.numbers] - along)
        enlargement = (pixels_a_metre[look.numbers] * look.sight.depth / witness.surface.focal).log().relu()
        doubt = _NEIGHBOUR_DOUBT if number >= len(own) else _OTHER_DOUBT if number else _CHIEF_DOUBT
        weights = _visibility(look) * (angle + _MAGNIFIED * enlargement + doubt) ** -_POWER
        if number == 0:
            by_chief[look.numbers] = look.on_surface
        else:
            weights = torch.where(look.clipped, _CLIPPED * weights, weights)
        if 0 < number < len(own):
            weights = weights * ~by_chief[look.numbers]
        offers.append(_Offer(witness, look, pixels[look.numbers], weights))
    return offers


def _visibility(look: Look) -> Float[Tensor, " framed"]:
    off = torch.maximum(look.behind, look.before / _LENIENCE).relu()
    return (off < _OFF_SURFACE) / (1 + off.square().square()) * torch.where(look.before < -1, _BESIDE_AN_EDGE, 1)


def _mixed(offers: Sequence[_Offer], size: tuple[int, int], reduced: bool) -> Blend:
    greatest = offers[0].weights.new_zeros(size[0] * size[1])
    for offer in offers:
        greatest.scatter_reduce_(0, offer.pixels, offer.weights, "amax")
    total, leaders = torch.zeros_like(greatest), torch.full_like(greatest, NOBODY, dtype=torch.long)
    summed, leaders_colors = greatest.new_zeros(2, 3, len(greatest))
    for number, offer in enumerate(offers):
        shares = offer.weights / greatest[offer.pixels].clamp(min=1e-30)
        used = (shares > _LEAST_SHARE).nonzero()[:, 0]
        if len(used):
            pixels, shares = offer.pixels[used], shares[used]
            colors = offer.witness.colors(offer.look.sight[used], reduced)
            total.index_add_(0, pixels, shares)
            summed.index_add_(1, pixels, colors * shares)
            led = (shares == 1).nonzero()[:, 0]
            leaders[pixels[led]] = number
            leaders_colors[:, pixels[led]] = colors[:, led]
    return Blend((summed / total.clamp(min=1)).view(3, *size), leaders.view(size), leaders_colors.view(3, *size))
