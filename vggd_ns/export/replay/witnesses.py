"""The recorded cameras that a new view may take its colours from: a frame's own, and its neighbours'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras, Gaussians, RigFrame
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.detail.surfaces import Photo, Surface
from vggd_ns.reconstruction.detail.surfels import for_pixels
from vggd_ns.reconstruction.detail.survey import Survey
from vggd_ns.reconstruction.sight import NEAR, Sight, dilated

_MOVED = 0.3
"""Metres between an object's two boxes."""
_BOX_MARGIN = 0.5
_SLACK = 1.5
"""Pixels of parallax by which a point may lie behind a surface and still be on it."""
_SAME_DEPTH = 0.12
"""Or a share of its depth."""
_LEAST_PIXELS = 50


@dataclass(frozen=True, eq=False)
class Moment:
    """What is known of one recorded frame, in its own rig frame."""

    rig: RigFrame
    survey: Survey
    fine: list[Surface]
    boxes: list[Box]
    gaussians: Gaussians | None
    """The network's own, where they are to be drawn in place of the photos."""
    seconds: float
    """What it took to work out."""


@dataclass(frozen=True, eq=False)
class Witness:
    """One recorded camera, in the rig frame of the frame that is being drawn."""

    surface: Surface
    photo: Photo
    gain: Float[Tensor, "3"]
    """Its exposure, against that of the frame's first camera."""

    def sees(
        self, points: Float[Tensor, "point 3"], viewpoint: Float[Tensor, "3"], chief: bool
    ) -> Bool[Tensor, " point"]:
        """Whether its photo shows these points. The nearer the viewpoint is to it, the less their depth matters.

        A point before its surface is not shown either, but the chief's own blended edges lie there.
        """
        sight = Sight.of(points, self.surface.camera)
        baseline = (self.surface.camera.positions[0].float() - viewpoint).norm()
        behind = sight.sample(self.surface.disparity, "nearest") - 1 / sight.depth.clamp(min=NEAR)
        apart = behind if chief else torch.maximum(behind, -behind / 2)
        on_surface = (apart * self.surface.focal * baseline < _SLACK) | (apart * sight.depth < _SAME_DEPTH)
        return self.surface.frames(sight) & on_surface

    def colors(self, points: Float[Tensor, "point 3"]) -> Float[Tensor, "3 point"]:
        return Sight.of(points, self.photo.camera).sample(self.photo.pixels, "bicubic") / (255 * self.gain[:, None])

    @cached_property
    def shapes(self) -> Gaussians:
        return for_pixels(self.surface, self.surface.kept, size=0.6)


def own_witnesses(moment: Moment) -> list[Witness]:
    return [Witness(*parts) for parts in zip(moment.fine, moment.survey.photos, moment.survey.gains)]


def lend(neighbour: Moment, moment: Moment) -> tuple[list[Witness], Gaussians]:
    """A neighbouring frame's cameras, without what moved meanwhile, and the shapes that only they saw."""
    from_world = invert(moment.rig.rig_to_world)
    carry = from_world @ neighbour.rig.rig_to_world
    corners = _corners(_moved_boxes(neighbour.boxes, moment.boxes), from_world).to(moment.survey.gains)
    witnesses, shapes, ratios = [], [], []
    for coarse, witness in zip(neighbour.survey.surfaces, own_witnesses(neighbour)):
        coarse = _still(coarse, carry, corners)
        unseen = coarse.kept.clone()
        for own in moment.survey.surfaces:
            sight = Sight.of(coarse.points, own.camera)
            seen = own.sees(sight)
            ratios.append(((coarse.colors[:, seen] + 0.02) / (sight[seen].sample(own.colors) + 0.02))[:, ::7])
            unseen &= ~seen
        shapes.append(for_pixels(coarse, dilated(unseen, 2) & coarse.kept))
        photo = replace(witness.photo, camera=witness.photo.camera.transformed(carry))
        witnesses.append(Witness(_still(witness.surface, carry, corners), photo, witness.gain))
    ratio = torch.cat(ratios, dim=1)
    drift = ratio.median(1).values if ratio.shape[1] >= _LEAST_PIXELS else 1  # Exposure changes as the car drives.
    return [replace(witness, gain=witness.gain * drift) for witness in witnesses], Gaussians.cat(shapes)


def _moved_boxes(then: Sequence[Box], now: Sequence[Box]) -> list[Box]:
    places = {box.track: box.box_to_world[:3, 3] for box in now}
    return [
        box for box in then if box.track not in places or (box.box_to_world[:3, 3] - places[box.track]).norm() > _MOVED
    ]


def box_corners(box: Box, margin: float = 0.0) -> Float[Tensor, "8 3"]:
    """In the world. Bits 2, 1 and 0 of a corner's number say whether it is at the front, the left and the top."""
    signs = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0], dtype=torch.float64)] * 3)
    return F.pad(signs * (signs.new_tensor(box.size) / 2 + margin), (0, 1), value=1) @ box.box_to_world[:3].T


def _corners(boxes: Sequence[Box], from_world: Float[Tensor, "4 4"]) -> Float[Tensor, "box 8 3"]:
    if not boxes:
        return torch.zeros(0, 8, 3)
    return torch.stack([box_corners(box, _BOX_MARGIN) for box in boxes]) @ from_world[:3, :3].T + from_world[:3, 3]


def _still(surface: Surface, carry: Float[Tensor, "4 4"], corners: Float[Tensor, "box 8 3"]) -> Surface:
    """In the other frame's axes, and masked wherever a box may show."""
    camera: Cameras = surface.camera.transformed(carry)
    kept = surface.kept.clone()
    sight = Sight.of(corners, camera)
    pixels = (sight.grid.clamp(-1, 1) + 1) / 2 * corners.new_tensor([camera.width, camera.height])
    firsts, lasts = pixels.amin(1).floor().int().tolist(), pixels.amax(1).ceil().int().tolist()
    for (left, top), (right, bottom), depths in zip(firsts, lasts, sight.depth.tolist()):
        if max(depths) > NEAR:
            kept[top:bottom, left:right] &= surface.disparity[top:bottom, left:right] * min(depths) > 1.3
    return replace(surface, camera=camera, kept=kept)
