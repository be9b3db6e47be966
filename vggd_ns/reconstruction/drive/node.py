"""A rigid part of a drive's scene: Gaussians, and what is known of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Gaussians

N = TypeVar("N", bound="Node")


@dataclass(frozen=True, eq=False)
class Node:
    gaussians: Gaussians
    guessed: Bool[Tensor, " gaussian"]
    """True for those that no frame saw."""
    intensity: Float[Tensor, " gaussian"]
    """Of the nearest LiDAR return, from 0 to 1. It is 0 where the recording had none."""

    @staticmethod
    def of(gaussians: Gaussians, guessed: bool = False) -> "Node":
        flags = torch.full_like(gaussians.opacities, guessed, dtype=torch.bool)
        return Node(gaussians, flags, torch.zeros_like(gaussians.opacities))

    @staticmethod
    def cat(nodes: Sequence["Node"]) -> "Node":
        guessed, intensity = torch.cat([node.guessed for node in nodes]), torch.cat([node.intensity for node in nodes])
        return Node(Gaussians.cat([node.gaussians for node in nodes]), guessed, intensity)

    def select(self: N, index: slice | Tensor) -> N:
        return replace(
            self, gaussians=self.gaussians[index], guessed=self.guessed[index], intensity=self.intensity[index]
        )

    def to(self: N, device: torch.device | str) -> N:
        guessed, intensity = self.guessed.to(device), self.intensity.to(device)
        return replace(self, gaussians=self.gaussians.to(device), guessed=guessed, intensity=intensity)

    def transformed(self, old_to_new: Float[Tensor, "4 4"]) -> "Node":
        return Node(self.gaussians.transformed(old_to_new), self.guessed, self.intensity)
