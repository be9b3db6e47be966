"""A CUDA GPU for machines that have none. It keeps account of what a real one would be asked to do.

Its tensors say that they are on cuda:0, so our code, autocast and autograd take their GPU paths. The arithmetic runs
on the CPU or, with `shapes_only`, not at all for large tensors. As on a real GPU, these are errors: mixing
devices, running out of memory, a host sync or host copy in a CUDA graph, and threads that race to load CUDA's linalg.
It changes torch for the rest of the process, and needs a recent one. To run a module or script on it:

python benchmarks/simulated.py pytest tests/test_gpu.py
"""

import runpy
import sys
import threading
import warnings
from contextlib import nullcontext
from typing import Any

import gsplat
import simulated_graphs
import torch
from simulated_account import Account, bytes_of, caller, exponentials_of, flops_of
from simulated_kernels import OnHost, ShapesOfGsplat
from simulated_runtime import DEFAULT_STREAM, pretend_cuda, streams
from simulated_tensors import CUDA, OnGpu
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_FOR_AUTOGRAD = torch.device("meta", 0)
"""What autograd's engine is told, since it would ask a real driver for the streams of a CUDA device."""
aten = torch.ops.aten

_SMALL_BYTES = 65_536
"""The driver queues a copy up to this size from any memory. Such tensors also keep their values with `shapes_only`."""
_SYNCING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave", "nanmedian"),
    *("_unique2", "unique_dim", "unique_consecutive", "_linalg_check_errors", "_linalg_svd", "_linalg_eigh"),
}
_LAZY_LINALG = (
    "linalg_inv",
    "linalg_lu",
    "linalg_cholesky",
    "linalg_qr",
    "linalg_lstsq",
    "linalg_eig",
    "_linalg_solve",
)
_LAZY_LINALG += ("_linalg_det", "_linalg_svd", "_linalg_eigh", "linalg_solve", "linalg_pinv", "cholesky")
"""The first of these loads a library, and torch fails if two threads do so."""
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FREE = {"_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class SimulatedGpu(TorchDispatchMode):
    def __init__(self, shapes_only: bool) -> None:
        """`shapes_only` may be changed later."""
        super().__init__()
        self.shapes_only = shapes_only
        self.account = Account()
        self.sync_debug_mode = "default"
        self._has_linalg = False
        pretend_cuda(self)
        gsplat.csrc = sys.modules["gsplat.csrc"] = ShapesOfGsplat(self)
        self._gsplats_rasterization = gsplat.rasterization
        gsplat.rasterization = self._rasterise

    def take_account(self) -> Account:
        """What was done since the last call."""
        account, self.account = self.account, Account()
        return account

    def _open_account(self) -> Account:
        return (simulated_graphs.capturing() or self).account

    def sync(self) -> None:
        if simulated_graphs.capturing() or self.sync_debug_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation where none is permitted")
        if self.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
        self.account.syncs["{}:{}".format(*caller())] += 1

    def _note_host_copy(self) -> None:
        if simulated_graphs.capturing():
            raise RuntimeError("Cannot copy between CPU and CUDA tensors during CUDA graph capture")
        self.account.host_copies += 1

    def record(self, name: str, *tensors: Any) -> None:
        account = self._open_account()
        account.operations[caller()[0]] += 1
        account.launches += 1
        account.moved[name] += sum(bytes_of(leaf) for leaf in tree_leaves(tensors) if isinstance(leaf, Tensor))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return _FOR_AUTOGRAD if _autograd_asks() else CUDA
        kwargs = dict(kwargs or {})
        name = func.overloadpacket.__name__
        inputs = [item for item in tree_leaves((args, kwargs)) if isinstance(item, Tensor)]
        on_gpu = [item for item in inputs if isinstance(item, OnGpu)]
        target = kwargs.get("device") or (CUDA if on_gpu else None)
        to_gpu = target is not None and (target.type == "cuda" or target == _FOR_AUTOGRAD)
        if not on_gpu and not to_gpu:
            return func(*args, **kwargs)
        if _skips_autograd(inputs) and func._can_decompose():
            with self:
                return func.decompose(*args, **kwargs)
        if name.startswith(_LAZY_LINALG):
            self._load_linalg()
        if name == "_to_copy" and to_gpu != bool(on_gpu):
            return self._transfer(args[0], to_gpu, kwargs)
        if self._syncs(name, args, inputs):
            self.sync()

        result = self._compute(func, args, kwargs, inputs)
        wrappers = {id(item.held): item for item in on_gpu} if func._schema.is_mutable else {}
        if to_gpu and not (name == "copy_" and not isinstance(args[0], OnGpu)):
            # A view of a normal tensor is a normal tensor, in inference mode too.
            is_normal_view = func.is_view and torch.is_inference_mode_enabled() and not args[0].is_inference()
            with torch.inference_mode(False) if is_normal_view else nullcontext():
                result = tree_map_only(
                    Tensor, lambda held: wrappers[id(held)] if id(held) in wrappers else OnGpu(held), result
                )
        if (graph := simulated_graphs.capturing()) is not None:
            graph.add(func, args, kwargs, result)
        if not func.is_view and name not in _FREE:
            shape_alone = name.endswith("_like") or name.startswith("new_")
            self.record(name, () if shape_alone else inputs, result)
            self._open_account().flops += flops_of(func, args, kwargs, result)
            self._open_account().exponentials += exponentials_of(name, args)
        return result

    def _load_linalg(self) -> None:
        """A real GPU fails only if two threads race. Here any worker thread does, so that no test passes by luck."""
        if not self._has_linalg and threading.current_thread() is not threading.main_thread():
            raise RuntimeError("lazy wrapper should be called at most once")
        self._has_linalg = True

    def _syncs(self, name: str, args: Any, inputs: list[Tensor]) -> bool:
        on_host = [item for item in inputs if not isinstance(item, OnGpu)]
        if name == "copy_":
            if on_host:
                self._note_host_copy()
            return bool(on_host) and not (len(args) > 2 and args[2])
        if name in _INDEXING and isinstance(args[0], OnGpu):
            return any(item is not None and (item.dtype == torch.bool or item.is_cpu) for item in args[1]) or bool(
                on_host
            )
        if any(item.ndim for item in on_host):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        return name in _SYNCING

    def _transfer(self, tensor: Tensor, to_gpu: bool, kwargs: dict[str, Any]) -> Tensor:
        self._note_host_copy()
        staged = bytes_of(tensor) > _SMALL_BYTES and not hasattr(tensor, "pinned")  # It waits for its stream.
        if not (to_gpu and kwargs.get("non_blocking")) or (staged and streams.current is DEFAULT_STREAM):
            self.sync()
        self.record("transfer", tensor, tensor)
        source = tensor if to_gpu else tensor.held
        if not to_gpu and source.is_meta:
            source = torch.ones(source.shape, dtype=source.dtype)
        forget = source.is_meta or (to_gpu and self.shapes_only and bytes_of(source) > _SMALL_BYTES)
        copy = aten._to_copy(source, **kwargs | {"device": torch.device("meta" if forget else "cpu")})
        return OnGpu(copy) if to_gpu else copy

    def _compute(self, func: Any, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
        unknown = any(isinstance(item, OnGpu) and item.held.is_meta for item in inputs)
        if self.shapes_only and "device" in kwargs:
            shape = next((item for item in args if isinstance(item, list)), [])
            unknown = unknown or torch.Size(shape).numel() > _SMALL_BYTES
        if "device" in kwargs:
            kwargs = kwargs | {"device": torch.device("meta" if unknown else "cpu")}
        if unknown and func is aten._local_scalar_dense.default:
            return torch.ones((), dtype=args[0].dtype).item()
        if unknown and func is aten.nonzero.default:
            return torch.empty(args[0].numel(), args[0].ndim, dtype=torch.long, device="meta")
        if unknown and func._schema.is_mutable and isinstance(args[0], OnGpu):
            args[0].held = _shape_of(args[0].held)

        def unwrap(value: Any) -> Any:
            if not isinstance(value, OnGpu):
                return value
            return _shape_of(value.held) if unknown else value.held

        result = func(*tree_map(unwrap, args), **tree_map(unwrap, kwargs))
        if func.overloadpacket in (aten.convolution, aten.convolution_backward):
            # cuDNN answers weights that are channels last in kind, as all of ours are.
            return tree_map_only(Tensor, _channels_last, result)
        return result

    def _rasterise(self, *args: Any, **options: Any) -> tuple[Any, ...]:
        return (self._gsplats_rasterization if self.shapes_only else self._rasterise_on_cpu)(*args, **options)

    def _rasterise_on_cpu(self, *args: Any, near_plane: float, packed: bool, render_mode: str) -> tuple[Any, ...]:
        *tensors, width, height = args
        assert all(item.is_cuda and item.dtype == torch.float32 for item in tensors) and render_mode == "RGB+D"
        self.sync()
        return *OnHost.apply(self, width, height, near_plane, *tensors), {}


def _skips_autograd(inputs: list[Tensor]) -> bool:
    """Then composite operations arrive whole."""
    return torch.is_inference_mode_enabled() or any(tensor.is_inference() for tensor in inputs)


def _autograd_asks() -> bool:
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename.endswith(("_compile.py", "eval_frame.py")):
        frame = frame.f_back
    return frame.f_code.co_name == "_engine_run_backward"


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _shape_of(tensor: Tensor) -> Tensor:
    return (
        tensor
        if tensor.is_meta
        else torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
    )


def main() -> None:
    del sys.argv[0]
    gpu = SimulatedGpu(shapes_only=False)
    start_thread = threading.Thread._bootstrap_inner

    def with_gpu(thread: threading.Thread) -> None:
        torch._C._set_only_lift_cpu_tensors(True)
        torch._C._push_on_torch_dispatch_stack(gpu)
        start_thread(thread)

    threading.Thread._bootstrap_inner = with_gpu
    with gpu:
        if sys.argv[0].endswith(".py"):
            runpy.run_path(sys.argv[0], run_name="__main__")
        else:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
