"""Fusing views that show the same surface: which of a frame's cameras draws it, and the depth of a novel view."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.maps import median_blur
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.reconstruction.visibility import DepthTolerance, Overlaps, centrality
from vggd_ns.reconstruction.warping import forward_warp
from vggd_ns.support.transfers import upload_like

Map = Float[Tensor, "height width"]


def select_views(
    frame: RgbdFrame, overlaps: Overlaps | None, focal_power: float, first_bias: float
) -> Bool[Tensor, "view height width"]:
    """Whether a pixel is its own camera's to draw: no other sees its surface more centrally and more sharply."""
    if overlaps is None:
        return frame.valid
    priority = torch.cat([photo.camera.focal.mean(1) for photo in frame.photos]) ** focal_power
    priority[0] *= first_bias
    ratios = upload_like(priority[overlaps.target_views] / priority[overlaps.source_views], frame.disparity)
    theirs = centrality(overlaps.projection) * ratios[:, None, None]
    ours = centrality(Projection.of(overlaps.sources.points, overlaps.sources.cameras))
    return frame.valid & (overlaps.sum_by_source((overlaps.covisible & (theirs > ours)).float(), len(frame)) == 0)


@dataclass(frozen=True)
class DepthFusion:
    """Visibility-based fusion of depth maps that are warped into a novel view.

    The current frame's depth is never overridden, so a thing that moves stays. A temporal neighbour's goes
    before it only where the frame could not see, and more frames saw that surface than saw through it.
    """

    agreement: float = 0.1
    """Disparities within this share of each other are averaged."""

    def __call__(self, camera: Cameras, frames: Sequence[Sequence[RgbdFrame]], tolerance: DepthTolerance) -> Map:
        """Disparity, and 0 where nothing was seen. Each frame is a list of single views; the current is first."""
        warped = torch.stack([torch.stack([forward_warp(view, camera) for view in views]).amax(0) for views in frames])
        if len(frames) == 1:
            return median_blur(warped[0])

        def agrees(disparity: Map) -> Bool[Tensor, "frame height width"]:
            return (warped - disparity).abs() < self.agreement * disparity + tolerance.floor

        current, candidates = warped[0], warped[1:]
        disputed = (candidates > current) & ((current == 0) | ~agrees(current)[1:])
        points = camera.unproject(1 / candidates.clamp(min=1e-6))[disputed]
        verdicts = torch.stack([_visibility_votes(points, camera, views, tolerance) for views in frames])
        votes, hidden = torch.full_like(candidates, -torch.inf), torch.zeros_like(disputed)
        votes[disputed] = torch.where(verdicts[0] < 0, -torch.inf, verdicts.sum(0))
        hidden[disputed] = verdicts[0] == 0
        chosen = torch.maximum(current, (candidates * (hidden & (votes > 0))).amax(0))

        # A hole takes the best candidate that the current frame did not see through.
        most, best = votes.max(0)
        chosen = torch.where((chosen == 0) & most.isfinite(), candidates.gather(0, best[None])[0], chosen)
        inliers = agrees(chosen) & (warped > 0)
        return median_blur((warped * inliers).sum(0) / inliers.sum(0).clamp(min=1))


def _visibility_votes(
    points: Float[Tensor, "point 3"], camera: Cameras, views: Sequence[RgbdFrame], tolerance: DepthTolerance
) -> Float[Tensor, " point"]:
    """One frame's: 1 if it saw a surface there, -1 if it saw free space, and 0 if it could not see."""
    on_surface = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    in_free_space = torch.zeros_like(on_surface)
    for view in views:
        indices, _, test = tolerance.test(view, points, camera)
        on_surface[indices] |= test.on_surface[0]
        in_free_space[indices] |= test.in_free_space[0]
    return on_surface.float() - (in_free_space & ~on_surface).float()
