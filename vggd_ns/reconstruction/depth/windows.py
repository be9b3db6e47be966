"""LiDAR passes through glass, so depth completion leaves a hole for each window of a car. They are closed again."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.reconstruction.maps import dilate, resize

Maps = Float[Tensor, "view height width"]

_TIE_BREAK = 0.05
"""Of the network's relief, which stays. On an opening's plateaus, rounding would decide the Gaussians' order."""


@dataclass(frozen=True)
class WindowClosing:
    """A window is a hole in a near surface, where the network sees none."""

    angle: float = 0.12
    """Radians across the shorter side of the largest window."""
    steps: int = 4
    """Samples along half of that."""
    max_depth: float = 16.0
    """Metres. Further away, so large a hole is a gap between things."""
    least_step: float = 0.15
    """In log depth."""

    def __call__(self, completed: Maps, predicted: Maps, focal: float) -> Maps:
        """All three maps hold log depth."""
        size = completed.shape[1:]
        stride = max(self.angle * focal / 2 / self.steps, 1)
        coarse = tuple(max(round(side / stride), 1) for side in size)

        # A morphological opening cuts the peaks of the depth, and of its difference from the network's.
        maps = resize(torch.stack([completed, completed - predicted]), coarse, "nearest-exact")
        depth, difference = resize(dilate(-dilate(-maps, self.steps), self.steps), size)
        closed = torch.maximum(depth.lerp(predicted + difference, _TIE_BREAK), predicted + difference)
        is_window = (completed - closed > self.least_step) & (closed.exp() < self.max_depth)
        return torch.where(is_window, closed, completed)
