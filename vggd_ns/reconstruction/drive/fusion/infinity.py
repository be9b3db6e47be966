"""Telling the sky and the skyline from what is merely far. The network gives both about 200 m."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.drive.fusion.keyviews import KeyView
from vggd_ns.reconstruction.maps import box_blur, resize_mask
from vggd_ns.reconstruction.rgbd import RgbdFrame, sky_weight
from vggd_ns.support.transfers import upload_like

INFINITY = 1500.0
"""Metres at which they start. Refinement may move them."""


def at_infinity(disparity: Float[Tensor, "*batch"]) -> Bool[Tensor, "*batch"]:
    return disparity < 2 / INFINITY


@dataclass(frozen=True)
class InfinityTest:
    """A far pixel lies at infinity unless distant views match it better at its own depth."""

    far: float = 70.0
    """Metres. Nearer pixels keep their depth."""
    baselines: tuple[float, float] = (2.0, 25.0)
    """The least and the most metres to the other views."""
    most_views: int = 12
    max_cost: float = 0.1
    """A greater difference in colour costs no more, since the point may be occluded."""
    margin: float = 0.005
    """The cost by which its own depth must be better."""

    def __call__(self, views: Sequence[KeyView], pixels: int) -> list[KeyView]:
        """The views are compared with so many pixels each."""
        coarse = [view.rgbd.downsampled(pixels) for view in views]
        cameras = Cameras.cat([view.cameras for view in coarse])
        maps = torch.cat([torch.cat([view.radiance, view.valid[:, None]], dim=1) for view in coarse])
        tested = []
        for view, small in zip(views, coarse):
            baselines = (cameras.positions - small.cameras.positions).norm(dim=1)
            alike = cameras.rotations[:, :, 2] @ small.cameras.rotations[0, :, 2]
            usable = (baselines > self.baselines[0]) & (baselines < self.baselines[1]) & (alike > 0.5)
            others = [other for other in alike.argsort(descending=True).tolist() if usable[other]][: self.most_views]
            disparity = view.rgbd.disparity
            if others:
                is_infinite = resize_mask(self._matches(small, cameras[others], maps[others]), view.rgbd.size)
            else:
                is_infinite = sky_weight(disparity) > 0.5
            is_infinite = is_infinite & (disparity < 1 / self.far) & (view.owners < 0)
            tested.append(
                replace(view, rgbd=replace(view.rgbd, disparity=disparity.masked_fill(is_infinite, 1 / INFINITY)))
            )
        return tested

    def _matches(self, view: RgbdFrame, cameras: Cameras, maps: Tensor) -> Bool[Tensor, "1 height width"]:
        distant = view.cameras.unproject(upload_like(torch.tensor([[[INFINITY]]]), maps))
        projections = [Projection.of(points, cameras) for points in (view.points, distant)]
        own, infinite = (projection.sample(maps) for projection in projections)
        shown = projections[0].inside & projections[1].inside & (torch.minimum(own[:, 3], infinite[:, 3]) > 0.99)
        costs = [(colors[:, :3] - view.radiance).abs().mean(1).clamp(max=self.max_cost) for colors in (own, infinite)]
        weights = shown * (view.disparity < 1 / self.far)
        lead = box_blur(box_blur(((costs[1] - costs[0]) * weights).sum(0, keepdim=True)))
        total = box_blur(box_blur(weights.sum(0, keepdim=True).float()))
        return torch.where(total > 0, lead < self.margin * total, sky_weight(view.disparity) > 0.5)
