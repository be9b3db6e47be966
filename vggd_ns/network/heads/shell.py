"""A far sphere of Gaussians behind everything, so that what no camera saw is not black. Not in the paper."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Gaussians, Views
from vggd_ns.network.heads.composer import Composer
from vggd_ns.network.heads.lookup import CUES, look_up
from vggd_ns.network.layers import Maps, OutputLayer

_WIDTH = 32


class Shell(nn.Module):
    """Fixed shapes, coloured by what the cameras saw nearest to each."""

    def __init__(self, count: int, channels: int, composer: Composer) -> None:
        super().__init__()
        self.count = count
        self.composer = composer
        self.color = nn.Sequential(nn.Linear(channels + CUES + 3, _WIDTH), nn.GELU(), OutputLayer(_WIDTH, 3))

    def forward(self, features: Maps, depth: Float[Tensor, "view height width"], views: Views) -> Gaussians:
        directions = _fibonacci_sphere(self.count, depth.device)
        means = self.composer.bounds.shell_distance * directions
        found = look_up(means, views, depth, features, blur=8)
        raw = self.color(torch.cat([found.features, directions], dim=-1))
        return self.composer.shell(raw, means, found.colors)


def _fibonacci_sphere(count: int, device: torch.device) -> Float[Tensor, "point 3"]:
    turns = torch.arange(count, device=device)
    z = 1 - (2 * turns + 1) / count
    angle = turns * math.pi * (3 - math.sqrt(5))
    ring = (1 - z**2).sqrt()
    return torch.stack([ring * angle.cos(), ring * angle.sin(), z], dim=-1)
