"""Depth completion: from sparse LiDAR returns, guided by the network's depth and by colour, to a depth for each pixel.

The returns around a pixel each give a depth hypothesis, as if it lay on their surface. The network gives one too. They
get joint bilateral weights, and the weighted mode wins, so edges stay edges.
"""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry.lidar import MIN_DEPTH
from vggd_ns.reconstruction.depth.evidence import Evidence
from vggd_ns.reconstruction.depth.nearest import nearest_set_pixel
from vggd_ns.reconstruction.depth.scale import scaled
from vggd_ns.reconstruction.depth.windows import WindowClosing
from vggd_ns.reconstruction.ground import ON_GROUND, find_ground
from vggd_ns.reconstruction.maps import weighted_mode
from vggd_ns.reconstruction.rgbd import MAX_DEPTH, RgbdFrame, sky_weight
from vggd_ns.support.transfers import upload_like

Maps = Float[Tensor, "view height width"]
Hypotheses = Float[Tensor, "view hypothesis pixel"]


@dataclass(frozen=True)
class LidarCompletion:
    """Costs are minus the logarithm of a weight. They were fitted to withheld returns and generated streets."""

    hypotheses: int = 12
    """Returns consulted for each pixel."""
    distance_cost: float = 0.8
    """Of the logarithm of one plus the squared distance to the return, in hundredths of a radian."""
    sky_cost: float = 4.0
    """Added to that where the network sees sky, so that a return from a wire moves little but the wire."""
    anisotropy: float = 0.15
    """The share of a squared distance that counts along a line of even depth: up a wall, or across the road."""
    color_cost: float = 7.0
    relief_cost: float = 8.0
    """Of the difference between the network's log depths at the pixel and at the return."""
    correction_cost: float = 4.0
    """Of the difference between the hypothesis and the network's, in log depth."""
    network_cost: float = 7.0
    """Of the network's own hypothesis."""
    relief_distance: float = 70.0
    """The squared distance at which a hypothesis off the ground keeps half of that difference."""
    mode_width: float = 0.04
    """Hypotheses within about this log depth of each other are averaged."""
    few_returns: int = 50
    """Fewer than about so many count for little, so that stray points move nothing but themselves."""
    windows: WindowClosing | None = WindowClosing()

    def __call__(self, frame: RgbdFrame, evidence: Evidence) -> RgbdFrame:
        if evidence.points is None:
            return frame
        depth, returns = evidence.returns
        hit = (depth > 0) & frame.valid
        predicted, measured = -frame.disparity.log(), depth.clamp(min=MIN_DEPTH).log()
        counts = hit.sum((1, 2))[:, None, None]
        rescaled = -scaled(frame, self._median_error(predicted, measured, hit)).disparity.log()

        neighbours = self._neighbours(hit)
        hypotheses, costs = self._hypotheses(frame, evidence, predicted, measured, returns, neighbours)
        costs += self.correction_cost * (hypotheses - _flat(rescaled)).abs_()
        network_cost = self.network_cost - 1.2 * (2 * self.few_returns / counts.clamp(min=1)).log1p()
        weights = torch.cat([costs, network_cost.expand_as(costs[:, :1])], dim=1).neg_().softmax(1)
        completed = weighted_mode(torch.cat([hypotheses, _flat(rescaled)], dim=1), weights, self.mode_width)
        completed = torch.where(counts > 0, completed.view_as(rescaled), rescaled)
        if self.windows is not None:
            completed = self.windows(completed, rescaled, float(frame.cameras.focal.mean()))
        return replace(frame, disparity=(-completed).exp().clamp(1 / MAX_DEPTH, 2 / MIN_DEPTH))

    def _median_error(self, predicted: Maps, measured: Maps, hit: Bool[Tensor, "view height width"]) -> Tensor:
        """It also gives their scale to the cameras that see no return."""
        error = torch.where(hit, measured - predicted, torch.nan).flatten().nanmedian(0).values.nan_to_num()
        return error / (1 + (self.few_returns / hit.sum()) ** 2)

    def _neighbours(self, hit: Bool[Tensor, "view height width"]) -> Int64[Tensor, "view hypothesis pixel"]:
        """The returns nearest to the points of a spiral around each pixel. It is wider where returns are scarce."""
        _, height, width = hit.shape
        nearest, distance = nearest_set_pixel(hit)
        turns = torch.arange(self.hypotheses)[:, None, None]
        spiral = torch.polar((turns / self.hypotheses).sqrt(), turns * math.pi * (3 - math.sqrt(5)))
        across, down = upload_like(torch.view_as_real(spiral), distance).unbind(-1)
        radius = 1.5 * distance[:, None] + 2.5
        rows, columns = (torch.arange(side, device=hit.device, dtype=distance.dtype) for side in (height, width))
        y = torch.addcmul(rows[:, None], radius, down).round_().clamp_(0, height - 1)
        x = torch.addcmul(columns, radius, across).round_().clamp_(0, width - 1)
        return _at(nearest, x.add_(y, alpha=width).long().flatten(2))

    def _hypotheses(
        self,
        frame: RgbdFrame,
        evidence: Evidence,
        predicted: Maps,
        measured: Maps,
        returns: Float[Tensor, "view height width 3"],
        neighbours: Int64[Tensor, "view hypothesis pixel"],
    ) -> tuple[Hypotheses, Hypotheses]:
        """Each return's log depth for the pixel, and its cost."""

        def difference(maps: Maps) -> Hypotheses:
            return _at(maps, neighbours).neg_().add_(_flat(maps))

        device, unit = predicted.device, 0.01 * frame.focal
        rows, columns = (torch.arange(side, device=device) for side in frame.size)
        down, across = (difference((axis / unit).expand_as(predicted)).square_() for axis in (rows[:, None], columns))
        squared = across.add(down, alpha=self.anisotropy)
        relief = difference(predicted)
        hypotheses = _at(measured, neighbours).addcdiv_(relief * squared, squared + self.relief_distance)

        # A return on the ground stands for the plane through itself.
        assert evidence.points is not None
        if (ground := find_ground(evidence.points)) is not None:
            plane = ground.disparity(frame.cameras, device).clamp(min=1 / MAX_DEPTH)
            heights = ground.height(returns)
            camera_heights = upload_like(ground.height(frame.cameras.positions), heights)[:, None, None]
            # Along the return's own ray: on the road, half a pixel makes a great difference in depth.
            offset = (1 - heights / camera_heights).clamp(min=0.1).log()
            on_ground = _at((heights < ON_GROUND) & (plane > 1 / MAX_DEPTH) & (offset.abs() < math.log(2)), neighbours)
            hypotheses = torch.where(on_ground, _at(offset, neighbours).sub_(_flat(plane.log())), hypotheses)
            squared = torch.where(on_ground, down.add_(across, alpha=self.anisotropy), squared)

        distance_cost = self.distance_cost + self.sky_cost * _flat(sky_weight(frame.disparity))
        costs = squared.log1p_().mul_(distance_cost).add_(relief.abs_(), alpha=self.relief_cost)
        for channel in frame.colors.unbind(1):
            costs.add_(difference(channel).abs_(), alpha=self.color_cost / 3)
        return hypotheses, costs


def _flat(maps: Tensor) -> Tensor:
    return maps.reshape(len(maps), 1, -1)


def _at(maps: Tensor, pixels: Int64[Tensor, "view hypothesis pixel"]) -> Tensor:
    return maps.flatten(1).gather(1, pixels.flatten(1)).view(pixels.shape)
