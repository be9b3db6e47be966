"""CUDA graphs on the simulated GPU.

As on a real one, a graph repeats the recorded operations on the recorded memory and runs no Python. Its outputs hold
no result until it is replayed, and each replay overwrites them. Reading memory that has been freed is an error here.
"""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

_local = threading.local()


class Graph:
    """In place of `torch.cuda.CUDAGraph`. Of a simulated tensor it reads `held` and `allocation`."""

    gpu: Any

    def __init__(self) -> None:
        self.steps: list[tuple[Any, Any, Any, list[Tensor]]] = []
        self.account = type(self.gpu.account)()
        self.made: dict[int, Any] = {}
        """The storages that were allocated during capture, by address."""
        self.read: list[weakref.ref] = []
        """The allocations from before it."""

    def pool(self) -> int:
        return id(self)

    def add(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        for tensor in tree_leaves((args, kwargs)):
            if hasattr(tensor, "held") and tensor.held.untyped_storage()._cdata not in self.made:
                self.read.append(weakref.ref(tensor.allocation))
        if func.is_view or func is torch.ops.aten._unsafe_view.default:
            return
        outputs = [] if func._schema.is_mutable else [tensor.held for tensor in _tensors(result)]
        self.made |= {tensor.untyped_storage()._cdata: tensor.untyped_storage() for tensor in outputs}
        args, kwargs = tree_map_only(
            Tensor, lambda tensor: tensor.held if hasattr(tensor, "held") else tensor.clone(), (args, kwargs)
        )
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        self.steps.append((func, args, kwargs, outputs))

    def replay(self) -> None:
        if any(allocation() is None for allocation in self.read):
            raise RuntimeError("CUDA error: the graph reads memory that was freed after its capture")
        self.gpu.account.add_replay(self.account)
        if self.gpu.shapes_only:
            return
        with _disable_current_modes(), torch.no_grad():
            for func, args, kwargs, outputs in self.steps:
                for output, value in zip(outputs, _tensors(func(*args, **kwargs))):
                    output.copy_(value)


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def capturing() -> Graph | None:
    """The graph that this thread is capturing."""
    return getattr(_local, "graph", None)


@contextmanager
def capture(graph: Graph, pool: Any = None, stream: Any = None, capture_error_mode: str = "global") -> Iterator[None]:
    """In place of `torch.cuda.graph`."""
    if capture_error_mode == "global" and threading.active_count() > 1:
        raise RuntimeError("CUDA error: another thread's allocation would invalidate a capture in global mode")
    _local.graph = graph
    try:
        yield
    finally:
        _local.graph = None
    with _disable_current_modes():
        for storage in graph.made.values():
            torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).fill_(255)  # NaN, as floats
