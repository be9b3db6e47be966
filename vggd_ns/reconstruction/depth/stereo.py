"""Plane-sweep stereo against neighbouring frames, in a band around each pixel's depth, where LiDAR did not reach."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Views
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.depth.evidence import Evidence
from vggd_ns.reconstruction.depth.nearest import nearest_set_pixel
from vggd_ns.reconstruction.maps import shifts
from vggd_ns.reconstruction.rgbd import MAX_DEPTH, RgbdFrame
from vggd_ns.support.transfers import upload_like

Volume = Float[Tensor, "view hypothesis height width"]

_LEAST_PIXELS = 50


@dataclass(frozen=True)
class PlaneSweep:
    steps: int = 10
    """Depth hypotheses on each side of a pixel's own."""
    step_share: float = 0.03
    step_floor: float = 0.0005
    """A step is a share of the disparity, and this on top."""
    max_cost: float = 0.1
    """A greater difference in brightness costs no more, since the point may be occluded."""
    window: int = 3
    """Pixels: the standard deviation over which costs are aggregated."""
    surface_width: float = 0.08
    """In log disparity: costs are aggregated only along one surface."""
    step_cost: float = 0.0003
    """The prior against leaving the present depth."""
    lidar_radius: float = 0.063
    """Radians. The prior is multiplied by 1 + (this / the distance to the nearest return) squared."""
    temperature: float = 0.002
    """Of the soft argmin."""
    uniqueness: float = 0.2
    """The share by which the best cost must beat both ends of the band, for its depth to be taken in full."""
    far: float = 25.0
    """Metres. From twice this an end of the band may win, as it does for the sky."""

    def __call__(self, frame: RgbdFrame, evidence: Evidence) -> RgbdFrame:
        if not evidence.stereo_neighbours:
            return frame
        disparity = frame.disparity[:, None]
        steps = torch.arange(-self.steps, self.steps + 1, device=disparity.device)[:, None, None]
        hypotheses = (disparity + steps * (self.step_share * disparity + self.step_floor)).clamp(min=1e-4)
        costs = [self.costs(frame[view], hypotheses[view], evidence.stereo_neighbours) for view in range(len(frame))]
        costs = self._aggregated(torch.stack(costs), disparity)

        prior = self.step_cost * steps.abs()
        if evidence.points is not None:
            distance = nearest_set_pixel((evidence.returns[0] > 0) & frame.valid)[1]
            prior = prior * (1 + (self.lidar_radius * frame.focal / (distance + 0.5)).square())[:, None]
        best = (((costs + prior) / -self.temperature).softmax(1) * hypotheses).sum(1)

        # A thing that moves matches best at an end of the band, or nowhere. It keeps its depth.
        lead = 1 - costs.amin(1) / torch.minimum(costs[:, 0], costs[:, -1]).clamp(min=1e-6)
        confidence = (lead / self.uniqueness + 2 * (1 - self.far * frame.disparity).relu()).clamp(0, 1)
        return replace(frame, disparity=torch.lerp(frame.disparity, best, confidence).clamp(min=1 / MAX_DEPTH))

    def costs(
        self, view: RgbdFrame, hypotheses: Float[Tensor, "hypothesis height width"], neighbours: Sequence[Views]
    ) -> Float[Tensor, "hypothesis height width"]:
        """Truncated differences of brightness: the mean over the cameras that show all of a pixel's hypotheses."""
        brightness = view.colors[0].mean(0).flatten()
        total, counts = torch.zeros_like(hypotheses).flatten(1), torch.zeros_like(brightness)
        origin = upload_like(view.cameras.positions[0], brightness)[:, None]
        rays = (view.points.view(-1, 3).T - origin) * view.disparity.flatten()
        for views in neighbours:
            in_view = (Projection.of(view.points, views.cameras).inside & view.valid).flatten(1)
            for other in (in_view.sum(1) >= _LEAST_PIXELS).nonzero()[:, 0].tolist():
                pixels, source = in_view[other].nonzero()[:, 0], views[other : other + 1]
                points = torch.addcdiv(origin[..., None], rays[:, None, pixels], hypotheses.flatten(1)[:, pixels])
                projection = Projection.of(points.movedim(0, -1)[None], source.cameras)
                present = Projection(projection.grid[:, self.steps], projection.depth[:, self.steps])
                usable = projection.inside[0].all(0) & (present.sample(source.valid(), "nearest")[0] > 0)
                theirs, ours = projection.sample(source.images.mean(1))[0], brightness[pixels]
                gain = ((ours + 0.02) / (theirs[self.steps] + 0.02)).median()
                total.index_add_(1, pixels, (theirs * gain - ours).abs().clamp(max=self.max_cost) * usable)
                counts.index_add_(0, pixels, usable.float())
        return (total / counts.clamp(min=1)).view(hypotheses.shape)

    def _aggregated(self, costs: Volume, disparity: Float[Tensor, "view 1 height width"]) -> Volume:
        """A separable bilateral filter, guided by disparity."""
        radius, guide = 2 * self.window, (disparity + 0.01).log() / self.surface_width
        for axis in (-1, -2):
            shifted = zip(range(-radius, radius + 1), shifts(costs, axis, radius), shifts(guide, axis, radius))
            costs, total = torch.zeros_like(costs), torch.zeros_like(guide)
            for offset, other_costs, other_guide in shifted:
                weights = (-(other_guide - guide).square().clamp(max=20) - (offset / self.window) ** 2 / 2).exp()
                costs.addcmul_(other_costs, weights)
                total += weights
            costs /= total
        return costs
