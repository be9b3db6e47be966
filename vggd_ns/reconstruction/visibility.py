"""Visibility: the depth test against an RGB-D frame, and where its cameras overlap."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import NEAR, Projection
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.support.transfers import upload

_OVERLAP_TOLERANCE = 0.2
"""Two cameras' depths of one surface may differ by this share."""
_CULLING_STRIDE = 13
"""Views are culled by testing one point in so many."""


@dataclass(frozen=True, eq=False)
class DepthTest:
    """How points lie to the surfaces that cameras saw. Offsets are in tolerances."""

    in_view: Bool[Tensor, "view *batch"]
    """Whether they fall in the valid part of the image."""
    behind: Float[Tensor, "view *batch"]
    """How far behind the surface in their pixel. Negative before it."""
    before: Float[Tensor, "view *batch"]
    """How far before the surfaces of all the pixels around."""

    @staticmethod
    def of(frame: RgbdFrame, projection: Projection, share: float, floor: float = 0.0) -> "DepthTest":
        """The tolerance is a `share` of each point's disparity, and `floor` on top."""
        surface, nearest = projection.sample(frame.depth_buffers, "nearest").unbind(1)
        disparity = 1 / projection.depth.clamp(min=NEAR)
        tolerance = share * disparity + floor
        in_view = projection.inside & (surface > 0)
        return DepthTest(in_view, (surface - disparity) / tolerance, (disparity - nearest) / tolerance)

    @property
    def unoccluded(self) -> Bool[Tensor, "view *batch"]:
        return self.in_view & (self.behind < 1)

    @property
    def on_surface(self) -> Bool[Tensor, "view *batch"]:
        return self.in_view & (self.behind.abs() < 1)

    @property
    def in_free_space(self) -> Bool[Tensor, "view *batch"]:
        """Whether the camera saw through them."""
        return self.in_view & (self.before > 1)


@dataclass(frozen=True)
class DepthTolerance:
    """How far a novel view's point may miss a source view's surface, and still be on it."""

    share: float = 0.07
    """Of its disparity."""
    floor: float = 0.002
    """Disparity on top, since little is known of far depths."""
    parallax: float = 1.0
    """Or so many pixels: the nearer the two cameras are, the less a point's depth matters."""

    def test(
        self, view: RgbdFrame, points: Float[Tensor, "point 3"], novel: Cameras
    ) -> tuple[Int64[Tensor, " inside"], Projection, DepthTest]:
        """The indices of the points that fall in one view's image, with their projection and depth test."""
        if not Projection.of(points[None, ::_CULLING_STRIDE], view.cameras).inside.any():
            points = points[:0]
        projection = Projection.of(points[None], view.cameras)
        indices = projection.inside[0].nonzero()[:, 0]
        projection = projection.select(indices)
        baseline = float((view.cameras.positions - novel.positions).norm() * view.cameras.focal.mean())
        floor = max(self.parallax / max(baseline, 1e-3), self.floor)
        return indices, projection, DepthTest.of(view, projection, self.share, floor)


@dataclass(frozen=True, eq=False)
class Overlaps:
    """The pixels of source views, projected into the target views that look much the same way. A row for each pair."""

    source_views: list[int]
    target_views: list[int]
    sources: RgbdFrame
    targets: RgbdFrame
    projection: Projection
    covisible: Bool[Tensor, "pair height width"]

    @staticmethod
    def of(frame: RgbdFrame, other: RgbdFrame | None = None) -> "Overlaps | None":
        """Among a frame's cameras, or from those to another frame's, which must be in the same axes."""
        targets = frame if other is None else other
        overlapping = _frusta_meet(frame.cameras, targets.cameras)
        if other is None:
            overlapping.fill_diagonal_(False)
        source_views, target_views = overlapping.nonzero().T.tolist()
        if not source_views:
            return None
        sources, targets = frame[source_views], targets[target_views]
        projection = Projection.of(sources.points, targets.cameras)
        covisible = sources.valid & DepthTest.of(targets, projection, _OVERLAP_TOLERANCE).unoccluded
        return Overlaps(source_views, target_views, sources, targets, projection, covisible)

    def sum_by_source(self, values: Float[Tensor, "pair *map"], views: int) -> Float[Tensor, "view *map"]:
        rows = upload(torch.tensor(self.source_views), values.device)
        return values.new_zeros(views, *values.shape[1:]).index_add_(0, rows, values)


def centrality(projection: Projection) -> Float[Tensor, "view *batch"]:
    """1 in the image's middle, falling to 0 at its border."""
    x, y = projection.grid.square().unbind(-1)
    return (1 - x).relu() * (1 - y.square()).relu() * (projection.depth > NEAR)


def _frusta_meet(first: Cameras, second: Cameras) -> Bool[Tensor, "first second"]:
    """A bounding-cone test that ignores translation."""

    def half_angle(cameras: Cameras) -> Float[Tensor, " view"]:
        sides = cameras.focal.new_tensor([cameras.width, cameras.height])
        corner = torch.maximum(cameras.principal_point, sides - cameras.principal_point)
        return (corner / cameras.focal).norm(dim=1).atan()

    angles = (first.rotations[:, :, 2] @ second.rotations[:, :, 2].T).clamp(-1, 1).acos()
    return angles < half_angle(first)[:, None] + half_angle(second)
