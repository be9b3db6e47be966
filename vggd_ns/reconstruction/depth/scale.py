"""Metric scale without LiDAR: from the cameras' height above the road, and from the car's motion."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from vggd_ns.reconstruction.depth.evidence import Evidence
from vggd_ns.reconstruction.depth.stereo import PlaneSweep
from vggd_ns.reconstruction.rgbd import MAX_DEPTH, RgbdFrame, sky_weight
from vggd_ns.support.transfers import upload_like

_STRIDE = 4
"""Pixels. Over fewer, the noise of the depth hides a surface's slope."""
_MAX_LOG_SCALE = math.log(2)
"""The network is never further off, and a greater factor would put far surfaces behind the sky."""


def scaled(frame: RgbdFrame, log_scale: Tensor) -> RgbdFrame:
    """Depth times a factor, which fades out towards the sky."""
    disparity = frame.disparity * (-log_scale * (1 - sky_weight(frame.disparity))).exp()
    return replace(frame, disparity=disparity.clamp(min=1 / MAX_DEPTH))


@dataclass(frozen=True)
class HeightScale:
    """The road must lie as far below the cameras as the car's pose says."""

    least_slope: float = 0.1
    """Rays that fall at least so steeply meet the road where it is still level with the car."""
    most_tilt: float = 0.3
    """A surface is level if, down a column, its drop changes by less than this share of what a wall's would."""
    road_quantile: float = 0.7
    """Of how far the level pixels lie below their camera. Pavements and roofs lie above the road."""
    noise: float = 0.04
    """In log scale. A soft threshold, since the network is less sure of the road than of the whole scene."""
    min_area: float = 0.02
    """The fraction of all pixels that must be level."""
    least_height: float = 0.3
    """Metres. A pose that puts the cameras lower is not of a point on the road."""

    def __call__(self, frame: RgbdFrame, evidence: Evidence) -> RgbdFrame:
        road = evidence.inputs.road_in_rig()
        if road is None or evidence.has_lidar_scale:
            return frame
        heights = road.height(frame.cameras.positions)
        if heights.min() < self.least_height:
            return frame
        offsets = frame.points - upload_like(frame.cameras.positions, frame.points)[:, None, None]
        drops = -offsets @ upload_like(road.normal, offsets)
        slopes = drops / offsets.norm(dim=-1)
        errors = (drops / upload_like(heights, drops)[:, None, None]).log()

        # Only level surfaces can be road. Beside a bus, most steep rays meet the bus.
        errors, slopes, valid = (maps[:, ::_STRIDE, ::_STRIDE] for maps in (errors, slopes, frame.valid))
        steep = valid & (slopes > self.least_slope)
        is_level = errors.diff(dim=1).abs() < self.most_tilt * slopes.log().diff(dim=1).abs()
        is_level &= steep[:, 1:] & steep[:, :-1]
        error = errors[:, 1:].where(is_level, torch.nan).nanquantile(self.road_quantile).nan_to_num()
        error = F.softshrink(error, self.noise).clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)
        return scaled(frame, -error * (is_level.float().mean() > self.min_area))


@dataclass(frozen=True)
class MotionScale:
    """A sweep over one factor for all depths: the true one warps the stereo neighbours' photos onto the frame's."""

    steps: int = 12
    """On each side of 1."""
    pixels: int = 6000
    margin: float = 0.1
    """The share by which the best factor must lower the cost."""

    def __call__(self, frame: RgbdFrame, evidence: Evidence) -> RgbdFrame:
        if not evidence.stereo_neighbours or evidence.has_lidar_scale:
            return frame
        coarse, sweep = frame.downsampled(self.pixels), PlaneSweep(steps=self.steps)
        logs = torch.linspace(-1, 1, 2 * self.steps + 1, device=frame.disparity.device) * _MAX_LOG_SCALE
        hypotheses = coarse.disparity[:, None] / logs.exp()[:, None, None]
        volumes = [
            sweep.costs(coarse[view], hypotheses[view], evidence.stereo_neighbours) for view in range(len(frame))
        ]
        costs = torch.stack(volumes).sum((0, 2, 3))
        least, best = costs.min(0)
        return scaled(frame, logs.take(best) * (least < (1 - self.margin) * costs[self.steps]))
