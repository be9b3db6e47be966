"""CUDA graphs: a call that comes again at the same shapes is captured once, and then replayed in one launch.

All graphs of a GPU share one memory pool. That is safe because replays never overlap, and their outputs are copied out
at once. It also keeps cuBLAS's workspace in memory that outlives each graph: torch frees it when any one is deleted.
"""

import copy
import gc
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from vggd_ns.geometry import Cameras
from vggd_ns.support.console import say

T = TypeVar("T")

MAX_GRAPHS = 4
"""Of one cache. Each holds its own inputs and outputs."""
_lock = threading.RLock()


class _Shared:
    """What the graphs of one GPU share."""

    def __init__(self, device: torch.device) -> None:
        self.warm_up_stream: Any = torch.cuda.Stream(device)
        self.capture_stream: Any = torch.cuda.Stream(device)
        self.last_use: Any = torch.cuda.Event()
        self.graphs: weakref.WeakSet[_Graph] = weakref.WeakSet()


_shared = cache(_Shared)


@contextmanager
def exclusive(device: torch.device) -> Iterator[None]:
    """One thread at a time runs the block, and its kernels follow those of the last, whichever stream they are on."""
    with _lock, torch.cuda.device(device):
        last_use = _shared(device).last_use
        last_use.wait()
        try:
            yield
        finally:
            last_use.record()


class _Graph:
    def __init__(self, function: Callable[..., Any], inputs: tuple, module: nn.Module, device: torch.device) -> None:
        shared = _shared(device)
        self.state = _state_of(module)
        self._weights = [tensor.detach() for tensor in (*module.parameters(), *module.buffers())]  # Never freed early.
        self._inputs = _cloned(inputs)

        # Warm up in this thread, since cuBLAS's and cuDNN's handles and plans cannot be made during capture.
        current = torch.cuda.current_stream()
        shared.warm_up_stream.wait_stream(current)
        with torch.cuda.stream(shared.warm_up_stream):
            function(*self._inputs)
        current.wait_stream(shared.warm_up_stream)

        gc.collect()  # Deleting another graph during capture would invalidate it.
        other = next(iter(shared.graphs), None)
        pool = None if other is None else other._graph.pool()
        self._graph = torch.cuda.CUDAGraph()
        # In thread-local mode other threads may go on using the GPU. A failed capture would not restore the stream.
        capture = torch.cuda.graph(self._graph, pool, shared.capture_stream, capture_error_mode="thread_local")
        with torch.cuda.stream(current), capture:
            self._outputs = function(*self._inputs)
        shared.graphs.add(self)

    def replay(self, inputs: tuple) -> Any:
        for static, given in zip(_leaves(self._inputs), _leaves(inputs), strict=True):
            if isinstance(static, Tensor):
                static.copy_(given)
        self._graph.replay()
        return _cloned(self._outputs)


class GraphCache:
    """The graphs of one function, by the shapes of its inputs."""

    def __init__(self) -> None:
        self._graphs: OrderedDict[Hashable, _Graph | None] = OrderedDict()
        """None for shapes that have come once. The least recently used is first."""
        self._capture_failed = False

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy starts empty, since a graph reads the original's weights."""
        return GraphCache, ()

    def __len__(self) -> int:
        with _lock:
            return sum(graph is not None for graph in self._graphs.values())

    def clear(self) -> None:
        with _lock:
            self._graphs.clear()

    @torch.no_grad()
    def run(self, function: Callable[..., T], inputs: tuple, module: nn.Module, settings: Hashable) -> T:
        """`function(*inputs)` without gradients, in new tensors.

        It must depend only on the inputs, the module's weights and the `settings`, with no host sync or host copy.
        """
        leaves = list(_leaves(inputs))
        device = next(leaf.device for leaf in leaves if isinstance(leaf, Tensor))
        key = (settings, *((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves))
        with exclusive(device):
            if key in self._graphs and self._graphs[key] is None:
                self._graphs[key] = self._capture(function, inputs, module, device)
            graph = self._graphs.setdefault(key, None)
            self._graphs.move_to_end(key)
            if len(self._graphs) > MAX_GRAPHS:
                self._graphs.popitem(last=False)
            if graph is not None:
                outputs = graph.replay(inputs)
                if graph.state == _state_of(module):  # This takes milliseconds, so it is done while the GPU works.
                    return outputs
                self._graphs.clear()
            return function(*inputs)

    def _capture(
        self, function: Callable[..., Any], inputs: tuple, module: nn.Module, device: torch.device
    ) -> _Graph | None:
        if self._capture_failed or _has_hooks(module):
            return None
        try:
            with torch.inference_mode(False), torch.no_grad():  # Inference tensors could not be written to later.
                return _Graph(function, inputs, module, device)
        except RuntimeError as error:
            self._capture_failed = True
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
            say(f"No CUDA graph could be captured ({cause}). Going on without, for the same result more slowly.")
            return None


def _has_hooks(module: nn.Module) -> bool:
    """A replay runs no Python, so it would skip them."""
    return any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())


def _state_of(module: nn.Module) -> tuple[list[int], bool]:
    """A graph sees weights change in place, as by an optimiser or `load_state_dict`, but not when they are replaced."""
    return [tensor.data_ptr() for tensor in (*module.parameters(), *module.buffers())], _has_hooks(module)


def _is_record(value: Any) -> bool:
    return is_dataclass(value) or isinstance(value, Cameras)


def _leaves(tree: Any) -> Iterator[Any]:
    if _is_record(tree):
        tree = list(vars(tree).values())
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from _leaves(branch)
    else:
        yield tree


def _cloned(tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return type(tree)(map(_cloned, tree))
    if _is_record(tree):
        record = copy.copy(tree)
        vars(record).update({name: _cloned(value) for name, value in vars(tree).items()})
        return record
    return tree.clone() if isinstance(tree, Tensor) else tree
