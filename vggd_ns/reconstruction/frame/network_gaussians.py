"""The network's own Gaussians, moved to a corrected depth and widened so that they can be drawn at any size."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians, Reconstruction, Views
from vggd_ns.geometry.gaussians import Part
from vggd_ns.geometry.projection import NEAR, Projection
from vggd_ns.reconstruction.depth.stages import pixel_depth, resampled
from vggd_ns.reconstruction.frame.colors import fitted_colors
from vggd_ns.reconstruction.frame.surfels import OPAQUE
from vggd_ns.reconstruction.inputs import FrameInputs
from vggd_ns.reconstruction.maps import local_range
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.support.transfers import upload, upload_like

_BLUR = 0.3
"""Square pixels that the renderer adds to every Gaussian. The network has learned to count on them."""
_LEAST_SCALE = 0.72
"""Pixels. Narrower than this, opaque neighbours let over 1% of the light through between them."""
_ITERATIONS = 4


def network_gaussians(
    inputs: FrameInputs, predicted: Reconstruction, frame: RgbdFrame | None, part: Part = "all"
) -> Gaussians:
    """At the depth of `frame`, if there is one. It must have the network's size."""
    cameras = inputs.rig.from_world(inputs.views.cameras)
    depth = pixel_depth(predicted, cameras)
    if frame is not None:
        ratios = 1 / (resampled(frame.disparity, frame.cameras, cameras) * depth)
        ratios = ratios.where(upload(inputs.views.valid(), depth.device), 1)
        predicted, depth = _moved_along_rays(predicted, cameras, ratios), depth * ratios
    predicted = _without_gaps(predicted, cameras, depth)
    if frame is None:
        predicted = replace(predicted, pixel=_without_ringing(predicted.pixel, inputs.views))
    else:
        predicted = replace(predicted, pixel=_with_fitted_colors(predicted.pixel, inputs.in_rig(inputs.views)))
    gaussians = predicted.gaussians(part)
    return gaussians if inputs.views.masks is None else gaussians[gaussians.can_show().nonzero()[:, 0]]


def _moved_along_rays(
    predicted: Reconstruction, cameras: Cameras, ratios: Float[Tensor, "view height width"]
) -> Reconstruction:
    """Each pixel's depth is multiplied by its ratio. A volume Gaussian follows the pixels in its direction."""
    origins = upload_like(cameras.positions, ratios)
    pixel = _scaled_about(predicted.pixel, origins.repeat_interleave(ratios[0].numel(), dim=0), ratios.flatten())
    if (volume := predicted.volume) is not None:
        projection = Projection.of(volume.means[None], cameras)
        nearest = (projection.grid.abs().amax(-1) + 100 * (projection.depth < NEAR)).argmin(0)
        smooth = F.avg_pool2d(ratios.log(), 9, 1, 4, count_include_pad=False)
        volume = _scaled_about(volume, origins[nearest], projection.sample(smooth).gather(0, nearest[None])[0].exp())
    return replace(predicted, pixel=pixel, volume=volume)


def _scaled_about(
    gaussians: Gaussians, origins: Float[Tensor, "gaussian 3"], ratios: Float[Tensor, " gaussian"]
) -> Gaussians:
    """From its origin, each looks as it did."""
    means = torch.lerp(origins, gaussians.means, ratios[:, None])
    return replace(gaussians, means=means, scales=gaussians.scales * ratios[:, None])


def _without_gaps(
    predicted: Reconstruction, cameras: Cameras, depth: Float[Tensor, "view height width"]
) -> Reconstruction:
    """The renderer's low-pass filter at the working size becomes part of each scale."""
    focals = upload_like(cameras.focal.mean(1), depth)
    footprints = (depth / focals[:, None, None]).reshape(-1, 1)
    pixel = _widened(predicted.pixel, footprints)
    scales = torch.maximum(pixel.scales, _LEAST_SCALE * footprints)
    # The rasteriser stops before a Gaussian that would leave no light, so a fully opaque one leaves a dark dot.
    pixel = replace(pixel, scales=scales, opacities=pixel.opacities.clamp(max=OPAQUE))
    if (volume := predicted.volume) is not None:
        volume = _widened(volume, volume.means.norm(dim=1, keepdim=True) / focals.mean())
    return replace(predicted, pixel=pixel, volume=volume)


def _widened(gaussians: Gaussians, footprints: Float[Tensor, "gaussian 1"]) -> Gaussians:
    return replace(gaussians, scales=(gaussians.scales.square() + _BLUR * footprints.square()).sqrt())


def _without_ringing(pixel: Gaussians, views: Views) -> Gaussians:
    """A colour differs from its pixel's by no more than the photo's local contrast, so flat surfaces stay flat."""
    images = upload(views.images, pixel.device)
    photo, contrast = (maps.permute(0, 2, 3, 1).reshape(-1, 3) for maps in (images, local_range(images)))
    return replace(pixel, colors=pixel.colors.clamp(photo - contrast, photo + contrast))


def _with_fitted_colors(pixel: Gaussians, views: Views) -> Gaussians:
    """The network chose its colours for other depths and narrower Gaussians."""
    seen, count = views.to(pixel.device), len(pixel) // len(views)
    colors = []
    for view, (image, valid) in enumerate(zip(seen.images, seen.valid().float())):
        layer = pixel[view * count : (view + 1) * count]
        colors.append(fitted_colors(layer, views.cameras[view], image, valid, _ITERATIONS))
    return replace(pixel, colors=torch.cat(colors))
