"""Depth from elsewhere in the network's place, aligned to the LiDAR or else to the network's own depth."""

from dataclasses import dataclass, replace

import torch

from vggd_ns.reconstruction.depth.evidence import Evidence
from vggd_ns.reconstruction.maps import resize, robust_line
from vggd_ns.reconstruction.rgbd import MAX_DEPTH, SKY_DEPTH, RgbdFrame
from vggd_ns.support.errors import VggdError


@dataclass(frozen=True)
class DepthAlignment:
    """Each view gets a robust scale and shift. Whether the maps hold depth or disparity is told by which fits better.

    Errors are mean differences in log depth, cut at 1.
    """

    least_returns: int = 100
    """A view with fewer is aligned to the network's depth."""
    network_error: float = 0.3
    """Without LiDAR, maps that are this near to the network's depth are taken to be in metres, and stay as they are."""
    max_error: float = 0.5
    """In any one view."""

    def __call__(self, frame: RgbdFrame, evidence: Evidence) -> RgbdFrame:
        if not evidence.inputs.depth:
            return frame
        device = frame.disparity.device
        given = torch.stack(
            [resize(values.to(device), frame.size, "nearest-exact") for values in evidence.inputs.depth]
        )
        reference = (1 / frame.disparity).where(frame.disparity > 1 / SKY_DEPTH, 0)
        if evidence.points is not None:
            lidar = evidence.returns[0]
            reference = torch.where((lidar > 0).sum((1, 2), keepdim=True) >= self.least_returns, lidar, reference)
        used = (frame.valid & (reference > 0) & given.isfinite() & (given != 0)).flatten(1)
        values, target = given.flatten(1), reference.flatten(1).where(used, 1)

        def aligned(source: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
            gradient, intercept = robust_line(source.where(used, 0), truth, weights, 0.02 * truth)
            return gradient * source + intercept

        # Candidate disparities: from metres, and from depth, disparity or its inverse under a scale and a shift.
        as_depth = 1 / aligned(values, target, used / target).clamp(min=0.1)
        as_disparity, as_inverse = (aligned(source, 1 / target, used * target) for source in (values, 1 / values))
        candidates = torch.stack([1 / values, as_depth, as_disparity, as_inverse]).clamp(1 / MAX_DEPTH, 10)
        errors = (candidates * target).log().abs().nan_to_num(1).clamp(max=1).where(used, torch.nan).nanmean(2).cpu()
        worst, errors = errors.nan_to_num(0).amax(1), errors.nanmean(1).nan_to_num(1).tolist()
        best = 0 if evidence.points is None and errors[0] < self.network_error else errors.index(min(errors))
        if max(errors[best], worst[best]) > self.max_error:
            raise VggdError(
                "The given depth fits the scene under no scale and shift. Give each camera its own map, in the "
                "cameras' order, of depth or disparity, with NaN where it is unknown."
            )
        unknown = candidates[best].isnan() | ((values == 0) & (best != 2))
        return replace(
            frame, disparity=torch.where(unknown.view_as(given), frame.disparity, candidates[best].view_as(given))
        )
