"""Measurements that tell whether a machine and a backbone work."""

import resource
import statistics
import sys
from collections.abc import Sequence

import torch

from vggd_ns.geometry import Cameras, Gaussians, Views
from vggd_ns.metrics import scores as metrics
from vggd_ns.network import Vggd
from vggd_ns.rendering import render
from vggd_ns.rendering.cuda.kernels import load_kernels
from vggd_ns.support.errors import VggdError

MIN_AGREEMENT = 45.0
"""Decibels between gsplat and the CPU rasteriser."""
MAX_GRADIENT_ERROR = 0.02
MIN_CORRELATION = 0.6


def check_renderer(device: torch.device) -> str:
    decibels, error = renderer_agreement(device)
    finding = f"gsplat against the CPU rasteriser: {decibels:.0f} dB, gradients within {error:.1e}"
    if not (decibels >= MIN_AGREEMENT and error < MAX_GRADIENT_ERROR):
        raise VggdError(f"{finding}. It draws wrongly here. Delete {load_kernels().__file__}, and run `vggd setup`.")
    return finding


def renderer_agreement(device: torch.device) -> tuple[float, float]:
    """Render seeded Gaussians on `device` and on the CPU: the pictures' PSNR, and the worst relative gradient error."""
    generator = torch.Generator().manual_seed(0)
    means, quats, sizes, opacities, colors = torch.rand(5000, 14, generator=generator).split((3, 4, 3, 1, 3), dim=1)
    gaussians = Gaussians(12 * means - torch.tensor([6, 6, 1]), quats - 0.5, 0.01 * 20**sizes, opacities[:, 0], colors)
    camera = Cameras([[110, 0, 83], [0, 100, 44], [0, 0, 1]], torch.eye(4), 90, 160)
    weights = torch.randn(1, 5, *camera.size, generator=generator)
    pictures, gradients = [], []
    for place in (torch.device("cpu"), device):
        leaves = gaussians.map(lambda tensor, place=place: tensor.to(place, copy=True).requires_grad_())
        view = render(leaves, camera)
        total = (torch.cat([view.rgb, view.depth[:, None], view.alpha[:, None]], dim=1) * weights.to(place)).sum()
        pictures.append(view.rgb.detach().cpu())
        gradients.append([gradient.cpu() for gradient in torch.autograd.grad(total, leaves.tensors)])
    decibels = metrics.psnr(pictures[0], pictures[1], torch.ones(1, *camera.size, dtype=torch.bool))
    return float(decibels), max(float((ours - theirs).norm() / ours.norm()) for ours, theirs in zip(*gradients))


@torch.no_grad()
def depth_correlation(network: Vggd, frames: Sequence[Views]) -> float | None:
    """The median, over views, of the correlation between the geometry path's log depth and the reference's."""
    from torchmetrics.functional import pearson_corrcoef  # It takes seconds to import.

    coefficients = []
    for views in (views.to(network.device) for views in frames):
        if views.depth is None:
            continue
        with network.autocast():
            tokens = network.backbone(views.images, network.config.backbone.zoom)
            depths, _ = network.neck(tokens, views.images, views.cameras)
        for depth, reference, valid in zip(depths, views.depth, views.valid()):
            known = valid & (reference > 0) & (reference < metrics.MAX_LIDAR_DEPTH)
            if known.sum() >= 20:
                logs = (values[known].double().log() for values in (depth, reference))
                coefficients.append(float(pearson_corrcoef(*logs).nan_to_num()))
    return statistics.median(coefficients) if coefficients else None


def peak_gigabytes(device: torch.device) -> float:
    """What torch has reserved on a GPU, or the process's resident memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
