"""What the simulated GPU counts: operations, bytes, FLOPs and host syncs."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import flop_registry

from vggd_ns.network.heads import sampling

_PACKAGE = str(Path(sampling.__file__).parents[2]) + "/"
_FLOPS_OF_A_PAIR = {
    "_scaled_dot_product_flash_attention_for_cpu": 4,
    "_scaled_dot_product_flash_attention_for_cpu_backward": 10,
}
"""Of a query and a key, for each channel."""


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


def caller() -> tuple[str, int]:
    """The innermost file of the package on the stack, helpers for transfers aside, and its line."""
    frame = sys._getframe(1)
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith(_PACKAGE) and not path.endswith("transfers.py"):
            return path.removeprefix(_PACKAGE), frame.f_lineno
        frame = frame.f_back
    return "caller", 0


def bytes_of(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def flops_of(func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int:
    name = func.overloadpacket.__name__
    if name in _FLOPS_OF_A_PAIR:
        queries, keys = args[1:3] if name.endswith("backward") else args[:2]
        return _FLOPS_OF_A_PAIR[name] * queries.numel() * keys.shape[2]
    formula = flop_registry.get(func.overloadpacket)
    return 0 if formula is None else formula(*args, **kwargs, out_val=result)


def exponentials_of(name: str, args: Any) -> int:
    """One for each pair of a query and a key in each head. The backward pass works them out again."""
    if name not in _FLOPS_OF_A_PAIR:
        return 0
    queries, keys = args[1:3] if name.endswith("backward") else args[:2]
    return queries.shape[:3].numel() * keys.shape[2]
