"""The Triton kernel of `sampling.FusedSampling`."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _kernel(
    values: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    mixed: tl.tensor,
    d_values: tl.tensor,
    d_places: tl.tensor,
    d_weights: tl.tensor,
    count: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    heads: tl.constexpr,
    points: tl.constexpr,
    channels: tl.constexpr,
    block: tl.constexpr,
    block_points: tl.constexpr,
    block_channels: tl.constexpr,
    backward: tl.constexpr,
) -> None:
    """A program takes `block` pairs of query and head. Going backward, `mixed` holds the output's gradient."""
    pair = tl.program_id(0) * block + tl.arange(0, block)[:, None, None]
    point = tl.arange(0, block_points)[None, :, None]
    channel = tl.arange(0, block_channels)[None, None, :]
    sample = pair * points + point
    real = (pair < count) & (point < points)
    output = pair * channels + channel
    stored = (pair < count) & (channel < channels)
    y, x = tl.load(places + 2 * sample, real, 0.0) - 0.5, tl.load(places + 2 * sample + 1, real, 0.0) - 0.5
    weight = tl.load(weights + sample, real, 0.0)
    top, left = tl.floor(y), tl.floor(x)
    total = tl.zeros((block, block_points, block_channels), tl.float32)
    d_y, d_x, d_weight = tl.zeros_like(y), tl.zeros_like(y), tl.zeros_like(y)
    d_mixed = tl.load(mixed + output, stored, 0.0) if backward else total
    for corner in tl.static_range(4):  # pyright: ignore[reportGeneralTypeIssues]
        row, column = top + corner // 2, left + corner % 2
        share_y, share_x = 1 - tl.abs(y - row), 1 - tl.abs(x - column)
        inside = real & (row >= 0) & (row < rows) & (column >= 0) & (column < columns) & (channel < channels)
        at = ((row.to(tl.int32) * columns + column.to(tl.int32)) * heads + pair % heads) * channels + channel
        value = tl.load(values + at, inside, 0.0).to(tl.float32)
        if backward:
            tl.atomic_add(d_values + at, d_mixed * (weight * share_y * share_x), inside, sem="relaxed")
            worth = tl.sum(value * d_mixed, 2, keep_dims=True)
            d_weight += worth * share_y * share_x
            d_y += worth * weight * share_x * (corner // 2 * 2 - 1)
            d_x += worth * weight * share_y * (corner % 2 * 2 - 1)
        else:
            total += value * (weight * share_y * share_x)
    if backward:
        tl.store(d_weights + sample, d_weight, real)
        tl.store(d_places + 2 * sample, d_y, real)
        tl.store(d_places + 2 * sample + 1, d_x, real)
    else:
        tl.store(mixed + output, tl.sum(total, 1, keep_dims=True), stored)


def launch(
    values: Tensor, places: Tensor, weights: Tensor, mixed: Tensor, gradients: tuple[Tensor, ...] | None
) -> None:
    """Fill `mixed`, or with `gradients` fill those. All are contiguous."""
    rows, columns, heads, channels = values.shape
    points = weights.shape[2]
    padded = (triton.next_power_of_2(points), triton.next_power_of_2(channels))
    count = len(weights) * heads
    block = max(2048 // (padded[0] * padded[1]), 1)
    tensors = (values, places, weights, mixed, *(gradients or [mixed] * 3))
    kernel: Any = _kernel[(triton.cdiv(count, block),)]
    with torch.cuda.device_of(values):
        kernel(*tensors, count, rows, columns, heads, points, channels, block, *padded, gradients is not None)
