"""Fewer Gaussians for nearly the same picture, by importance sampling."""

import math
from dataclasses import replace

import numpy as np
import scipy  # Its parts load on first use. They would cost every command half a second.
from jaxtyping import Float

from vggd_ns.formats.page_content import Layer, PageContent

_NEAREST = 1.0
"""Metres. A Gaussian counts as at least this far from the cameras."""
_SAMPLES = 100_000
"""Of the Gaussians, from which the threshold is found."""


def thinned(content: PageContent, share: float) -> PageContent:
    """Those that look large stay, and so does the sky. The rest are sampled by how large they look."""
    sizes = {layer: _log_sizes(layer, content) for layer in content.layers if len(layer.splats) and not layer.is_sky}
    if not sizes:
        return content
    sample = np.concatenate(list(sizes.values()))[:: content.count // _SAMPLES + 1]

    def excess(threshold: float) -> float:
        return float(np.exp(np.minimum(sample - threshold, 0)).mean()) - share

    threshold = scipy.optimize.bisect(excess, sample.min(), sample.max() - math.log(share) + 1, xtol=1e-3)
    layers = [_sampled(layer, sizes[layer] - threshold) if layer in sizes else layer for layer in content.layers]
    return replace(content, layers=layers)


def _log_sizes(layer: Layer, content: PageContent) -> Float[np.ndarray, " gaussian"]:
    """The angle that each spans from the nearest recorded camera, with its area weighted by its opacity."""
    splats = layer.splats
    stretches = content.stretches if layer.stretch is None else [content.stretches[layer.stretch]]
    cameras = scipy.spatial.KDTree(np.concatenate([stretch.views[:, :3, 3] for stretch in stretches]))
    if layer.track is None:
        distances = cameras.query(splats.means + splats.origin, eps=0.1)[0]
    else:
        distances = np.min(cameras.query(layer.track[:, 1:4])[0])
    log_areas = splats.log_scales.sum(1) - splats.log_scales.min(1) + scipy.special.log_expit(splats.logit_opacities)
    return log_areas / 2 - np.log(np.maximum(distances, _NEAREST))


def _sampled(layer: Layer, log_chances: Float[np.ndarray, " gaussian"]) -> Layer:
    """By a low-discrepancy sequence. Each that stays is enlarged to cover what it stands for."""
    chosen = np.arange(len(log_chances)) * (math.sqrt(5) - 1) / 2 % 1 < np.exp(log_chances)
    splats, growth = layer.splats[chosen], -np.minimum(log_chances[chosen, None], 0) / 2
    return replace(layer, splats=replace(splats, log_scales=splats.log_scales + growth.astype(np.float32)))
