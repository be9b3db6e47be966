"""Commands that torchrun may start many times over."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from vggd_ns.support.devices import choose_device, default_device_type

_PATIENCE = timedelta(days=30)
"""A rank with shorter scenes may wait long for the others."""


def rank_and_count() -> tuple[int, int]:
    """This process's rank, and the number of ranks. It needs no process group."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def own_device(name: str | None) -> torch.device:
    """The named device, or by default this rank's own GPU."""
    if name is None and "LOCAL_RANK" in os.environ and default_device_type() == "cuda":
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % max(torch.cuda.device_count(), 1)}"
    return choose_device(name)


@contextmanager
def joined() -> Iterator[None]:
    """Under torchrun, make the functions of `ranks` reach the other processes. They exchange no tensors."""
    if rank_and_count()[1] == 1:
        yield
        return
    dist.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()
