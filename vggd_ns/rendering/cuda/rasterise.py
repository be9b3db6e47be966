"""Rendering with gsplat."""

import torch
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.rendering.cuda.kernels import load_kernels
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload_like

_OUT_OF_SIGHT = 1e15
"""Metres along every axis: beyond gsplat's far plane, behind the camera or far off the image."""
_PAIRS_AT_ONCE = 2**25
"""gsplat holds about 60 bytes for each pair of a camera and a Gaussian."""


def rasterise_cuda(gaussians: Gaussians, cameras: Cameras, near: float) -> tuple[Tensor, Tensor, Tensor]:
    """Colour, depth and alpha. The cameras may be on any device."""
    from gsplat import rasterization

    if not len(gaussians):
        zero = torch.stack([tensor.sum() for tensor in gaussians.tensors]).sum()
        black = zero + torch.zeros(len(cameras), 3, *cameras.size, device=gaussians.device)
        return black, black[:, 0], black[:, 1]
    if gaussians.means.is_cuda:
        load_kernels()

    centre = cameras.positions[0].float()  # gsplat's float32 is precise only near the origin
    poses = upload_like(cameras.shifted(-centre).world_to_camera, gaussians.means)
    intrinsics = upload_like(cameras.intrinsics, gaussians.means)
    # gsplat would sort the faint ones, only to skip them at every pixel. Picking them out would be a host sync.
    means = gaussians.means - upload_like(centre, gaussians.means)
    means = torch.where(gaussians.can_show()[:, None], means, _OUT_OF_SIGHT)

    count = max(_PAIRS_AT_ONCE // len(gaussians), 1)
    with torch.cuda.device_of(means):
        drawn = [
            rasterization(
                means,
                gaussians.quats,
                gaussians.scales,
                gaussians.opacities,
                gaussians.colors,
                poses[first : first + count],
                intrinsics[first : first + count],
                cameras.width,
                cameras.height,
                near_plane=near,
                packed=False,  # Packed, it would take two host syncs.
                render_mode="RGB+D",
            )[:2]
            for first in range(0, len(cameras), count)
        ]
    channels, alpha = drawn[0] if len(drawn) == 1 else (torch.cat(parts) for parts in zip(*drawn))
    rgb, depth = channels.split((3, 1), dim=-1)
    return rgb.permute(0, 3, 1, 2), depth.squeeze(-1), alpha.squeeze(-1)


def require_gsplat(device: torch.device) -> None:
    """On a GPU, build gsplat if need be and draw one Gaussian, so that a fault stops a run at its start.

    Any number of processes may call this at once.
    """
    if device.type != "cuda":
        return
    place = load_kernels().__file__
    one = torch.ones(1, 3)
    gaussian = Gaussians(torch.tensor([[0.0, 0, 2]]), torch.ones(1, 4), one, one[:, 0], one)
    camera = Cameras([[8, 0, 4], [0, 8, 4], [0, 0, 1]], torch.eye(4), 8, 8)
    try:
        _, _, alpha = rasterise_cuda(gaussian.to(device), camera, near=0.1)
        cause = None if alpha.max() > 0.9 else "it draws nothing"
    except RuntimeError as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
    if cause is not None:
        raise VggdError(
            f"gsplat does not work on {device} ({cause}). If the GPU is not full, {place} may have been compiled "
            "for another. Delete that file, and run `vggd setup`."
        )
