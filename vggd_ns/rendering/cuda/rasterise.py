"""Rendering with gsplat."""

import torch
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError


def rasterise_cuda(gaussians: Gaussians, cameras: Cameras, near: float) -> tuple[Tensor, Tensor, Tensor]:
    """Colour, depth and alpha."""
    from gsplat import rasterization

    # gsplat would project and sort the faint ones, only to skip them at every pixel.
    shown = gaussians.can_show().nonzero()[:, 0]
    if len(shown) < len(gaussians):
        gaussians = gaussians.map(lambda tensor: tensor.index_select(0, shown))
    if not len(gaussians):
        zero = torch.stack([tensor.sum() for tensor in gaussians.tensors]).sum()
        black = zero + torch.zeros(len(cameras), 3, *cameras.size, device=gaussians.device)
        return black, black[:, 0], black[:, 1]

    centre = cameras.positions[0].float()  # gsplat's float32 is precise only near the origin
    with torch.cuda.device_of(gaussians.means):
        channels, alpha, _ = rasterization(
            gaussians.means - centre,
            gaussians.quats,
            gaussians.scales,
            gaussians.opacities,
            gaussians.colors,
            cameras.shifted(-centre).world_to_camera.float(),
            cameras.intrinsics.float(),
            cameras.width,
            cameras.height,
            near_plane=near,
            packed=False,
            render_mode="RGB+D",
        )
    rgb, depth = channels.split((3, 1), dim=-1)
    return rgb.permute(0, 3, 1, 2), depth.squeeze(-1), alpha.squeeze(-1)


def require_gsplat(device: torch.device) -> None:
    """On a GPU, draw one Gaussian now, so that a gsplat that cannot compile stops a run at its start."""
    if device.type != "cuda":
        return
    say("Checking gsplat. Its first use compiles CUDA code, which takes several minutes.")
    one = torch.ones(1, 3)
    gaussian = Gaussians(one, torch.ones(1, 4), one, one[:, 0], one)
    camera = Cameras([[8, 0, 4], [0, 8, 4], [0, 0, 1]], torch.eye(4), 8, 8)
    try:
        rasterise_cuda(gaussian.to(device), camera.to(device), near=0.1)
    except Exception as error:  # A missing compiler surfaces as anything from ImportError to AttributeError.
        cause = (str(error).strip().splitlines() or [""])[0][:200]
        raise VggdError(
            f"gsplat does not work on {device} ({type(error).__name__}: {cause}). Install the CUDA toolkit that "
            f"matches torch ({torch.version.cuda}) and set CUDA_HOME, or hide the GPU with CUDA_VISIBLE_DEVICES=''."
        ) from None
