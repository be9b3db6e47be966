"""Fitting Gaussians' colours to their photo, by FISTA: accelerated, projected gradient descent.

Blending in depth order blurs a picture, and drags it towards whatever is nearer. With shapes held still the picture is
linear in the colours, so a few steps of least squares undo both.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.rendering.recoloring import color_descent

_STEP = 1.3
"""Times the step that can never overshoot. With momentum, up to 4/3 is stable."""


def fitted_colors(
    gaussians: Gaussians,
    camera: Cameras,
    target: Float[Tensor, "3 height width"],
    weights: Float[Tensor, "height width"],
    iterations: int,
    brightest: Float[Tensor, "3"] | float = 1.0,
    max_change: Float[Tensor, "gaussian 1"] | float = 1.0,
) -> Float[Tensor, "gaussian 3"]:
    """What the Gaussians leave uncovered is taken to show the target."""
    descent = color_descent(gaussians, camera, target, weights)
    # The Hessian's row sums precondition the steps. A Gaussian that this camera hardly sees keeps nearly its colour.
    row_sums = descent(torch.zeros_like(gaussians.colors)) - descent(torch.ones_like(gaussians.colors))
    steps = _STEP / (row_sums + 0.1)
    least = (gaussians.colors - max_change).relu()
    greatest = (gaussians.colors + max_change).clamp(max=brightest)
    colors = extrapolated = gaussians.colors
    momentum = 1.0
    for _ in range(iterations):
        earlier, colors = colors, torch.addcmul(extrapolated, steps, descent(extrapolated)).clamp_(least, greatest)
        earlier_momentum, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        extrapolated = torch.lerp(earlier, colors, 1 + (earlier_momentum - 1) / momentum)
    return colors
