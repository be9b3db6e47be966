"""Closing the gaps between the network's Gaussians, so that they may be drawn at any size."""

from dataclasses import replace

import torch

from vggd_ns.geometry import Gaussians, Reconstruction, Views
from vggd_ns.reconstruction.lidar.fit import pixel_depth

_BLUR = 0.3
"""Square pixels that the renderer adds to every Gaussian. The network has learned to count on them."""
_LEAST = 0.72
"""Pixels. Narrower than this, opaque neighbours let over 1% of the light through between them."""


def without_gaps(scene: Reconstruction, views: Views) -> Reconstruction:
    """The blur of the working size becomes part of each scale."""
    focals = views.cameras.focal.mean(1).to(scene.depth)
    footprints = (pixel_depth(scene, views) / focals[:, None, None]).reshape(-1, 1)
    pixel = _widened(scene.pixel, footprints)
    pixel = replace(pixel, scales=torch.maximum(pixel.scales, _LEAST * footprints))
    volume = scene.volume
    if volume is not None:
        volume = _widened(volume, volume.means.norm(dim=1, keepdim=True) / focals.mean())
    return replace(scene, pixel=pixel, volume=volume)


def _widened(gaussians: Gaussians, footprints: torch.Tensor) -> Gaussians:
    return replace(gaussians, scales=(gaussians.scales.square() + _BLUR * footprints.square()).sqrt())
