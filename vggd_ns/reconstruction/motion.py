"""Motion masks: where the scene changed between frames, by its boxes, by free space, or by colour."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras, RigFrame
from vggd_ns.geometry.projection import NEAR, Projection
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.maps import box_blur, dilate, erode
from vggd_ns.support.transfers import upload_like

Mask = Bool[Tensor, "height width"]
Image = Float[Tensor, "3 height width"]

CORNER_SIGNS = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0], dtype=torch.float64)] * 3)


def box_corners(box: Box, margin: float = 0.0) -> Float[Tensor, "8 3"]:
    """In the world. Bits 2, 1 and 0 of a corner's number say whether it is at the front, the left and the top."""
    return transformed_points(box.box_to_world, CORNER_SIGNS * (CORNER_SIGNS.new_tensor(box.size) / 2 + margin))


def in_box(points: Float[Tensor, "point 3"], box: Box, margin: float = 0.0) -> Bool[Tensor, " point"]:
    local = transformed_points(upload_like(invert(box.box_to_world.double()), points), points)
    return (local.abs() <= upload_like(torch.tensor(box.size, dtype=torch.float64) / 2 + margin, local)).all(1)


@dataclass(frozen=True)
class MotionMasks:
    min_shift: float = 0.3
    """Metres between an object's two boxes, from which it has moved."""
    min_travel: float = 1.0
    """Metres over a whole drive. The boxes of a parked car wander by less."""
    box_margin: float = 0.5
    occluder_ratio: float = 1.3
    """A surface this many times as near as a box hides it."""
    margin: int = 3
    """Pixels around a thing that moved."""
    object_depth: float = 0.2
    """The share of its disparity that one object spans."""
    shift: int = 2
    """Pixels by which a colour may be misplaced and still count as the same."""
    color_change: float = 0.07

    def moved_boxes(self, boxes: Sequence[Box], others: Sequence[Box]) -> list[Box]:
        """Those that are elsewhere, or absent, among the others."""
        places = {box.track: box.box_to_world[:3, 3].tolist() for box in others}
        return [
            box
            for box in boxes
            if box.track not in places
            or math.dist(box.box_to_world[:3, 3].tolist(), places[box.track]) > self.min_shift
        ]

    def moving_tracks(self, boxes: Iterable[Box]) -> set[str]:
        """Of all the boxes of a drive."""
        first, moving = {}, set()
        for box in boxes:
            place = box.box_to_world[:2, 3].tolist()
            if math.dist(place, first.setdefault(box.track, place)) > self.min_travel:
                moving.add(box.track)
        return moving

    def in_boxes(
        self, boxes: Sequence[Box], rig: RigFrame, cameras: Cameras, disparity: Float[Tensor, "view height width"]
    ) -> Bool[Tensor, "view height width"]:
        """The rectangle around each box, but for what stands well before it."""
        masks = torch.zeros_like(disparity, dtype=torch.bool)
        if not boxes:
            return masks
        corners = torch.stack([box_corners(box, self.box_margin) for box in boxes])
        projection = Projection.of(transformed_points(invert(rig.rig_to_world), corners)[None], cameras)
        pixels = (projection.grid.clamp(-1, 1) + 1) / 2 * torch.tensor([cameras.width, cameras.height])
        firsts, lasts = pixels.amin(2).floor().int(), pixels.amax(2).ceil().int()
        for view, box in ((projection.depth.amax(2) > NEAR) & (firsts < lasts).all(2)).nonzero().tolist():
            (left, top), (right, bottom) = firsts[view, box].tolist(), lasts[view, box].tolist()
            window = (view, slice(top, bottom), slice(left, right))
            masks[window] |= disparity[window] * float(projection.depth[view, box].min()) <= self.occluder_ratio
        return masks

    def from_free_space(self, violations: Mask, disparity: Float[Tensor, "height width"]) -> Mask:
        """Whole objects, from the pixels that another frame saw through. Thin slivers are only errors at edges.

        Wheels and feet lie too near the road to be seen through, so an object goes on downward, at its depth.
        """
        cores = erode(violations, 1)
        above = dilate((disparity * cores).cummax(0).values, self.margin)
        return dilate(cores, self.margin) | ((disparity - above).abs() < self.object_depth * above)

    def from_colors(self, blended: Image, current: Image, visible: Mask) -> Float[Tensor, "height width"]:
        """A photometric check, from 0 to 1: how far a blend lies outside the current frame's colours around a pixel."""
        greatest = dilate(torch.where(visible, current, 1), self.shift)
        least = -dilate(-torch.where(visible, current, 0), self.shift)
        excess = torch.maximum(blended - greatest, least - blended).amax(0).relu()
        return (box_blur(dilate(excess, 1)) / self.color_change - 1).clamp(0, 1)
