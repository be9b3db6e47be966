"""One differentiable renderer: gsplat on CUDA, a compiled rasteriser with the same semantics on the CPU."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.rendering.cuda.rasterise import rasterise_cuda, require_gsplat
from vggd_ns.support.errors import VggdError

__all__ = ["Render", "render", "require_gsplat"]

NEAR = 0.2
"""Metres. The benchmark's renderer drops whatever is nearer."""
MAX_PIXELS = 2**28


@dataclass(frozen=True, eq=False)
class Render:
    rgb: Float[Tensor, "view 3 height width"]
    """Composited on black."""
    depth: Float[Tensor, "view height width"]
    """The weighted sum of camera z, not divided by alpha."""
    alpha: Float[Tensor, "view height width"]


def render(gaussians: Gaussians, cameras: Cameras) -> Render:
    """Draw Gaussians on their own device. Differentiable in the Gaussians, and safe to call from any thread."""
    if len(cameras) * cameras.height * cameras.width > MAX_PIXELS:
        raise VggdError(f"{cameras} are over the limit of {MAX_PIXELS:,} pixels a call. Render fewer at a time.")
    cameras = cameras.shifted(-gaussians.origin) if gaussians.origin.any() else cameras
    gaussians = gaussians.map(Tensor.float)
    if gaussians.device.type == "cuda":
        with torch.autocast("cuda", enabled=False):
            return Render(*rasterise_cuda(gaussians, cameras.to(gaussians.device), NEAR))
    if gaussians.device.type != "cpu":
        raise VggdError(f"There is no renderer for {gaussians.device}. Move the Gaussians to the CPU or to CUDA.")

    from vggd_ns.rendering.cpu.rasterise import rasterise_cpu  # numba takes a second to import

    return Render(*rasterise_cpu(gaussians, cameras.to("cpu"), NEAR))
