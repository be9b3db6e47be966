"""From a camera's sparse returns to a depth for each pixel.

The returns around a pixel each propose a depth for it, as if it lay on their surface. The network proposes one too. A
proposal counts for more the more alike the two pixels are, and the weighted median wins, so edges stay edges.
"""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.reconstruction.ground import Ground
from vggd_ns.reconstruction.lidar.returns import Returns, nearest_returns

Map = Float[Tensor, "height width"]
Pairs = Float[Tensor, "proposal pixel"]

SKY = (60.0, 120.0)
"""Metres of predicted depth over which a pixel goes from being a surface to being sky, which no correction moves."""
_PROPOSALS = 12
_ON_GROUND = 0.2
"""Metres above the plane."""


@dataclass(frozen=True)
class Likeness:
    """What each difference between a pixel and a return costs, in the logarithm of its proposal's weight."""

    distance: float = 1.0
    """Of the logarithm of one plus the squared distance, in hundredths of a radian."""
    color: float = 5.0
    features: float = 1.0
    predicted: float = 3.0
    """Of the difference between their predicted log depths."""
    surprise: float = 1.0
    """Of the difference between the proposal and the network's, in log depth."""
    buried: float = 10.0
    """Of how far beyond the ground the proposal lies, in log depth."""
    network: float = 10.0
    """The cost of the network's own proposal."""
    relief: float = 0.5
    """The share of the network's relief that a proposal off the ground keeps."""


def spread(
    predicted: Map,
    image: Float[Tensor, "3 height width"],
    features: Float[Tensor, "channel height width"],
    camera: Cameras,
    returns: Returns,
    ground: Ground | None,
    calibrated: Map,
    likeness: Likeness,
) -> tuple[Map, Map]:
    """Log depth, and the share of it that the returns decided. `predicted` and `calibrated` are log depths too."""
    chosen = _neighbours(returns, camera.size)
    at = returns.pixels[chosen]

    def difference(values: Map) -> Pairs:
        return values.flatten() - values.flatten().take(at)

    relief = difference(predicted)
    proposals = returns.depth.log().take(chosen) + likeness.relief * relief
    cost = likeness.predicted * relief.abs()
    if ground is not None:
        plane = -ground.disparity(camera)[0].clamp(min=1 / 300).log()
        on_ground = ground.height(returns.points) < _ON_GROUND
        lift = returns.depth.log() - plane.flatten()[returns.pixels]
        on_ground &= lift.abs() < 0.7
        proposals = torch.where(on_ground.take(chosen), plane.flatten() + lift.take(chosen), proposals)
        buried = (proposals - plane.flatten() - lift.clamp(min=0).take(chosen)).relu()
        cost = cost + likeness.buried * buried

    rows, columns = torch.meshgrid(*(torch.arange(side).to(predicted) for side in camera.size), indexing="ij")
    unit = 0.01 * float(camera.focal.mean())
    cost = cost + likeness.distance * (difference(rows / unit).square() + difference(columns / unit).square()).log1p()
    cost = cost + likeness.color * sum(difference(channel).abs() for channel in image) / len(image)
    cost = cost + likeness.features * sum(difference(channel).abs() for channel in features)
    cost = cost + likeness.surprise * (proposals - calibrated.flatten()).abs()

    proposals = torch.cat([proposals, calibrated.view(1, -1)])
    weights = (-torch.cat([cost, torch.zeros_like(cost[:1]) + likeness.network])).softmax(0)
    return _median(proposals, weights).view(camera.size), 1 - weights[-1].view(camera.size)


def _neighbours(returns: Returns, size: tuple[int, int]) -> Int64[Tensor, "proposal pixel"]:
    """The returns nearest to the points of a spiral around each pixel. It is wider where returns are scarce."""
    nearest, distance = nearest_returns(returns.pixels, size)
    turns = torch.arange(_PROPOSALS).to(distance)[:, None, None]
    radius = (turns / _PROPOSALS).sqrt() * (1.5 * distance + 2.5)
    angle = turns * math.pi * (3 - math.sqrt(5))
    rows, columns = (torch.arange(side).to(distance) for side in size)
    y = (rows[:, None] + radius * angle.sin()).round().clamp(0, size[0] - 1)
    x = (columns + radius * angle.cos()).round().clamp(0, size[1] - 1)
    return nearest.take((y * size[1] + x).long()).flatten(1)


def _median(values: Pairs, weights: Pairs) -> Float[Tensor, " pixel"]:
    """By reweighted means, which settle on the heaviest cluster and average within it."""
    middle = (values * weights).sum(0)
    for width in (0.1, 0.05, 0.05):
        own = weights / (width**2 + (values - middle).square())
        middle = (values * own).sum(0) / own.sum(0)
    return middle
