"""GroupNorm that suits a GPU.

torch's CUDA kernel gives one block of threads to each view and group, so six views of one group leave a card idle. It
also copies the maps to float32 and out of channels-last. Here the maps keep their precision and layout, each sum is
one ordinary reduction over the pixels, and everything else happens on one number for each view and channel.
"""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.layers import Maps

ByChannel = Float[Tensor, "view channel"]


class GroupNorm(nn.GroupNorm):
    """Up to 32 groups, of at least four channels."""

    def __init__(self, width: int, single_group: bool = False) -> None:
        super().__init__(1 if single_group else math.gcd(32, width, max(width // 4, 1)), width, eps=1e-6)

    def forward(self, input: Maps) -> Maps:
        if input.device.type == "cpu" and input.dtype == torch.float32:
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            return ByReductions.apply(input, self.weight, self.bias, self.num_groups, self.eps)  # pyright: ignore[reportReturnType]


def _group_mean(values: ByChannel, groups: int) -> ByChannel:
    grouped = values.unflatten(1, (groups, -1))
    return grouped.mean(-1, keepdim=True).expand_as(grouped).flatten(1)


def _spread(values: ByChannel, maps: Maps) -> Float[Tensor, "view channel 1 1"]:
    return values.to(maps.dtype)[..., None, None]


class ByReductions(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Maps, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Maps:
        own_variance, own_mean = (part.to(weight.dtype) for part in torch.var_mean(maps, (2, 3), correction=0))
        mean = _group_mean(own_mean, groups)
        inverse_deviation = (_group_mean(own_variance + (own_mean - mean).square(), groups) + eps).rsqrt()
        ctx.save_for_backward(maps, weight, mean, inverse_deviation)
        ctx.groups = groups
        scale = weight * inverse_deviation
        return _affine(maps, scale, bias - mean * scale)

    @staticmethod
    def backward(ctx: Any, d_output: Maps) -> tuple[Tensor | None, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        maps, weight, mean, inverse_deviation = ctx.saved_tensors
        pixels = maps.shape[2] * maps.shape[3]
        d_bias = d_output.sum((2, 3), dtype=weight.dtype)
        d_weight = ((d_output * maps).sum((2, 3), dtype=weight.dtype) - mean * d_bias) * inverse_deviation
        # What flows back through the group's variance and mean is linear in the maps.
        slope = -_group_mean(weight * d_weight, ctx.groups) * inverse_deviation.square() / pixels
        offset = -_group_mean(weight * d_bias, ctx.groups) * inverse_deviation / pixels - slope * mean
        d_maps = torch.addcmul(_affine(maps, slope, offset), d_output, _spread(weight * inverse_deviation, maps))
        return d_maps, d_weight.sum(0), d_bias.sum(0), None, None


def _affine(maps: Maps, scale: ByChannel, shift: ByChannel) -> Maps:
    """In one pass, and channels last."""
    pixels = maps.permute(0, 2, 3, 1)
    scale, shift = (part.to(maps.dtype)[:, None, None] for part in (scale, shift))
    return torch.addcmul(shift, pixels, scale).permute(0, 3, 1, 2)
