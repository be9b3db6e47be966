"""The simulated GPU's tensors, and the memory that they hold."""

import weakref
from typing import Any, ClassVar

import torch
from torch import Tensor

CUDA = torch.device("cuda:0")
MEMORY_BYTES = 80 * 2**30


class Allocation:
    """A tensor's memory, which its views share."""

    alive: ClassVar[weakref.WeakValueDictionary] = weakref.WeakValueDictionary()
    in_use = peak = 0
    limit = MEMORY_BYTES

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
