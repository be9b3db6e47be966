"""A reconstructed frame, and its neighbours brought into its axes without what moved meanwhile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.export.replay.painting.witnesses import Witness
from vggd_ns.geometry import Cameras, Gaussians, RigFrame
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.detail.maps import Map
from vggd_ns.reconstruction.detail.surfaces import Surface
from vggd_ns.reconstruction.detail.survey import Survey
from vggd_ns.reconstruction.sight import NEAR, Sight

Corners = Float[Tensor, "box 8 3"]

_MOVED = 0.3
"""Metres between an object's two boxes."""
_BOX_MARGIN = 0.5
_BEFORE_A_BOX = 1.3
"""A surface this many times as near as a box hides it."""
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
class Company:
    """All that a frame's new views are drawn from, in its rig frame."""

    own: list[Witness]
    neighbours: list[list[Witness]]
    moved: Corners
    """The frame's boxes that are elsewhere in one of its neighbours."""

    @staticmethod
    def of(moment: Moment, neighbours: Sequence[Moment]) -> "Company":
        moved = {box.track: box for other in neighbours for box in _moved_boxes(moment.boxes, other.boxes)}
        lent = [_lent(other, moment) for other in neighbours]
        return Company(_witnesses(moment), lent, _corners(list(moved.values()), moment))

    def moving(self, camera: Cameras, disparity: Map) -> Bool[Tensor, "height width"]:
        """Where a new view may show something that moves."""
        return _may_show(self.moved, camera, disparity)


def _witnesses(moment: Moment) -> list[Witness]:
    return [Witness(*parts) for parts in zip(moment.fine, moment.survey.photos, moment.survey.gains)]


def _lent(neighbour: Moment, moment: Moment) -> list[Witness]:
    carry = invert(moment.rig.rig_to_world) @ neighbour.rig.rig_to_world
    corners = _corners(_moved_boxes(neighbour.boxes, moment.boxes), moment)
    drift = _drift([_still(surface, carry, corners) for surface in neighbour.survey.surfaces], moment.survey.surfaces)
    lent = []
    for witness in _witnesses(neighbour):
        photo = replace(witness.photo, camera=witness.photo.camera.transformed(carry))
        lent.append(Witness(_still(witness.surface, carry, corners), photo, witness.gain * drift))
    return lent


def _drift(then: Sequence[Surface], now: Sequence[Surface]) -> Float[Tensor, "3"]:
    """A neighbour's exposure against the frame's. It changes as the car drives."""
    points = torch.cat([surface.points[surface.kept][::7] for surface in then])
    colors = torch.cat([surface.colors[:, surface.kept][:, ::7] for surface in then], dim=1)
    ratios = []
    for surface in now:
        sight = Sight.of(points, surface.camera)
        seen = surface.sees(sight)
        ratios.append((colors[:, seen] + 0.02) / (sight[seen].sample(surface.colors) + 0.02))
    ratio = torch.cat(ratios, dim=1)
    return ratio.median(1).values if ratio.shape[1] >= _LEAST_PIXELS else ratio.new_ones(3)


def _moved_boxes(then: Sequence[Box], now: Sequence[Box]) -> list[Box]:
    places = {box.track: box.box_to_world[:3, 3] for box in now}
    return [
        box for box in then if box.track not in places or (box.box_to_world[:3, 3] - places[box.track]).norm() > _MOVED
    ]


def box_corners(box: Box, margin: float = 0.0) -> Float[Tensor, "8 3"]:
    """In the world. Bits 2, 1 and 0 of a corner's number say whether it is at the front, the left and the top."""
    signs = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0], dtype=torch.float64)] * 3)
    return F.pad(signs * (signs.new_tensor(box.size) / 2 + margin), (0, 1), value=1) @ box.box_to_world[:3].T


def _corners(boxes: Sequence[Box], moment: Moment) -> Corners:
    from_world = invert(moment.rig.rig_to_world)
    corners = torch.stack([box_corners(box, _BOX_MARGIN) for box in boxes]) if boxes else from_world.new_zeros(0, 8, 3)
    return transformed_points(from_world, corners).to(moment.survey.gains)


def _still(surface: Surface, carry: Float[Tensor, "4 4"], corners: Corners) -> Surface:
    """In the other frame's axes, and masked wherever a box may show."""
    camera = surface.camera.transformed(carry)
    return replace(surface, camera=camera, kept=surface.kept & ~_may_show(corners, camera, surface.disparity))


def _may_show(corners: Corners, camera: Cameras, disparity: Map) -> Bool[Tensor, "height width"]:
    shown = torch.zeros_like(disparity, dtype=torch.bool)
    sight = Sight.of(corners, camera)
    pixels = (sight.grid.clamp(-1, 1) + 1) / 2 * corners.new_tensor([camera.width, camera.height])
    firsts, lasts = pixels.amin(1).floor().int().tolist(), pixels.amax(1).ceil().int().tolist()
    for (left, top), (right, bottom), depths in zip(firsts, lasts, sight.depth.tolist()):
        if max(depths) > NEAR:
            shown[top:bottom, left:right] |= disparity[top:bottom, left:right] * min(depths) <= _BEFORE_A_BOX
    return shown
