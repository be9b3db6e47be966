"""Disocclusion inpainting: Gaussians for what a move uncovers within a camera's view."""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import quaternion_to_matrix
from vggd_ns.reconstruction.frame.surfels import pixel_surfels
from vggd_ns.reconstruction.inpainting import occluded_background
from vggd_ns.reconstruction.maps import dilate, resize
from vggd_ns.reconstruction.rgbd import RgbdFrame, near_edges
from vggd_ns.support.transfers import upload_like

_RIM = 2.8
"""Scales from a Gaussian's middle within which it shows."""
_RIM_POINTS = 10


@dataclass(frozen=True)
class Disocclusion:
    background_share: float = 0.06
    underlay_share: float = 0.02
    """Of the budget, at most."""
    depth_offset: float = 1.03
    """How many times as deep as their surfaces the layers lie."""
    max_push: float = 2.0
    """An inpainted Gaussian that would have to move this many times as far away is dropped."""

    def __call__(self, frame: RgbdFrame, selected: Bool[Tensor, "view height width"], budget: int) -> Gaussians:
        """Two coarse layers for the `selected` pixels: the background behind each edge, and one under each surface."""
        coarse = frame.downsampled(self.background_share * budget / len(frame))
        disparity, colors, hidden = occluded_background(coarse)
        layer = replace(coarse, disparity=disparity / self.depth_offset, colors=colors)
        background = pixel_surfels(layer, hidden & (resize(selected, coarse.size, "area") > 0))

        # Seen from near, the gaps between fine Gaussians then show the same colour.
        coarse = frame.downsampled(self.underlay_share * budget / len(frame))
        layer = replace(coarse, disparity=-dilate(-coarse.disparity, 1) / self.depth_offset)
        wanted = (
            coarse.valid & ~near_edges(coarse.disparity, coarse.focal) & (resize(selected, coarse.size, "area") > 0)
        )
        return Gaussians.cat([pixel_surfels(layer, wanted), background])

    def pushed_back(self, inpainted: Gaussians, frame: RgbdFrame) -> Gaussians:
        """Nothing inpainted may cover what a camera saw. Each Gaussian moves away from the rig until it is behind that.

        Renderers sort by the depth of a Gaussian's middle, so that must lie behind all that its rim reaches.
        """
        turns = torch.arange(_RIM_POINTS)
        ring = torch.polar(_RIM * (1 - 0.35 * (turns % 2)), turns * (2 * math.pi / _RIM_POINTS))
        ring = upload_like(torch.view_as_real(ring), inpainted.means)
        tangents = quaternion_to_matrix(inpainted.quats)[..., :2] * inpainted.scales[:, None, :2]
        centres = Projection.of(inpainted.means[None], frame.cameras)
        nearby = (centres.grid.abs().amax(-1) < 1.5) & (centres.depth > 0)
        farthest = dilate(1 / frame.disparity, 1) * frame.valid

        push = torch.ones_like(inpainted.opacities)
        for view in range(len(frame)):
            indices = nearby[view].nonzero()[:, 0]
            rim = (inpainted.means[indices].T[:, None] + ring @ tangents[indices].permute(1, 2, 0)).movedim(0, -1)
            projection = Projection.of(rim[None], frame.cameras[view])
            covered = projection.inside * projection.sample(farthest[view : view + 1], "nearest")
            push.scatter_reduce_(0, indices, 1.01 * covered[0].amax(0) / centres.depth[view, indices], "amax")
        moved = replace(inpainted, means=inpainted.means * push[:, None], scales=inpainted.scales * push[:, None])
        return moved[(push < self.max_push).nonzero()[:, 0]]
