"""GroupNorm that suits a GPU.

torch's CUDA kernel gives one block of threads to each view and group, so six views of one group leave a GPU idle. It
also copies the maps to float32 and out of channels-last. Here the maps keep their precision and layout, each sum is
one ordinary reduction over the pixels, and everything else happens on one number for each view and channel.
"""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.layers import Maps

ByChannel = Float[Tensor, "view group channel"]


class GroupNorm(nn.GroupNorm):
    """Up to 32 groups, of at least four channels."""

    def __init__(self, width: int, single_group: bool = False) -> None:
        super().__init__(1 if single_group else math.gcd(32, width, max(width // 4, 1)), width, eps=1e-6)

    def forward(self, input: Maps) -> Maps:
        if input.device.type == "cpu":
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            return ByReductions.apply(input, self.weight, self.bias, self.num_groups, self.eps)  # pyright: ignore[reportReturnType]


class ByReductions(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Maps, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Maps:
        weight, bias = weight.view(groups, -1), bias.view(groups, -1)
        variances, means = (part.view(-1, *weight.shape) for part in torch.var_mean(maps, (2, 3), correction=0))
        # The law of total variance: within the channels, plus between them.
        between, mean = torch.var_mean(means.to(weight.dtype), -1, correction=0, keepdim=True)
        inverse_deviation = (variances.mean(-1, keepdim=True, dtype=weight.dtype) + between + eps).rsqrt()
        scale = weight * inverse_deviation
        ctx.save_for_backward(maps, scale, mean, inverse_deviation)
        return _affine(maps, scale, torch.addcmul(bias, mean, scale, value=-1))

    @staticmethod
    def backward(ctx: Any, d_output: Maps) -> tuple[Tensor | None, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        maps, scale, mean, inverse_deviation = ctx.saved_tensors
        pixels = maps.shape[2] * maps.shape[3]
        d_bias = d_output.sum((2, 3), dtype=scale.dtype).view(scale.shape)
        products = (d_output * maps).sum((2, 3), dtype=scale.dtype).view(scale.shape)
        d_weight = torch.addcmul(products, mean, d_bias, value=-1) * inverse_deviation
        # What flows back through the group's variance and mean is linear in the maps.
        slope = (scale * d_weight).mean(-1, keepdim=True) * inverse_deviation / -pixels
        offset = torch.addcmul((scale * d_bias).mean(-1, keepdim=True) / -pixels, slope, mean, value=-1)
        through_statistics = _affine(maps, slope.expand_as(scale), offset.expand_as(scale))
        d_maps = torch.addcmul(through_statistics, d_output, scale.to(maps.dtype).flatten(1)[..., None, None])
        return d_maps, d_weight.sum(0).flatten(), d_bias.sum(0).flatten(), None, None


def _affine(maps: Maps, scale: ByChannel, shift: ByChannel) -> Maps:
    """In one pass, and channels last."""
    pixels = maps.permute(0, 2, 3, 1)
    scale, shift = (part.to(maps.dtype).flatten(1)[:, None, None] for part in (scale, shift))
    return torch.addcmul(shift, pixels, scale).permute(0, 3, 1, 2)
