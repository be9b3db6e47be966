"""Copies to a GPU that do not wait for it. A plain `.to("cuda")` waits until the GPU has finished all queued work."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

_INLINE_BYTES = 65_536
"""The driver queues a copy up to this size from any memory. A larger one needs pinned memory."""


def upload(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`tensor.to(device)`."""
    device = torch.device(device)
    if tensor.device.type != "cpu" or device.type != "cuda":
        return tensor.to(device)
    if tensor.numel() * tensor.element_size() > _INLINE_BYTES:
        with torch.cuda.device(device):
            tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=True)


def upload_like(tensor: Tensor, other: Tensor) -> Tensor:
    """`tensor.to(other)`."""
    return upload(tensor.to(other.dtype), other.device)


def constant(values: Any, like: Tensor) -> Tensor:
    """`like.new_tensor(values)`."""
    return upload(torch.tensor(values, dtype=like.dtype), like.device)


@cache
def _copy_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


@contextmanager
def beside_compute(device: torch.device) -> Iterator[list[Tensor]]:
    """For a loader's thread: the uploads inside run while the GPU computes, and are whole when the block ends.

    Add them to the yielded list, so that their memory is not reused while the computing stream still reads it.
    """
    stream = _copy_stream(device)
    uploaded: list[Tensor] = []
    with torch.cuda.stream(stream):
        yield uploaded
    stream.synchronize()
    for tensor in uploaded:
        tensor.record_stream(torch.cuda.default_stream(device))
