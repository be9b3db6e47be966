"""Between rounds: faint and hidden Gaussians go, and those with the largest positional gradient split in two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.rotations import quaternion_to_matrix
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.stretch import Stretch

_SPLIT_OFFSET, _SPLIT_SCALE = 0.7, 0.7
"""In the longest scale. The two halves then have about their parent's variance."""


@dataclass(frozen=True)
class Densification:
    share: float = 0.8
    """The budget of Gaussians, as a share of the fused ones."""
    opacity_decay: tuple[float, float] = (0.1, 0.01)
    """What a visible Gaussian's opacity costs, in the photometric loss of one pixel, in the first round and after."""
    min_opacity: float = 0.1
    growth: float = 0.5
    """The greatest share of Gaussians that split after a round, to fill the budget."""
    until: float = 0.75
    """The share of the steps after which none splits."""
    min_pixels: float = 0.6
    """A Gaussian whose longest scale is smaller in its nearest view does not split."""

    def budget(self, stretch: Stretch, actors: Sequence[Actor]) -> int:
        return round(self.share * sum(len(node.gaussians) for node in (stretch.background, *actors)))

    def to_split(
        self, gradients: Float[Tensor, " gaussian"], pixels: Float[Tensor, " gaussian"], budget: int, progress: float
    ) -> Bool[Tensor, " gaussian"]:
        count = min(round(self.growth * len(pixels)), budget - len(pixels))
        chosen = torch.zeros_like(pixels, dtype=torch.bool)
        if progress <= self.until and count > 0:
            chosen[(gradients * (pixels > self.min_pixels)).topk(count).indices] = True
        return chosen & (pixels > self.min_pixels)


def split(gaussians: Gaussians, chosen: Bool[Tensor, " gaussian"]) -> Gaussians:
    """Along each chosen one's longest axis."""
    parents = gaussians[chosen]
    is_longest = F.one_hot(parents.scales.argmax(1), 3)
    offsets = _SPLIT_OFFSET * (quaternion_to_matrix(parents.quats) @ (parents.scales * is_longest)[..., None])[..., 0]
    halves = replace(parents, scales=parents.scales * _SPLIT_SCALE**is_longest)
    return Gaussians.cat(
        [gaussians[~chosen], *(replace(halves, means=halves.means + sign * offsets) for sign in (1, -1))]
    )
