"""Correcting a frame's depth by the photos of the frames around it, where its LiDAR did not reach."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Views
from vggd_ns.reconstruction.capture import Capture
from vggd_ns.reconstruction.detail.maps import Map
from vggd_ns.reconstruction.detail.surfaces import FARTHEST, Surface
from vggd_ns.reconstruction.detail.survey import Survey
from vggd_ns.reconstruction.lidar.returns import nearest_returns, seen_returns
from vggd_ns.reconstruction.sight import Sight

Costs = Float[Tensor, "trial height width"]

_STEPS = 10
"""Depths tried on each side of a pixel's own."""
_STEP, _LEAST_STEP = 0.03, 0.0005
"""A share of the disparity, and this on top."""
_MISMATCH = 0.1
"""A greater difference in brightness costs no more, since the point may be hidden."""
_WINDOW = 3
"""Pixels: the spread over which costs are pooled, along one surface."""
_SAME_SURFACE = 0.08
"""In log disparity."""
_STEP_COST = 0.0003
_LIDAR_REACH = 0.063
"""Radians from the nearest return, at which a step costs double. Nearer, the return soon holds the pixel fast."""
_SOFTNESS = 0.002
_CLEAR = 0.2
"""The share by which the best trial must beat both ends of the range, for its depth to be taken in full."""
_FAR = 25.0
"""Metres. From twice this an end may win: the far one is the sky, and a moving thing's error hardly shows."""
_LEAST_PIXELS = 50


def matched(survey: Survey, capture: Capture, partners: Sequence[Views]) -> Survey:
    """`partners` are other frames' photos at the working size, in the world."""
    device = survey.gains.device
    partners = [replace(views, cameras=capture.rig.from_world(views.cameras)).to(device) for views in partners]
    points = capture.points_in_rig(device)
    return replace(survey, surfaces=[_matched(surface, points, partners) for surface in survey.surfaces])


def _matched(surface: Surface, points: Float[Tensor, "point 3"] | None, partners: Sequence[Views]) -> Surface:
    steps = torch.arange(-_STEPS, _STEPS + 1).to(surface.disparity)[:, None, None]
    trials = (surface.disparity + steps * (_STEP * surface.disparity + _LEAST_STEP)).clamp(min=1e-4)
    costs = _pooled(_mismatch(surface, trials, partners), surface.disparity)
    charged = costs + steps.abs() * _step_cost(surface, points)
    best = ((-charged / _SOFTNESS).softmax(0) * trials).sum(0)
    disparity = torch.lerp(surface.disparity, best, _trust(costs, surface.disparity))
    return replace(surface, disparity=disparity.clamp(min=1 / FARTHEST))


def _trust(costs: Costs, disparity: Map) -> Map:
    """From 0 to 1. A thing that moves matches best far from its true depth: at an end of the range, or nowhere."""
    lead = 1 - costs.amin(0) / torch.minimum(costs[0], costs[-1]).clamp(min=1e-6)
    return (lead / _CLEAR + 2 * (1 - _FAR * disparity).relu()).clamp(0, 1)


def _mismatch(surface: Surface, trials: Costs, partners: Sequence[Views]) -> Costs:
    """The mean over the cameras that frame all of a pixel's trials, and 0 if none does."""
    brightness = surface.colors.mean(0).flatten()
    summed, counts = torch.zeros_like(trials).flatten(1), torch.zeros_like(brightness)
    origin, rays = surface.camera.positions[0].float(), surface.camera.rays().view(-1, 3)
    for views in partners:
        for number, (image, kept) in enumerate(zip(views.images, views.valid())):
            camera = views.cameras[number]
            pixels = (Sight.of(surface.points, camera).inside & surface.kept).flatten().nonzero()[:, 0]
            if len(pixels) < _LEAST_PIXELS:
                continue
            sight = Sight.of(origin + rays[pixels] / trials.flatten(1)[:, pixels, None], camera)
            framed = sight.inside.all(0) & (sight[_STEPS].sample(kept, "nearest") > 0)
            theirs, ours = sight.sample(image.mean(0)), brightness[pixels]
            gain = ((ours + 0.02) / (theirs[_STEPS] + 0.02)).median()
            summed.index_add_(1, pixels, (theirs * gain - ours).abs().clamp(max=_MISMATCH) * framed)
            counts.index_add_(0, pixels, framed.float())
    return (summed / counts.clamp(min=1)).view(trials.shape)


def _pooled(costs: Costs, disparity: Map) -> Costs:
    reach = 2 * _WINDOW
    level = (disparity[None] + 0.01).log()
    for axis, margins in ((2, (reach, reach, 0, 0)), (1, (0, 0, reach, reach))):
        side = costs.shape[axis]
        padded_costs, padded_level = (F.pad(maps, margins, "replicate") for maps in (costs, level))
        costs, total = torch.zeros_like(costs), torch.zeros_like(level)
        for start in range(2 * reach + 1):
            apart = (padded_level.narrow(axis, start, side) - level) / _SAME_SURFACE
            weights = (-apart.square().clamp(max=20) - ((start - reach) / _WINDOW) ** 2 / 2).exp()
            costs.addcmul_(padded_costs.narrow(axis, start, side), weights)
            total += weights
        costs /= total
    return costs


def _step_cost(surface: Surface, points: Float[Tensor, "point 3"] | None) -> Map | float:
    pixels = None if points is None else seen_returns(points, surface.camera, surface.kept).pixels
    if pixels is None or not len(pixels):
        return _STEP_COST
    distance = nearest_returns(pixels, surface.camera.size)[1]
    return _STEP_COST * (1 + (_LIDAR_REACH * surface.focal / (distance + 0.5)).square())
