"""What a head takes from the neck, and gives."""

from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Gaussians, Views
from vggd_ns.network.heads.composer import Composer
from vggd_ns.network.layers import Maps
from vggd_ns.network.memory import MemoryConfig


class Head(nn.Module):
    """A subclass makes its layers for features of `channels`, and writes `forward`."""

    def __init__(self, config: Any, channels: int, memory: MemoryConfig, composer: Composer) -> None:
        """`config` is the network's `pixel` or `volume` settings."""
        super().__init__()
        self.config = config
        self.memory = memory
        self.composer = composer

    def forward(self, features: Maps, depth: Float[Tensor, "view height width"], views: Views) -> Gaussians:
        """Float32 Gaussians in the rig frame. A pixel head gives one for each pixel, by view, row and column."""
        raise NotImplementedError
