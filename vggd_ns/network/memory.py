"""Trading time for memory. Nothing here changes a result beyond rounding."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


@dataclass
class MemoryConfig:
    recompute: bool = True
    """Recompute large activations in the backward pass instead of keeping them."""
    samples_at_once: int = 4_000_000
    """Deformable attention samples taken at a time."""
    voxels_at_once: int = 150_000
    """Voxels decoded at a time."""

    def in_pieces(self, function: Callable[..., Tensor], *tensors: Tensor, size: int) -> Tensor:
        """Apply a function that treats rows independently, `size` rows at a time."""
        recompute = self.recompute and torch.is_grad_enabled()
        size = max(size, 1)
        pieces = [tensors] if size >= len(tensors[0]) else zip(*(tensor.split(size) for tensor in tensors))
        results: list = [
            checkpoint(function, *piece, use_reentrant=False, preserve_rng_state=False)
            if recompute
            else function(*piece)
            for piece in pieces
        ]
        return results[0] if len(results) == 1 else torch.cat(results)

    def by_view(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """A CPU holds float32 and gains nothing from a batch, so it takes one view at a time."""
        single = self.recompute and tensors[0].device.type == "cpu"
        return self.in_pieces(function, *tensors, size=1 if single else len(tensors[0]))
