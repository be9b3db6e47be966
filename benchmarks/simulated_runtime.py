"""The simulated GPU's `torch.cuda`: its properties, streams and memory figures."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import simulated_graphs
import torch
import torch.nn.functional as F
from simulated_kernels import flash_attention, sample_without_triton
from simulated_tensors import CUDA, MEMORY_BYTES, Allocation, OnGpu
from torch import Tensor
from torch.utils.checkpoint import DefaultDeviceType

from vggd_ns.network.heads import sampling

if TYPE_CHECKING:
    from simulated import SimulatedGpu


def _pin(tensor: Tensor) -> Tensor:
    copy = tensor.clone()
    copy.pinned = True
    return copy


class _Stream:
    """Also an event. Everything runs at once here, so there is never anything to wait for."""

    device = CUDA

    def __init__(self, *_: Any, **__: Any) -> None: ...

    synchronize = wait_stream = wait = record = __init__


DEFAULT_STREAM = _Stream()


class _Streams(threading.local):
    current = DEFAULT_STREAM

    @contextmanager
    def using(self, stream: _Stream) -> Iterator[None]:
        earlier, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = earlier


streams = _Streams()


def pretend_cuda(gpu: "SimulatedGpu") -> None:
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_name": "a simulated GPU",
        "get_arch_list": ["sm_90"],
        "get_device_properties": SimpleNamespace(total_memory=MEMORY_BYTES, major=9, minor=0),
        "default_stream": DEFAULT_STREAM,
        "_exchange_device": 0,
        "_maybe_exchange_device": 0,
    }
    silent = dict.fromkeys(["init", "_lazy_init", "set_device", "synchronize", "empty_cache"])
    simulated = {
        "Stream": _Stream,
        "Event": _Stream,
        "stream": streams.using,
        "current_stream": lambda *_: streams.current,
        "CUDAGraph": type("CUDAGraph", (simulated_graphs.Graph,), {"gpu": gpu}),
        "graph": simulated_graphs.capture,
        "is_current_stream_capturing": lambda: simulated_graphs.capturing() is not None,
        "set_sync_debug_mode": partial(setattr, gpu, "sync_debug_mode"),
        "mem_get_info": lambda *_: (MEMORY_BYTES - Allocation.in_use, MEMORY_BYTES),
        "memory_allocated": lambda *_: Allocation.in_use,
        "max_memory_allocated": lambda *_: Allocation.peak,
        "max_memory_reserved": lambda *_: Allocation.peak,
        "reset_peak_memory_stats": lambda *_: setattr(Allocation, "peak", Allocation.in_use),
        "set_per_process_memory_fraction": lambda share, *_: setattr(Allocation, "limit", share * MEMORY_BYTES),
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
    sampling._launch = sample_without_triton
    F.scaled_dot_product_attention = flash_attention
