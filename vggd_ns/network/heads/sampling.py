"""The weighted bilinear sampling at the heart of deformable attention."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.network.memory import MemoryConfig
from vggd_ns.support.console import say
from vggd_ns.support.transfers import constant, upload

Values = Float[Tensor, "row column head channel"]
Places = Float[Tensor, "query head point 2"]
Weights = Float[Tensor, "query head point"]
Mixed = Float[Tensor, "query head channel"]

_fused_on: dict[int, bool] = {}
"""For each GPU that was tried, whether the Triton kernel works there."""

# As operators, the kernel's two directions are opaque to torch.compile, which needs only their shapes.
_LIBRARY = torch.library.Library("vggd_ns", "DEF")
_LIBRARY.define("sample(Tensor values, Tensor places, Tensor weights) -> Tensor")
_LIBRARY.define("sample_backward(Tensor values, Tensor places, Tensor weights, Tensor d) -> (Tensor, Tensor, Tensor)")


def sample_and_mix(values: Values, places: Places, weights: Weights, memory: MemoryConfig) -> Mixed:
    """The weighted sum of each head's samples. A place is (row, column), with centres at +0.5 and zeros outside."""
    if values.is_cuda and _fused_on.get(values.device.index, False) and len(weights):
        return FusedSampling.apply(values, places.float(), weights.float())  # pyright: ignore[reportReturnType]
    return sample_plainly(values, places, weights, memory)


def sample_plainly(values: Values, places: Places, weights: Weights, memory: MemoryConfig) -> Mixed:
    maps = values.float().permute(2, 3, 0, 1).contiguous()
    scale = constant([2 / side for side in values.shape[:2]], maps)

    def mix(places: Tensor, weights: Tensor) -> Tensor:
        grid = (places * scale - 1).flip(-1).transpose(0, 1)
        samples = F.grid_sample(maps, grid, align_corners=False)
        return (samples * weights.transpose(0, 1)[:, None]).sum(-1).permute(2, 0, 1)

    with torch.autocast(values.device.type, enabled=False):
        size = memory.samples_at_once // (weights.shape[1] * weights.shape[2])
        return memory.in_pieces(mix, places.float(), weights.float(), size=size)


class FusedSampling(torch.autograd.Function):
    """One Triton kernel each way, so that the samples never reach memory. Places and weights are float32."""

    @staticmethod
    def forward(ctx: Any, values: Values, places: Places, weights: Weights) -> Mixed:
        values, places, weights = values.contiguous(), places.contiguous(), weights.contiguous()
        ctx.save_for_backward(values, places, weights)
        return torch.ops.vggd_ns.sample(values, places, weights)  # pyright: ignore

    @staticmethod
    def backward(ctx: Any, d_mixed: Mixed) -> tuple[Tensor, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return torch.ops.vggd_ns.sample_backward(*ctx.saved_tensors, d_mixed.contiguous())  # pyright: ignore


def _sample(values: Values, places: Places, weights: Weights) -> Mixed:
    mixed = weights.new_empty(weights.shape[0], *values.shape[2:])
    _launch(values, places, weights, mixed, None)
    return mixed


def _sample_backward(values: Values, places: Places, weights: Weights, d_mixed: Mixed) -> tuple[Tensor, ...]:
    gradients = (places.new_zeros(values.shape), places.new_empty(places.shape), weights.new_empty(weights.shape))
    _launch(values, places, weights, d_mixed.contiguous(), gradients)
    return gradients


def _launch(
    values: Values, places: Places, weights: Weights, mixed: Mixed, gradients: tuple[Tensor, ...] | None
) -> None:
    if not values.is_meta:
        from vggd_ns.network.heads.fused_sampling import launch  # Triton may be absent, and is slow to import.

        launch(values.contiguous(), places.contiguous(), weights.contiguous(), mixed, gradients)


for _key in ("CUDA", "Meta", "CPU"):  # A CPU can run it in Triton's interpreter.
    _LIBRARY.impl("sample", _sample, _key)
    _LIBRARY.impl("sample_backward", _sample_backward, _key)


def try_fused_sampling(device: torch.device) -> bool:
    """Use the Triton kernel on this GPU from now on if it compiles and agrees with `grid_sample`, or say why not."""
    index = torch.cuda.current_device() if device.index is None else device.index
    if index not in _fused_on:
        try:
            fault = None if fused_error(device) < 1e-3 else "it gives wrong values"
        except Exception as error:  # A missing compiler, header or Triton each fail in their own way.
            lines = str(error).strip().splitlines() or [""]
            fault = f"{type(error).__name__}: {lines[-1][:200]}"
        if fault is not None:
            say(
                f"The Triton kernel does not work here ({fault}). It needs Triton 3, a C compiler and Python.h. "
                "Using grid_sample, which gives the same result more slowly."
            )
        _fused_on[index] = fault is None
    return _fused_on[index]


@torch.inference_mode(False)
@torch.enable_grad()
def fused_error(device: torch.device, heads: int = 8, points: int = 32, channels: int = 16) -> float:
    """The kernel's worst relative error on seeded input, over its result and three gradients."""
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(9, 13, heads, channels, generator=generator)
    places = torch.rand(21, heads, points, 2, generator=generator) * 17 - 2
    weights = torch.rand(21, heads, points, generator=generator)
    d_mixed = torch.randn(21, heads, channels, generator=generator)
    leaves = [tensor.clone().requires_grad_() for tensor in (values, places, weights)]
    plain = sample_plainly(leaves[0], leaves[1], leaves[2], MemoryConfig(recompute=False))
    expected = (plain.detach(), *torch.autograd.grad(plain, leaves, d_mixed))

    inputs = [upload(tensor, device) for tensor in (values, places, weights, d_mixed)]
    operators: Any = torch.ops.vggd_ns
    fused = (operators.sample(*inputs[:3]), *operators.sample_backward(*inputs))
    errors = [(found.cpu() - right).norm() / right.norm() for found, right in zip(fused, expected)]
    return float(torch.stack(errors).max())
