"""Copies to a GPU without a host sync. A plain `.to("cuda")` waits until the GPU has finished all queued work."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

_INLINE_BYTES = 65_536
"""The driver queues a copy up to this size. A larger one from pageable memory waits for its stream."""


def upload(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`tensor.to(device)`."""
    device = torch.device(device)
    if tensor.device.type != "cpu" or device.type != "cuda":
        return tensor.to(device)
    if tensor.numel() * tensor.element_size() <= _INLINE_BYTES:
        return tensor.to(device, non_blocking=True)
    # A stream of its own has no work to wait for, and pinning the memory first would be a second copy.
    computing = torch.cuda.current_stream(device)
    copying = _copy_stream(computing.device)
    with torch.cuda.stream(copying):
        uploaded = tensor.to(device, non_blocking=True)
    computing.wait_stream(copying)
    uploaded.record_stream(computing)
    return uploaded


def upload_like(tensor: Tensor, other: Tensor) -> Tensor:
    """`tensor.to(other)`."""
    return upload(tensor.to(other.dtype), other.device)


def constant(values: Sequence[Any], like: Tensor) -> Tensor:
    """`like.new_tensor(values)` for a few numbers, filled in on the device: a CUDA graph cannot copy from the host."""
    return torch.stack(
        [constant(value, like) if isinstance(value, (list, tuple)) else like.new_full((), value) for value in values]
    )


@cache
def _copy_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)
