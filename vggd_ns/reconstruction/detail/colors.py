"""Colours under which Gaussians draw their photo.

Blending in depth order blurs a picture, and drags it towards whatever is nearer. With shapes held still the picture is
linear in the colours, so a few steps of least squares undo both.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.reconstruction.detail.maps import Map
from vggd_ns.rendering.recoloring import color_pull

_STEP = 1.3
"""Times the step that can never overshoot. With momentum, up to 4/3 is stable."""


def fitted_colors(
    gaussians: Gaussians,
    camera: Cameras,
    target: Float[Tensor, "3 height width"],
    weights: Map,
    brightest: Float[Tensor, "3"],
    slack: Float[Tensor, " gaussian"],
    passes: int,
) -> Float[Tensor, "gaussian 3"]:
    """Each colour moves by at most its `slack`. What the Gaussians leave uncovered is taken to show the target."""
    pull = color_pull(gaussians, camera, target, weights)
    shares = pull(torch.zeros_like(gaussians.colors)) - pull(torch.ones_like(gaussians.colors))
    # A Gaussian that this camera hardly sees may be seen from elsewhere, so it keeps nearly its own colour.
    steps = _STEP / (shares + 0.1)
    least = (gaussians.colors - slack[:, None]).relu()
    greatest = (gaussians.colors + slack[:, None]).minimum(brightest)
    colors = ahead = gaussians.colors
    pace = 1.0
    for _ in range(passes):
        earlier, colors = colors, torch.addcmul(ahead, steps, pull(ahead)).clamp_(least, greatest)
        earlier_pace, pace = pace, (1 + math.sqrt(1 + 4 * pace**2)) / 2
        ahead = torch.lerp(earlier, colors, 1 + (earlier_pace - 1) / pace)
    return colors
