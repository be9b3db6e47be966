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
_FEW = 100
"""With fewer returns than this in its image, the network's own proposal counts for much more."""
_SAME_DEPTH = 0.04
"""In log depth."""
_ON_GROUND = 0.2
"""Metres above the plane."""
_HORIZON = 300.0
"""Metres at which the plane ends."""


@dataclass(frozen=True)
class Likeness:
    """What each difference between a pixel and a return costs, in the logarithm of its proposal's weight.

    The values were fitted to withheld returns and to the exact depth of generated streets.
    """

    distance: float = 0.8
    """Of the logarithm of one plus the squared distance, in hundredths of a radian."""
    upright: float = 0.15
    """The share of a vertical distance that counts, off the ground. Poles and walls go on upward."""
    color: float = 7.0
    features: float = 0.9
    predicted: float = 8.0
    """Of the difference between their predicted log depths."""
    surprise: float = 2.0
    """Of the difference between the proposal and the network's, in log depth."""
    buried: float = 30.0
    """Of how far beyond the ground the proposal lies, in log depth."""
    sky: float = 4.0
    """Added to `distance` where the network sees sky, so that a return from a wire moves little but the wire."""
    network: float = 6.0
    """The cost of the network's own proposal."""
    relief: float = 70.0
    """The squared distance at which a proposal off the ground keeps half of the network's relief."""
    blur: float = 0.014
    """How fast the median turns into a mean with the distance from the nearest return, which keeps streaks away."""


def solidity(log_depth: Tensor) -> Tensor:
    """1 for a surface, and 0 for the sky."""
    near, far = map(math.log, SKY)
    return ((far - log_depth) / (far - near)).clamp(0, 1)


def spread(
    predicted: Map,
    calibrated: Map,
    looks: tuple[Float[Tensor, "3 height width"], Float[Tensor, "channel height width"]],
    camera: Cameras,
    returns: Returns,
    ground: Ground | None,
    likeness: Likeness,
) -> Map:
    """Log depth, from the network's own and from that less its common error. `looks` are colours and features."""
    chosen = _neighbours(returns, camera.size)

    def difference(values: Map) -> Pairs:
        return values.flatten() - values.flatten()[returns.pixels].take(chosen)

    rows, columns = torch.meshgrid(*(torch.arange(side).to(predicted) for side in camera.size), indexing="ij")
    unit = 0.01 * float(camera.focal.mean())
    down, across = difference(rows / unit).square(), difference(columns / unit).square()
    squared = likeness.upright * down + across
    relief = difference(predicted)
    proposals = returns.depth.log().take(chosen) + relief * squared / (squared + likeness.relief)
    cost = likeness.predicted * relief.abs()
    if ground is not None:
        disparity = ground.disparity(camera)[0].flatten()
        plane = -disparity.clamp(min=1 / _HORIZON).log()
        heights = ground.height(returns.points)
        # Along the return's own ray: on the road, half a pixel makes a great difference in depth.
        lift = (1 - heights / ground.height(camera.positions[0].float())).clamp(min=0.1).log()
        under_horizon = disparity[returns.pixels] > 1 / _HORIZON
        on_ground = ((heights < _ON_GROUND) & under_horizon & (lift.abs() < 0.7)).take(chosen)
        lifts = lift.take(chosen)
        proposals = torch.where(on_ground, plane + lifts, proposals)
        squared = torch.where(on_ground, down + likeness.upright * across, squared)
        cost = cost + likeness.buried * (proposals - plane - lifts.relu()).relu()

    colors, features = looks
    cost = cost + (likeness.distance + likeness.sky * (1 - solidity(predicted.flatten()))) * squared.log1p()
    cost = cost + likeness.color / 3 * sum(difference(channel).abs() for channel in colors)
    cost = cost + likeness.features * sum(difference(channel).abs() for channel in features)
    cost = cost + likeness.surprise * (proposals - calibrated.flatten()).abs()

    proposals = torch.cat([proposals, calibrated.view(1, -1)])
    own_cost = likeness.network - 1.2 * math.log1p(_FEW / len(returns.pixels))
    weights = (-torch.cat([cost, torch.zeros_like(cost[:1]) + own_cost])).softmax(0)
    width = _SAME_DEPTH + likeness.blur * (down + across).amin(0).sqrt()
    return _median(proposals, weights, width).view(camera.size)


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


def _median(values: Pairs, weights: Pairs, width: Float[Tensor, " pixel"]) -> Float[Tensor, " pixel"]:
    """By reweighted means, which settle on the heaviest cluster and average within it."""
    middle = (values * weights).sum(0)
    for _ in range(3):
        own = weights / (width**2 + (values - middle).square())
        middle = (values * own).sum(0) / own.sum(0)
    return middle
