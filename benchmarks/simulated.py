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
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import gsplat
import simulated_graphs
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.checkpoint import DefaultDeviceType
from torch.utils.flop_counter import flop_registry

from vggd_ns import Cameras, Gaussians
from vggd_ns.network.heads import sampling
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.rendering.cpu.rasterise import rasterise_cpu

CUDA = torch.device("cuda:0")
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
_MEMORY_BYTES = 80 * 2**30
_PACKAGE = str(Path(sampling.__file__).parents[2]) + "/"
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FREE = {"_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FLOPS_OF_A_PAIR = {
    "_scaled_dot_product_flash_attention_for_cpu": 4,
    "_scaled_dot_product_flash_attention_for_cpu_backward": 10,
}
"""Of a query and a key, for each channel."""


class Allocation:
    """A tensor's memory, which its views share."""

    alive: ClassVar[weakref.WeakValueDictionary] = weakref.WeakValueDictionary()
    in_use = peak = 0
    limit = _MEMORY_BYTES

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage
        self.size = storage.nbytes()
        Allocation.in_use += self.size
        if Allocation.in_use > Allocation.limit:
            raise torch.cuda.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {self.size} bytes.")
        Allocation.peak = max(Allocation.peak, Allocation.in_use)
        Allocation.alive[storage._cdata] = self

    def __del__(self) -> None:
        type(self).in_use -= self.size


class OnGpu(Tensor):
    allocation: Allocation
    held: Tensor
    """On the CPU, or only a shape."""
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held: Tensor) -> "OnGpu":
        tensor = Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=CUDA, dispatch_device=True
        )
        tensor.held = held
        storage = held.untyped_storage()
        tensor.allocation = Allocation.alive.get(storage._cdata) or Allocation(storage)
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return CUDA
        raise RuntimeError("The simulated GPU is not in use on this thread.")

    def data_ptr(self) -> int:
        return id(self.allocation) + self.storage_offset()

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.held.detach().__reduce_ex__(protocol)

    def record_stream(self, stream: Any) -> None:
        """There is one queue."""

    def __repr__(self) -> str:
        return f"OnGpu({self.held!r})"


@dataclass
class Account:
    flops: int = 0
    moved: Counter[str] = field(default_factory=Counter)
    """The bytes of each kind of operation's inputs and outputs, views aside."""
    exponentials: int = 0
    """In attention."""
    operations: Counter[str] = field(default_factory=Counter)
    """By the file that asked for them."""
    launches: int = 0
    """The operations that the host starts one by one. A CUDA graph counts as one."""
    syncs: Counter[str] = field(default_factory=Counter)
    """By the line that caused them."""
    host_copies: int = 0

    def add_replay(self, graph: "Account") -> None:
        self.flops += graph.flops
        self.moved += graph.moved
        self.exponentials += graph.exponentials
        self.operations += graph.operations
        self.launches += 1


def _caller() -> tuple[str, int]:
    """The innermost file of the package on the stack, helpers for transfers aside, and its line."""
    frame = sys._getframe(1)
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith(_PACKAGE) and not path.endswith("transfers.py"):
            return path.removeprefix(_PACKAGE), frame.f_lineno
        frame = frame.f_back
    return "caller", 0


class SimulatedGpu(TorchDispatchMode):
    def __init__(self, shapes_only: bool) -> None:
        """`shapes_only` may be changed later."""
        super().__init__()
        self.shapes_only = shapes_only
        self.account = Account()
        self.sync_debug_mode = "default"
        self._has_linalg = False
        _pretend_cuda(self)
        gsplat.csrc = sys.modules["gsplat.csrc"] = _ShapesOfGsplat(self)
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
        self.account.syncs["{}:{}".format(*_caller())] += 1

    def _note_host_copy(self) -> None:
        if simulated_graphs.capturing():
            raise RuntimeError("Cannot copy between CPU and CUDA tensors during CUDA graph capture")
        self.account.host_copies += 1

    def record(self, name: str, *tensors: Any) -> None:
        account = self._open_account()
        account.operations[_caller()[0]] += 1
        account.launches += 1
        account.moved[name] += sum(_bytes(leaf) for leaf in tree_leaves(tensors) if isinstance(leaf, Tensor))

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
            self._open_account().flops += _flops(func, args, kwargs, result)
            self._open_account().exponentials += _exponentials(name, args)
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
        staged = _bytes(tensor) > _SMALL_BYTES and not hasattr(tensor, "pinned")  # It waits for its stream.
        if not (to_gpu and kwargs.get("non_blocking")) or (staged and _streams.current is _DEFAULT_STREAM):
            self.sync()
        self.record("transfer", tensor, tensor)
        source = tensor if to_gpu else tensor.held
        if not to_gpu and source.is_meta:
            source = torch.ones(source.shape, dtype=source.dtype)
        forget = source.is_meta or (to_gpu and self.shapes_only and _bytes(source) > _SMALL_BYTES)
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
        return *_OnHost.apply(self, width, height, near_plane, *tensors), {}


class _OnHost(torch.autograd.Function):
    """The CPU's rasteriser in gsplat's place. It reaches the values directly, so no copy is counted."""

    @staticmethod
    def forward(ctx: Any, gpu: SimulatedGpu, width: int, height: int, near: float, *tensors: OnGpu) -> Any:
        *values, poses, intrinsics = (item.held.detach() for item in tensors)
        with torch.enable_grad():
            ctx.leaves = [item.requires_grad_() for item in values]
            cameras = Cameras(intrinsics, poses.inverse(), height, width)
            rgb, depth, alpha = rasterise_cpu(Gaussians(*ctx.leaves), cameras, near)
            ctx.outputs = (torch.cat([rgb.permute(0, 2, 3, 1), depth[..., None]], dim=-1), alpha[..., None])
        return tuple(OnGpu(item.detach()) for item in ctx.outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: OnGpu) -> tuple[Tensor | None, ...]:
        gradients = torch.autograd.grad(ctx.outputs, ctx.leaves, [item.held for item in d_outputs])
        return None, None, None, None, *map(OnGpu, gradients), None, None


class _ShapesOfGsplat:
    """In place of gsplat 1.4's compiled module. Each pair of a camera and a Gaussian is taken to touch one tile."""

    __file__ = "simulated"
    __spec__ = None
    CameraModelType = PINHOLE = 0

    def __init__(self, gpu: SimulatedGpu) -> None:
        self.gpu = gpu

    def _give(self, args: Any, *shapes: Any, dtype: torch.dtype = torch.float32) -> list[Tensor | None]:
        assert all(item.is_cuda and item.is_contiguous() for item in args if isinstance(item, Tensor))
        outputs = [item and OnGpu(torch.empty(item, dtype=dtype, device="meta")) for item in shapes]
        self.gpu.record("gsplat", args, outputs)
        return outputs

    def fully_fused_projection_fwd(self, *args: Any) -> Any:
        pairs = (len(args[4]), len(args[0]))
        return *self._give((), pairs, dtype=torch.int32), *self._give(args, (*pairs, 2), pairs, (*pairs, 3), None)

    def fully_fused_projection_bwd(self, *args: Any) -> Any:
        return self._give(args, args[0].shape, None, args[2].shape, args[3].shape, None)

    def isect_tiles(self, *args: Any) -> Any:
        self.gpu.sync()
        radii = args[1]
        return self._give(args, radii.shape, (radii.numel(),), (radii.numel(),), dtype=torch.int32)

    def isect_offset_encode(self, ids: Tensor, cameras: int, across: int, down: int) -> Any:
        return self._give([ids], (cameras, down, across), dtype=torch.int32)[0]

    def rasterize_to_pixels_fwd(self, *args: Any) -> Any:
        colors, width, height = args[2], args[6], args[7]
        pixels = (len(colors), height, width)
        return self._give(args, (*pixels, colors.shape[-1]), (*pixels, 1), pixels)

    def rasterize_to_pixels_bwd(self, *args: Any) -> Any:
        return self._give(args, None, *(item.shape for item in args[:4]))


def _skips_autograd(inputs: list[Tensor]) -> bool:
    """Then composite operations arrive whole."""
    return torch.is_inference_mode_enabled() or any(tensor.is_inference() for tensor in inputs)


def _autograd_asks() -> bool:
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename.endswith(("_compile.py", "eval_frame.py")):
        frame = frame.f_back
    return frame.f_code.co_name == "_engine_run_backward"


def _bytes(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _shape_of(tensor: Tensor) -> Tensor:
    return (
        tensor
        if tensor.is_meta
        else torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
    )


def _flops(func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int:
    name = func.overloadpacket.__name__
    if name in _FLOPS_OF_A_PAIR:
        queries, keys = args[1:3] if name.endswith("backward") else args[:2]
        return _FLOPS_OF_A_PAIR[name] * queries.numel() * keys.shape[2]
    formula = flop_registry.get(func.overloadpacket)
    return 0 if formula is None else formula(*args, **kwargs, out_val=result)


def _exponentials(name: str, args: Any) -> int:
    """One for each pair of a query and a key in each head. The backward pass works them out again."""
    if name not in _FLOPS_OF_A_PAIR:
        return 0
    queries, keys = args[1:3] if name.endswith("backward") else args[:2]
    return queries.shape[:3].numel() * keys.shape[2]


def _sample_without_triton(values: Tensor, places: Tensor, weights: Tensor, mixed: Tensor, gradients: Any) -> None:
    """In place of the Triton kernel, which tests/test_gpu_paths.py runs in Triton's interpreter."""
    if values.is_meta:
        return
    if gradients is None:
        mixed.copy_(sampling.sample_plainly(values, places, weights, MemoryConfig(recompute=False)))
        return
    # Autograd is off below the dispatcher.
    maps, scale = values.float().permute(2, 3, 0, 1), 2 / torch.tensor(values.shape[:2])
    grid = (places * scale - 1).flip(-1).transpose(0, 1)
    d_mixed = mixed.permute(1, 2, 0)[..., None]
    d_samples = d_mixed * weights.transpose(0, 1)[:, None]
    d_maps, d_grid = aten.grid_sampler_2d_backward(d_samples, maps, grid, 0, 0, False, [True, True])
    gradients[0].copy_(d_maps.permute(2, 3, 0, 1))
    gradients[1].copy_(d_grid.transpose(0, 1).flip(-1) * scale)
    gradients[2].copy_((F.grid_sample(maps, grid, align_corners=False) * d_mixed).sum(1).transpose(0, 1))


def _flash_attention(queries: Tensor, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Tensor:
    """torch would ask the GPU which kernel to use."""
    if queries.is_cuda and torch.is_autocast_enabled("cuda"):
        queries, keys, values = (item.to(torch.get_autocast_dtype("cuda")) for item in (queries, keys, values))
    return aten._scaled_dot_product_flash_attention_for_cpu(queries, keys, values)[0]


def _pin(tensor: Tensor) -> Tensor:
    copy = tensor.clone()
    copy.pinned = True
    return copy


class _Stream:
    """Also an event. Everything runs at once here, so there is never anything to wait for."""

    device = CUDA

    def __init__(self, *_: Any, **__: Any) -> None: ...

    synchronize = wait_stream = wait = record = __init__


_DEFAULT_STREAM = _Stream()


class _Streams(threading.local):
    current = _DEFAULT_STREAM

    @contextmanager
    def using(self, stream: _Stream) -> Iterator[None]:
        earlier, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = earlier


_streams = _Streams()


def _pretend_cuda(gpu: SimulatedGpu) -> None:
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_name": "a simulated GPU",
        "get_arch_list": ["sm_90"],
        "get_device_properties": SimpleNamespace(total_memory=_MEMORY_BYTES, major=9, minor=0),
        "default_stream": _DEFAULT_STREAM,
        "_exchange_device": 0,
        "_maybe_exchange_device": 0,
    }
    silent = dict.fromkeys(["init", "_lazy_init", "set_device", "synchronize", "empty_cache"])
    simulated = {
        "Stream": _Stream,
        "Event": _Stream,
        "stream": _streams.using,
        "current_stream": lambda *_: _streams.current,
        "CUDAGraph": type("CUDAGraph", (simulated_graphs.Graph,), {"gpu": gpu}),
        "graph": simulated_graphs.capture,
        "is_current_stream_capturing": lambda: simulated_graphs.capturing() is not None,
        "set_sync_debug_mode": partial(setattr, gpu, "sync_debug_mode"),
        "mem_get_info": lambda *_: (_MEMORY_BYTES - Allocation.in_use, _MEMORY_BYTES),
        "memory_allocated": lambda *_: Allocation.in_use,
        "max_memory_allocated": lambda *_: Allocation.peak,
        "max_memory_reserved": lambda *_: Allocation.peak,
        "reset_peak_memory_stats": lambda *_: setattr(Allocation, "peak", Allocation.in_use),
        "set_per_process_memory_fraction": lambda share, *_: setattr(Allocation, "limit", share * _MEMORY_BYTES),
    }
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # So that `torch.tensor(..., device=...)` shows as a copy.
    vars(torch.cuda).update({name: lambda *_, item=item, **__: item for name, item in (answers | silent).items()})
    vars(torch.cuda).update(simulated)
    # With this, CUDA is not the accelerator whose streams autograd keeps.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("simulated")
    DefaultDeviceType.set_device_type("cuda")
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False
    torch.utils._foreach_utils._foreach_supported_types.append(OnGpu)
    Tensor.pin_memory = _pin
    sampling._launch = _sample_without_triton
    F.scaled_dot_product_attention = _flash_attention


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
