"""A CUDA card for machines that have none. It keeps account of what a real one would be asked to do.

Its tensors say that they are on cuda:0, so our code, autocast and autograd take their GPU paths. The arithmetic runs
on the CPU or, with `shapes_only`, not at all for large tensors. Mixing devices is an error, as on a real card.
It changes torch for the rest of the process, and needs a recent one. To run a module or script on it:

python benchmarks/simulated.py pytest tests/test_gpu.py
"""

import runpy
import sys
import threading
import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gsplat
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.checkpoint import DefaultDeviceType
from torch.utils.flop_counter import flop_registry

from vggd_ns import Cameras, Gaussians
from vggd_ns.rendering.cpu.rasterise import rasterise_cpu

CUDA = torch.device("cuda:0")
_FOR_AUTOGRAD = torch.device("meta", 0)
"""What autograd's engine is told, since it would ask a real driver for the streams of a CUDA device."""
aten = torch.ops.aten

_SMALL_BYTES = 65_536
"""The driver queues a copy up to this size from any memory. Such tensors also keep their values with `shapes_only`."""
_WAITING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave", "nanmedian"),
    *("_unique2", "unique_dim", "unique_consecutive", "_linalg_check_errors", "_linalg_svd", "_linalg_eigh"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FREE = {"_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FLOPS_OF_A_PAIR = {
    "_scaled_dot_product_flash_attention_for_cpu": 4,
    "_scaled_dot_product_flash_attention_for_cpu_backward": 10,
}
"""Of a query and a key, for each channel."""


class OnCard(Tensor):
    held: Tensor
    """On the CPU, or only a shape."""
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held: Tensor) -> "OnCard":
        tensor = Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=CUDA, dispatch_device=True
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return CUDA
        raise RuntimeError("The simulated card is not in use on this thread.")

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.held.detach().__reduce_ex__(protocol)

    def record_stream(self, stream: Any) -> None:
        """There is one queue."""

    def __repr__(self) -> str:
        return f"OnCard({self.held!r})"


@dataclass
class Account:
    flops: int = 0
    moved: Counter[str] = field(default_factory=Counter)
    """The bytes of each kind of operation's inputs and outputs, views aside."""
    operations: int = 0
    waits: Counter[str] = field(default_factory=Counter)
    """By the line that caused them."""


class SimulatedCard(TorchDispatchMode):
    def __init__(self, shapes_only: bool) -> None:
        super().__init__()
        self.shapes_only = shapes_only
        self.account = Account()
        _pretend_cuda()
        gsplat.csrc = sys.modules["gsplat.csrc"] = _ShapesOfGsplat(self)
        if not shapes_only:
            gsplat.rasterization = self._rasterise_on_cpu

    def take_account(self) -> Account:
        """What was done since the last call."""
        account, self.account = self.account, Account()
        return account

    def wait(self) -> None:
        frames = [own for own in traceback.extract_stack() if "vggd_ns" in Path(own.filename).parts[-4:-1]]
        self.account.waits[f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else "caller"] += 1

    def record(self, name: str, *tensors: Any) -> None:
        self.account.operations += 1
        self.account.moved[name] += sum(_bytes(own) for own in tree_leaves(tensors) if isinstance(own, Tensor))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return _FOR_AUTOGRAD if _autograd_asks() else CUDA
        kwargs = dict(kwargs or {})
        name = func.overloadpacket.__name__
        inputs = [own for own in tree_leaves((args, kwargs)) if isinstance(own, Tensor)]
        on_card = [own for own in inputs if isinstance(own, OnCard)]
        target = kwargs.get("device") or (CUDA if on_card else None)
        to_card = target is not None and (target.type == "cuda" or target == _FOR_AUTOGRAD)
        if not on_card and not to_card:
            return func(*args, **kwargs)
        if name == "_to_copy" and to_card != bool(on_card):
            return self._transfer(args[0], to_card, kwargs)
        if self._waits(name, args, inputs):
            self.wait()

        result = self._compute(func, args, kwargs, inputs)
        wrappers = {id(own.held): own for own in on_card} if func._schema.is_mutable else {}
        if to_card and not (name == "copy_" and not isinstance(args[0], OnCard)):
            result = tree_map_only(
                Tensor, lambda own: wrappers[id(own)] if id(own) in wrappers else OnCard(own), result
            )
        if not func.is_view and name not in _FREE:
            shape_alone = name.endswith("_like") or name.startswith("new_")
            self.record(name, () if shape_alone else inputs, result)
            self.account.flops += _flops(func, args, kwargs, result)
        return result

    def _waits(self, name: str, args: Any, inputs: list[Tensor]) -> bool:
        on_host = [own for own in inputs if not isinstance(own, OnCard)]
        if name == "copy_":
            return bool(on_host) and not (len(args) > 2 and args[2])
        if name in _INDEXING and isinstance(args[0], OnCard):
            return any(own is not None and (own.dtype == torch.bool or own.is_cpu) for own in args[1]) or bool(on_host)
        if any(own.ndim for own in on_host):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        return name in _WAITING

    def _transfer(self, tensor: Tensor, to_card: bool, kwargs: dict[str, Any]) -> Tensor:
        queued = kwargs.get("non_blocking") and (_bytes(tensor) <= _SMALL_BYTES or hasattr(tensor, "pinned"))
        if not (queued and to_card):
            self.wait()
        self.record("transfer", tensor, tensor)
        source = tensor if to_card else tensor.held
        if not to_card and source.is_meta:
            source = torch.ones(source.shape, dtype=source.dtype)
        forget = source.is_meta or (to_card and self.shapes_only and _bytes(source) > _SMALL_BYTES)
        copy = aten._to_copy(source, **kwargs | {"device": torch.device("meta" if forget else "cpu")})
        return OnCard(copy) if to_card else copy

    def _compute(self, func: Any, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
        unknown = any(isinstance(own, OnCard) and own.held.is_meta for own in inputs)
        if self.shapes_only and "device" in kwargs:
            shape = next((own for own in args if isinstance(own, list)), [])
            unknown = unknown or torch.Size(shape).numel() > _SMALL_BYTES
        if "device" in kwargs:
            kwargs = kwargs | {"device": torch.device("meta" if unknown else "cpu")}
        if unknown and func is aten._local_scalar_dense.default:
            return torch.ones((), dtype=args[0].dtype).item()
        if unknown and func is aten.nonzero.default:
            return torch.empty(args[0].numel(), args[0].ndim, dtype=torch.long, device="meta")
        if unknown and func._schema.is_mutable and isinstance(args[0], OnCard):
            args[0].held = _shape_of(args[0].held)

        def unwrap(value: Any) -> Any:
            if not isinstance(value, OnCard):
                return value
            return _shape_of(value.held) if unknown else value.held

        result = func(*tree_map(unwrap, args), **tree_map(unwrap, kwargs))
        if func.overloadpacket in (aten.convolution, aten.convolution_backward):
            # cuDNN answers weights that are channels last in kind, as all of ours are.
            return tree_map_only(Tensor, _channels_last, result)
        return result

    def _rasterise_on_cpu(self, *args: Any, near_plane: float, packed: bool, render_mode: str) -> tuple[Any, ...]:
        *tensors, width, height = args
        assert all(own.is_cuda and own.dtype == torch.float32 for own in tensors) and render_mode == "RGB+D"
        self.wait()
        return *_OnHost.apply(self, width, height, near_plane, *tensors), {}


class _OnHost(torch.autograd.Function):
    """The CPU's rasteriser in gsplat's place. It reaches the values directly, so no copy is counted."""

    @staticmethod
    def forward(ctx: Any, card: SimulatedCard, width: int, height: int, near: float, *tensors: OnCard) -> Any:
        *values, poses, intrinsics = (own.held.detach() for own in tensors)
        with torch.enable_grad():
            ctx.leaves = [own.requires_grad_() for own in values]
            cameras = Cameras(intrinsics, poses.inverse(), height, width)
            rgb, depth, alpha = rasterise_cpu(Gaussians(*ctx.leaves), cameras, near)
            ctx.outputs = (torch.cat([rgb.permute(0, 2, 3, 1), depth[..., None]], dim=-1), alpha[..., None])
        return tuple(OnCard(own.detach()) for own in ctx.outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: OnCard) -> tuple[Tensor | None, ...]:
        gradients = torch.autograd.grad(ctx.outputs, ctx.leaves, [own.held for own in d_outputs])
        return None, None, None, None, *map(OnCard, gradients), None, None


class _ShapesOfGsplat:
    """In place of gsplat 1.4's compiled module. Each pair of a camera and a Gaussian is taken to touch one tile."""

    __file__ = "simulated"
    __spec__ = None
    CameraModelType = PINHOLE = 0

    def __init__(self, card: SimulatedCard) -> None:
        self.card = card

    def _give(self, args: Any, *shapes: Any, dtype: torch.dtype = torch.float32) -> list[Tensor | None]:
        assert all(own.is_cuda and own.is_contiguous() for own in args if isinstance(own, Tensor))
        outputs = [own and OnCard(torch.empty(own, dtype=dtype, device="meta")) for own in shapes]
        self.card.record("gsplat", args, outputs)
        return outputs

    def fully_fused_projection_fwd(self, *args: Any) -> Any:
        pairs = (len(args[4]), len(args[0]))
        return *self._give((), pairs, dtype=torch.int32), *self._give(args, (*pairs, 2), pairs, (*pairs, 3), None)

    def fully_fused_projection_bwd(self, *args: Any) -> Any:
        return self._give(args, args[0].shape, None, args[2].shape, args[3].shape, None)

    def isect_tiles(self, *args: Any) -> Any:
        self.card.wait()
        radii = args[1]
        return self._give(args, radii.shape, (radii.numel(),), (radii.numel(),), dtype=torch.int32)

    def isect_offset_encode(self, ids: Tensor, cameras: int, across: int, down: int) -> Any:
        return self._give([ids], (cameras, down, across), dtype=torch.int32)[0]

    def rasterize_to_pixels_fwd(self, *args: Any) -> Any:
        colors, width, height = args[2], args[6], args[7]
        pixels = (len(colors), height, width)
        return self._give(args, (*pixels, colors.shape[-1]), (*pixels, 1), pixels)

    def rasterize_to_pixels_bwd(self, *args: Any) -> Any:
        return self._give(args, None, *(own.shape for own in args[:4]))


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


def _flash_attention(queries: Tensor, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Tensor:
    """torch would ask the card which kernel to use."""
    if queries.is_cuda and torch.is_autocast_enabled("cuda"):
        queries, keys, values = (own.to(torch.get_autocast_dtype("cuda")) for own in (queries, keys, values))
    return aten._scaled_dot_product_flash_attention_for_cpu(queries, keys, values)[0]


def _pin(tensor: Tensor) -> Tensor:
    copy = tensor.clone()
    copy.pinned = True
    return copy


def _pretend_cuda() -> None:
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_name": "a simulated card",
        "get_arch_list": ["sm_90"],
        "max_memory_allocated": 0,
        "max_memory_reserved": 0,
        "Stream": SimpleNamespace(synchronize=lambda: None),
        "stream": nullcontext(),
        "default_stream": None,
        "_exchange_device": 0,
        "_maybe_exchange_device": 0,
    }
    silent = dict.fromkeys(
        ["init", "_lazy_init", "set_device", "synchronize", "empty_cache", "reset_peak_memory_stats"]
    )
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # So that `torch.tensor(..., device=...)` shows as a copy.
    vars(torch.cuda).update({name: lambda *_, own=own, **__: own for name, own in (answers | silent).items()})
    # With this, CUDA is not the accelerator whose streams autograd keeps.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("simulated")
    DefaultDeviceType.set_device_type("cuda")
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False
    torch.utils._foreach_utils._foreach_supported_types.append(OnCard)
    Tensor.pin_memory = _pin
    F.scaled_dot_product_attention = _flash_attention


def main() -> None:
    del sys.argv[0]
    card = SimulatedCard(shapes_only=False)
    start_thread = threading.Thread._bootstrap_inner

    def with_card(thread: threading.Thread) -> None:
        torch._C._push_on_torch_dispatch_stack(card)
        start_thread(thread)

    threading.Thread._bootstrap_inner = with_card
    with card:
        run = runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module
        run(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
