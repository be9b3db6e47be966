"""Giving each boxed vehicle one smooth, closed surface.

LiDAR and stereo see through its windows and into its reflections, and miss its rim. From a moved camera a near one
would tear apart, and leave its outline on what stands behind it.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.inpainting import push_pull
from vggd_ns.reconstruction.maps import box_blur, dilate, erode, resize
from vggd_ns.reconstruction.motion import box_corners
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.support.transfers import upload_like

Map = Float[Tensor, "height width"]
Mask = Bool[Tensor, "height width"]


@dataclass(frozen=True)
class SolidVehicles:
    """Lengths are in metres."""

    min_length: float = 2.5
    """Shorter things, such as people and bicycles, have true gaps."""
    max_distance: float = 15.0
    margin: float = 0.25
    """Around a box, and above the road under it."""
    cell: float = 0.1
    """The size at which the surface is smoothed."""
    widest_hole: float = 0.8
    rim: float = 0.1
    """Around its outline, for each metre that the cameras move. Those pixels may be its own or the background's."""
    widest_rim: float = 0.04

    def __call__(self, frame: RgbdFrame, shift: float) -> RgbdFrame:
        """`shift` is how far the novel views are from the recorded cameras."""
        disparity, valid, to_rig = frame.disparity.clone(), frame.valid.clone(), invert(frame.rig.rig_to_world)
        rim = min(self.rim * shift, self.widest_rim)
        for box in frame.boxes:
            box = replace(box, box_to_world=to_rig @ box.box_to_world)
            if box.size[0] < self.min_length or box.box_to_world[:3, 3].norm() > self.max_distance:
                continue
            ahead = Projection.of(box_corners(box)[None], frame.cameras).depth.amax(1) > 0
            for view in ahead.nonzero()[:, 0].tolist():
                inside = self._inside(frame.points[view], box) & frame.valid[view]
                if inside.any():
                    pixels_a_metre = float(frame.cameras.focal[view].min() * disparity[view][inside].median().cpu())
                    surface, body = self._closed(disparity[view], inside, pixels_a_metre)
                    behind = disparity[view] < surface / (1 + self.margin * surface)
                    disparity[view] = torch.where(inside | (body & behind), surface, disparity[view])
                    valid[view] &= ~(dilate(body, round(rim * pixels_a_metre)) & ~body & behind)
        return replace(frame, disparity=disparity, valid=valid)

    def _inside(self, points: Float[Tensor, "height width 3"], box: Box) -> Mask:
        local = transformed_points(upload_like(invert(box.box_to_world), points), points)
        half = local.new_tensor(box.size) / 2
        return (local.abs() < half + self.margin).all(-1) & (local[..., 2] > self.margin - half[2])

    def _closed(self, disparity: Map, inside: Mask, pixels_a_metre: float) -> tuple[Map, Mask]:
        """A morphological closing of the vehicle's disparity, and the pixels that it covers."""
        coarse = tuple(max(round(side / max(self.cell * pixels_a_metre, 1)), 1) for side in disparity.shape)
        share = resize(inside, coarse, "area")
        cells = torch.where(share > 0.3, resize(disparity * inside, coarse, "area") / share.clamp(min=0.3), 0)
        radius = round(self.widest_hole / self.cell / 2)
        closed = -dilate(-dilate(cells, radius), radius)
        surface = resize(box_blur(push_pull(closed, closed > 0)), disparity.shape)
        interior = resize(erode(closed > 0, 1), disparity.shape) > 0.5
        return torch.where(surface > 0, surface, disparity), inside | interior  # A few stray pixels fill no cell.
