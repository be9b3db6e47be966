"""How the colours of Gaussians with fixed shapes should change to draw a target."""

from collections.abc import Callable
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.rendering import NEAR, render

Colors = Float[Tensor, "gaussian 3"]
Image = Float[Tensor, "3 height width"]
Weights = Float[Tensor, "height width"]


def color_descent(gaussians: Gaussians, camera: Cameras, target: Image, weights: Weights) -> Callable[[Colors], Colors]:
    """From colours to minus the gradient of half the weighted squared error against `target` times alpha."""
    if gaussians.device.type != "cpu":
        return descent_by_autograd(gaussians, camera, target, weights)

    from vggd_ns.rendering.cpu.recoloring import StoredBlend  # numba takes a second to import

    return StoredBlend(gaussians, camera, NEAR, target, weights).descent


def descent_by_autograd(
    gaussians: Gaussians, camera: Cameras, target: Image, weights: Weights
) -> Callable[[Colors], Colors]:
    @torch.enable_grad()
    def descent(colors: Colors) -> Colors:
        colors = colors.detach().requires_grad_()
        drawn = render(replace(gaussians, colors=colors), camera)
        error = weights * (target * drawn.alpha.detach() - drawn.rgb.detach())
        return torch.autograd.grad(drawn.rgb, colors, error)[0]

    return descent
