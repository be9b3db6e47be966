"""One novel view: fuse depth, blend the source views, and inpaint what none of them saw.

Depth and the blend are worked out at the size of the depth maps. In a larger picture, all that is finer comes from the
one photo that counts most, which keeps that photo's full sharpness.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.fusion import DepthFusion
from vggd_ns.reconstruction.ibr.blending import NO_VIEW, Blend, Blending, Image, Samples, radiance_at
from vggd_ns.reconstruction.ibr.damage import DamageMask
from vggd_ns.reconstruction.ibr.sources import SourceViews
from vggd_ns.reconstruction.ibr.vehicles import SolidVehicles
from vggd_ns.reconstruction.inpainting import ALONG_ROWS, push_pull
from vggd_ns.reconstruction.maps import box_blur, erode, local_range, resize, resize_mask
from vggd_ns.reconstruction.motion import MotionMasks
from vggd_ns.reconstruction.rgbd import MAX_DEPTH, RgbdFrame, near_edges
from vggd_ns.reconstruction.visibility import DepthTolerance

_SAME_SIZE = 0.9
"""A picture is worked out at its own size, unless the depth maps' sides are less than this share of its own."""


@dataclass(frozen=True, eq=False)
class NovelView:
    rgb: Image
    depth: Float[Tensor, "height width"]
    """0 where nothing was seen."""
    unseen: Bool[Tensor, "height width"]
    damaged: Bool[Tensor, "height width"] | None = None
    """Seen, but likely to be wrong. None if that is not estimated."""

    @property
    def flagged(self) -> Bool[Tensor, "height width"]:
        """Unseen or damaged."""
        return self.unseen if self.damaged is None else self.unseen | self.damaged


@dataclass(frozen=True)
class ImageBasedRenderer:
    tolerance: DepthTolerance = DepthTolerance()
    fusion: DepthFusion = DepthFusion()
    blending: Blending = Blending()
    motion: MotionMasks = MotionMasks()
    vehicles: SolidVehicles = SolidVehicles()
    damage: DamageMask = DamageMask()
    free_space: float = 1.5
    """Tolerances. A point that lies so far before a neighbour's surface was not there then."""
    edge_parallax: float = 3.0
    """Pixels of parallax across a depth edge, from which its sides no longer meet as in the photo, and are blurred."""
    edge_share: float = 0.15
    """Of the disparity. A smaller step is a slope."""

    def __call__(self, camera: Cameras, sources: SourceViews, exposed_like: Cameras | None = None) -> NovelView:
        """In the exposure of the current frame's camera that is most like `exposed_like`, or else like this one."""
        frames = sources.nearest_first(camera)
        views = [view for frame in frames for view in frame]
        reference = views[0]
        exposed = reference if exposed_like is None else sources.nearest_first(exposed_like)[0][0]
        zoom = math.sqrt(math.prod(reference.size) / math.prod(camera.size))
        reduced = zoom < _SAME_SIZE
        small = camera.resized(*(max(round(side * zoom), 2) for side in camera.size)) if reduced else camera

        disparity = self.fusion(small, frames, self.tolerance)
        samples = self.blending.samples(small, disparity, views, len(frames[0]), self.tolerance)
        blend = self.blending.blend(samples, small.size, not reduced, sources.seams)
        if len(frames) > 1:
            in_boxes = self.motion.in_boxes(sources.moving, reference.rig, small, disparity[None])[0]
            blend = self._without_motion(blend, samples, sources, disparity, in_boxes, not reduced)
        seen = blend.best_views != NO_VIEW
        disparity = push_pull(disparity, seen).clamp(min=1 / MAX_DEPTH)
        if exposed in sources.seams:  # Its own correction is taken back, so that its photo stays as it is.
            seam = Projection.of(small.unproject(1 / disparity[None]), exposed.cameras).sample(sources.seams[exposed])
            blend = replace(blend, colors=blend.colors - seam[0])

        move = float((reference.cameras.positions - camera.positions).norm())
        damaged = resize_mask(self.damage(blend, disparity, seen, move), camera.size)

        # Upsample, without blending depth across edges.
        at_edge = resize_mask(near_edges(disparity, float(small.focal.mean())), camera.size)
        disparity = torch.where(
            at_edge, resize(disparity, camera.size, "nearest-exact"), resize(disparity, camera.size)
        )
        rgb = _with_photo_detail(blend, camera, 1 / disparity, views) if reduced else blend.colors
        unseen = ~resize_mask(seen, camera.size)
        inpainted = push_pull(blend.colors, erode(seen, 1) + 1e-4 * seen, ALONG_ROWS)
        rgb = torch.where(unseen, resize(inpainted, camera.size), rgb)

        # Antialias the new occlusion boundaries.
        parallax = move * float(camera.focal.mean())
        step = local_range(disparity)
        cut = (step * parallax > self.edge_parallax) & (step > self.edge_share * disparity + self.tolerance.floor)
        rgb = torch.where(cut, box_blur(rgb), rgb)
        return NovelView((rgb * exposed.gains.T[..., None]).clamp(0, 1), ~unseen / disparity, unseen, damaged)

    def _without_motion(
        self,
        blend: Blend,
        samples: Sequence[Samples],
        sources: SourceViews,
        disparity: Float[Tensor, "height width"],
        in_boxes: Bool[Tensor, "height width"],
        from_photos: bool,
    ) -> Blend:
        """What is dynamic, and visible in the current frame, is drawn from that frame alone."""
        current, size = len(sources.frames[0]), (disparity.shape[0], disparity.shape[1])
        visible, violations = torch.zeros_like(in_boxes), torch.zeros_like(in_boxes)
        for source in samples[:current]:
            visible.view(-1)[source.pixels] |= source.test.on_surface[0]
        for source in samples[current:]:
            violations.view(-1)[source.pixels] |= (source.test.in_view & (source.test.before > self.free_space))[0]
        alone = self.blending.blend(samples[:current], size, from_photos, sources.seams)
        moved = in_boxes | self.motion.from_free_space(violations, disparity)
        dynamic = torch.maximum(self.motion.from_colors(blend.colors, alone.colors, visible), moved.float()) * visible
        return Blend(
            torch.lerp(blend.colors, alone.colors, dynamic),
            torch.where(dynamic > 0.5, alone.best_views, blend.best_views),
            torch.where(dynamic > 0.5, alone.best_colors, blend.best_colors),
            torch.where(dynamic > 0.5, alone.best_angles, blend.best_angles),
            torch.lerp(blend.disagreement, alone.disagreement, dynamic),
        )


def _with_photo_detail(
    blend: Blend, camera: Cameras, depth: Float[Tensor, "height width"], views: Sequence[RgbdFrame]
) -> Image:
    """Two-band blending: each pixel from its best photo, and on top what the others changed at the smaller size."""
    best_views = resize(blend.best_views, camera.size, "nearest-exact").long().flatten()
    points = camera.unproject(depth[None]).view(-1, 3)
    rgb = points.new_zeros(3, len(points))
    for number in blend.best_views.flatten().add(1).bincount()[1:].nonzero()[:, 0].tolist():
        pixels = (best_views == number).nonzero()[:, 0]
        rgb[:, pixels] = radiance_at(views[number], Projection.of(points[None, pixels], views[number].cameras), True)
    return rgb.view(3, *camera.size) + resize(blend.colors - blend.best_colors, camera.size)
