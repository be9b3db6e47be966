"""Exposure compensation: gains from the colours of what two views both see."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.maps import low_pass
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.reconstruction.visibility import Overlaps, centrality
from vggd_ns.support.transfers import upload_like

_WELL_EXPOSED = (0.04, 0.96)
"""Darker or brighter values say nothing of exposure."""
_LEAST_PIXELS = 5
"""An overlap with fewer says nothing either."""


@dataclass(frozen=True)
class GainCompensation:
    """Each camera's exposure and white balance against the first's, by least squares over their overlaps."""

    pixels: int = 6000
    """Views are compared at this size, at which an error of depth hardly shifts them."""

    def __call__(self, frame: RgbdFrame, _: object = None) -> RgbdFrame:
        overlaps = Overlaps.of(frame.downsampled(self.pixels)) if frame.photos else None
        if overlaps is None:
            return frame
        ratios, counts = _log_ratios(overlaps)
        identity = torch.eye(len(frame), dtype=torch.float64)
        design = identity[overlaps.source_views] - identity[overlaps.target_views]
        normal = (design.T * counts) @ design + 0.25 * identity  # A camera that overlaps with none keeps its exposure.
        logs = torch.linalg.solve(normal[1:, 1:], ((design.T * counts) @ ratios)[1:])
        return replace(frame, gains=frame.gains * upload_like(F.pad(logs, (0, 0, 1, 0)).exp(), frame.gains))

    def aligned_with(self, frame: RgbdFrame, reference: RgbdFrame) -> RgbdFrame:
        """A frame with its gains against another moment's first camera. Exposure drifts as the car drives."""
        overlaps = Overlaps.of(frame.downsampled(self.pixels), reference.downsampled(self.pixels))
        if overlaps is None:
            return frame
        ratios, counts = _log_ratios(overlaps)
        drift = (counts @ ratios / counts.sum().clamp(min=1)).exp()
        return replace(frame, gains=frame.gains * upload_like(drift, frame.gains))


def _log_ratios(overlaps: Overlaps) -> tuple[Float[Tensor, "pair 3"], Float[Tensor, " pair"]]:
    """On the host: the median of each source's radiance over its target's, and its sample count."""
    sources, targets = overlaps.sources, overlaps.targets
    both = torch.cat([sources.colors, overlaps.projection.sample(targets.colors)], dim=1)
    darkest, brightest = both.aminmax(dim=1)
    usable = overlaps.covisible & (darkest > _WELL_EXPOSED[0]) & (brightest < _WELL_EXPOSED[1])
    ratios = median_ratio(both[:, :3], both[:, 3:], usable) * targets.gains / sources.gains
    found = torch.cat([ratios.log(), usable.sum((1, 2))[:, None]], dim=1).cpu().double().nan_to_num()
    return found[:, :3], found[:, 3] * (found[:, 3] >= _LEAST_PIXELS)


def median_ratio(
    colors: Float[Tensor, "view 3 height width"],
    others: Float[Tensor, "view 3 height width"],
    usable: Bool[Tensor, "view height width"],
) -> Float[Tensor, "view 3"]:
    return torch.where(usable[:, None], colors / others, torch.nan).flatten(2).nanmedian(2).values


def seam_correction(frame: RgbdFrame, overlaps: Overlaps | None, limit: float) -> Float[Tensor, "view 3 height width"]:
    """What to add to each view's radiance, up to `limit`, so that vignetting and glare leave no seam.

    It is the low band of a feathered blend of all the views that see a pixel.
    """
    if overlaps is None:
        return torch.zeros_like(frame.colors)
    differences = overlaps.projection.sample(overlaps.targets.radiance) - overlaps.sources.radiance
    weights = (centrality(overlaps.projection) * overlaps.covisible)[:, None]
    total = (
        overlaps.sum_by_source(weights, len(frame)) + centrality(Projection.of(frame.points, frame.cameras))[:, None]
    )
    return low_pass(overlaps.sum_by_source(weights * differences.clamp(-limit, limit), len(frame)) / (total + 1e-3), 4)
