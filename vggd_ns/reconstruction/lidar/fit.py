"""Moving a reconstruction's Gaussians along their rays until they agree with the frame's LiDAR."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Gaussians, Reconstruction, Views
from vggd_ns.reconstruction.ground import find_ground
from vggd_ns.reconstruction.lidar.returns import NEAREST, seen_returns
from vggd_ns.reconstruction.lidar.spreading import Likeness, solidity, spread
from vggd_ns.reconstruction.sight import NEAR, Sight

Maps = Float[Tensor, "view height width"]

FARTHEST = 250.0
"""Metres. The network's shell lies behind this."""
_FEATURES = 4
_DOUBT = 30
"""With this many returns, a camera takes half of their common error. A few stray points move little but themselves."""
_FLOATING = 0.9
"""Of the surface's depth."""
_REACH = 2.0
"""Scales, within which a Gaussian shows."""


def pixel_depth(scene: Reconstruction, views: Views) -> Maps:
    """The depth of each pixel's own Gaussian."""
    cameras = views.cameras
    offsets = scene.pixel.means.view(len(cameras), -1, 3) - cameras.positions.float()[:, None]
    return (offsets @ cameras.rotations.float()[:, :, 2:]).view(scene.depth.shape)


def fit_to_lidar(
    scene: Reconstruction, views: Views, points: Float[Tensor, "point 3"], likeness: Likeness | None = None
) -> Reconstruction:
    """`views` are what the network saw, and `points` lie in their frame, on their device."""
    predicted = pixel_depth(scene, views).log()
    fitted = _fitted_depth(predicted, _leading_features(scene.features), views, points, likeness or Likeness())
    ratio = (fitted - predicted).exp()
    origins = views.cameras.positions.float().repeat_interleave(ratio[0].numel(), dim=0)
    pixel = _moved(scene.pixel, origins, ratio.flatten())
    volume = None if scene.volume is None else _follow(scene.volume, views, predicted, fitted)
    return replace(scene, depth=fitted.exp(), pixel=pixel, volume=volume)


def _fitted_depth(
    predicted: Maps,
    features: Float[Tensor, "view channel height width"],
    views: Views,
    points: Float[Tensor, "point 3"],
    likeness: Likeness,
) -> Maps:
    """In logarithms."""
    ground = find_ground(points)
    seen = [seen_returns(points, views.cameras[view], kept) for view, kept in enumerate(views.valid())]
    errors = [own.depth.log() - depth.flatten()[own.pixels] for own, depth in zip(seen, predicted)]
    common = _typical(torch.cat(errors))
    fitted = []
    for view, returns in enumerate(seen):
        error = common + _typical(errors[view] - common)
        calibrated = predicted[view] + error * solidity(predicted[view])
        if len(returns.pixels):
            looks = (views.images[view], features[view])
            calibrated = spread(predicted[view], calibrated, looks, views.cameras[view], returns, ground, likeness)
        fitted.append(calibrated)
    return torch.stack(fitted).clamp(math.log(NEAREST / 2), math.log(FARTHEST))


def _typical(errors: Float[Tensor, " seen"]) -> Float[Tensor, ""]:
    if not len(errors):
        return errors.new_zeros(())
    return errors.median() / (1 + (_DOUBT / len(errors)) ** 2)


def _leading_features(
    features: Float[Tensor, "view channel height width"],
) -> Float[Tensor, "view leading height width"]:
    """The first principal components, with a variance of 1 in all, so that any network's serve alike."""
    rows = features.float().permute(0, 2, 3, 1)
    variances, axes = torch.linalg.eigh(torch.cov(rows[:, ::3, ::3].flatten(0, 2).T).reshape(rows.shape[-1], -1))
    spread = variances[-_FEATURES:].sum().clamp(min=1e-12).sqrt()
    return (rows @ (axes[:, -_FEATURES:] / spread)).permute(0, 3, 1, 2).contiguous()


def _moved(gaussians: Gaussians, origins: Float[Tensor, "gaussian 3"], ratio: Float[Tensor, " gaussian"]) -> Gaussians:
    """From its origin, each looks as it did."""
    means = origins + (gaussians.means - origins) * ratio[:, None]
    return replace(gaussians, means=means, scales=gaussians.scales * ratio[:, None])


def _follow(volume: Gaussians, views: Views, predicted: Maps, fitted: Maps) -> Gaussians:
    """Volume Gaussians move as the surface in their direction did. Those that then float before it go."""
    volume = volume[volume.can_show()]
    cameras = [views.cameras[view] for view in range(len(views))]
    changes = F.avg_pool2d(fitted - predicted, 9, 1, 4, count_include_pad=False)
    sights = [Sight.of(volume.means, camera) for camera in cameras]
    nearest = torch.stack([sight.grid.abs().amax(1) + 100 * (sight.depth < NEAR) for sight in sights]).argmin(0)
    ratios = torch.stack([sight.sample(change) for sight, change in zip(sights, changes)]).exp()
    volume = _moved(volume, views.cameras.positions.float()[nearest], ratios.gather(0, nearest[None])[0])

    floating = torch.zeros_like(volume.opacities, dtype=torch.bool)
    for camera, surface in zip(cameras, fitted.exp()):
        sight = Sight.of(volume.means, camera)
        half_view = volume.means.new_tensor([camera.width, camera.height]) / 2 / camera.focal[0].float()
        radius = _REACH * volume.scales.amax(1) / sight.depth.clamp(min=NEAR)
        in_view = (sight.grid.abs() < 1 + radius[:, None] * (1 + half_view**2).sqrt() / half_view).all(1)
        floating |= in_view & (sight.depth > NEAR) & (sight.depth < _FLOATING * sight.sample(surface))
    return volume[~floating]
