"""Stand-ins on the simulated GPU for compiled kernels: gsplat's, Triton's and attention."""

from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from simulated_tensors import OnGpu
from torch import Tensor

from vggd_ns import Cameras, Gaussians
from vggd_ns.network.heads import sampling
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.rendering.cpu.rasterise import rasterise_cpu

if TYPE_CHECKING:
    from simulated import SimulatedGpu


aten = torch.ops.aten


class OnHost(torch.autograd.Function):
    """The CPU's rasteriser in gsplat's place. It reaches the values directly, so no copy is counted."""

    @staticmethod
    def forward(ctx: Any, gpu: "SimulatedGpu", width: int, height: int, near: float, *tensors: OnGpu) -> Any:
        *values, poses, intrinsics = (item.held.detach() for item in tensors)
        with torch.enable_grad():
            ctx.leaves = [item.requires_grad_() for item in values]
            cameras = Cameras(intrinsics, poses.inverse(), height, width)
            rgb, depth, alpha = rasterise_cpu(Gaussians(*ctx.leaves), cameras, near)
            ctx.outputs = (torch.cat([rgb.permute(0, 2, 3, 1), depth[..., None]], dim=-1), alpha[..., None])
        return tuple(OnGpu(item.detach()) for item in ctx.outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: OnGpu) -> tuple[Tensor | None, ...]:
        gradients = torch.autograd.grad(ctx.outputs, ctx.leaves, [item.held for item in d_outputs])
        return None, None, None, None, *map(OnGpu, gradients), None, None


class ShapesOfGsplat:
    """In place of gsplat 1.4's compiled module. Each pair of a camera and a Gaussian is taken to touch one tile."""

    __file__ = "simulated"
    __spec__ = None
    CameraModelType = PINHOLE = 0

    def __init__(self, gpu: "SimulatedGpu") -> None:
        self.gpu = gpu

    def _give(self, args: Any, *shapes: Any, dtype: torch.dtype = torch.float32) -> list[Tensor | None]:
        assert all(item.is_cuda and item.is_contiguous() for item in args if isinstance(item, Tensor))
        outputs = [item and OnGpu(torch.empty(item, dtype=dtype, device="meta")) for item in shapes]
        self.gpu.record("gsplat", args, outputs)
        return outputs

    def fully_fused_projection_fwd(self, *args: Any) -> Any:
        pairs = (len(args[4]), len(args[0]))
        return *self._give((), pairs, dtype=torch.int32), *self._give(args, (*pairs, 2), pairs, (*pairs, 3), None)

    def fully_fused_projection_bwd(self, *args: Any) -> Any:
        return self._give(args, args[0].shape, None, args[2].shape, args[3].shape, None)

    def isect_tiles(self, *args: Any) -> Any:
        self.gpu.sync()
        radii = args[1]
        return self._give(args, radii.shape, (radii.numel(),), (radii.numel(),), dtype=torch.int32)

    def isect_offset_encode(self, ids: Tensor, cameras: int, across: int, down: int) -> Any:
        return self._give([ids], (cameras, down, across), dtype=torch.int32)[0]

    def rasterize_to_pixels_fwd(self, *args: Any) -> Any:
        colors, width, height = args[2], args[6], args[7]
        pixels = (len(colors), height, width)
        return self._give(args, (*pixels, colors.shape[-1]), (*pixels, 1), pixels)

    def rasterize_to_pixels_bwd(self, *args: Any) -> Any:
        return self._give(args, None, *(item.shape for item in args[:4]))


def sample_without_triton(values: Tensor, places: Tensor, weights: Tensor, mixed: Tensor, gradients: Any) -> None:
    """In place of the Triton kernel, which tests/test_gpu_paths.py runs in Triton's interpreter."""
    if values.is_meta:
        return
    if gradients is None:
        mixed.copy_(sampling.sample_plainly(values, places, weights, MemoryConfig(recompute=False)))
        return
    # Autograd is off below the dispatcher.
    maps, scale = values.float().permute(2, 3, 0, 1), 2 / torch.tensor(values.shape[:2])
    grid = (places * scale - 1).flip(-1).transpose(0, 1)
    d_mixed = mixed.permute(1, 2, 0)[..., None]
    d_samples = d_mixed * weights.transpose(0, 1)[:, None]
    d_maps, d_grid = aten.grid_sampler_2d_backward(d_samples, maps, grid, 0, 0, False, [True, True])
    gradients[0].copy_(d_maps.permute(2, 3, 0, 1))
    gradients[1].copy_(d_grid.transpose(0, 1).flip(-1) * scale)
    gradients[2].copy_((F.grid_sample(maps, grid, align_corners=False) * d_mixed).sum(1).transpose(0, 1))


def flash_attention(queries: Tensor, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Tensor:
    """torch would ask the GPU which kernel to use."""
    if queries.is_cuda and torch.is_autocast_enabled("cuda"):
        queries, keys, values = (item.to(torch.get_autocast_dtype("cuda")) for item in (queries, keys, values))
    return aten._scaled_dot_product_flash_attention_for_cpu(queries, keys, values)[0]
