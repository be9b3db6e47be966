"""Choosing among torch's attention kernels. They agree to rounding, and which is fastest depends on the GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
import torch.nn.functional as F

from vggd_ns.support.errors import VggdError

Attention = Literal["auto", "flash", "cudnn", "efficient"]

_SWITCHES = {"flash": "flash_sdp", "cudnn": "cudnn_sdp", "efficient": "mem_efficient_sdp", "math": "math_sdp"}


@contextmanager
def attention_kernel(kernel: Attention) -> Iterator[None]:
    """Within the block a GPU uses this kernel alone. `auto` leaves the choice to torch."""
    backend = torch.backends.cuda
    switches = [] if kernel == "auto" else [name for name in _SWITCHES.values() if hasattr(backend, f"enable_{name}")]
    earlier = {name: getattr(backend, f"{name}_enabled")() for name in switches}
    try:
        for name in switches:
            getattr(backend, f"enable_{name}")(name == _SWITCHES[kernel])
        yield
    finally:
        for name, enabled in earlier.items():
            getattr(backend, f"enable_{name}")(enabled)


def require_attention(kernel: Attention, device: torch.device, dtype: torch.dtype) -> None:
    if kernel == "auto":
        return
    if device.type != "cuda":
        raise VggdError(f"The attention kernel {kernel!r} needs a GPU. Use auto.")
    heads = torch.zeros(1, 2, 128, 16, device=device, dtype=dtype)
    try:
        with attention_kernel(kernel):
            F.scaled_dot_product_attention(heads, heads, heads)
    except RuntimeError:
        raise VggdError(
            f"torch {torch.__version__} has no {kernel} attention for {dtype} on this GPU. Use auto."
        ) from None
