"""Trading time for memory. Nothing here changes a result beyond rounding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


@dataclass
class MemoryConfig:
    recompute: bool = True
    """Recompute large activations in the backward pass, except on a GPU that has room for them."""
    samples_at_once: int = 1_000_000
    """Deformable attention samples taken at a time."""
    voxels_at_once: int = 150_000
    """Voxels decoded at a time."""
    roomy_gigabytes: float = 30.0
    """A GPU with this much free memory does not recompute, unless it runs out. Any other does from the first step."""
    cuda_graphs: bool = True
    """On a GPU, replay inference and training's backbone as CUDA graphs, which hold on to their memory."""

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.recompute and torch.is_grad_enabled():
            return checkpoint(function, *arguments, use_reentrant=False)
        return function(*arguments)

    def in_pieces(self, function: Callable[..., Tensor], *tensors: Tensor, size: int) -> Tensor:
        """Apply a function that treats rows independently, `size` rows at a time."""
        if size >= len(tensors[0]):
            return self.run(function, *tensors)
        pieces = zip(*(tensor.split(max(size, 1)) for tensor in tensors))
        return torch.cat([self.run(function, *piece) for piece in pieces])

    def by_view(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        return self.in_pieces(function, *tensors, size=1 if self.splits_views(tensors[0]) else len(tensors[0]))

    def splits_views(self, maps: Tensor) -> bool:
        """A CPU gains nothing from a batch. One view at a time needs less memory, and stays in its cache."""
        return maps.device.type == "cpu" and (self.recompute or not torch.is_grad_enabled())
