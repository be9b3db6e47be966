"""A far sphere of Gaussians behind everything, so that what no camera saw is not black. Not in the paper."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Gaussians, Views
from vggd_ns.network.dpt import Maps
from vggd_ns.network.heads.lookup import CUES, look_up
from vggd_ns.network.layers import OutputLayer, tint

RADIUS = 400.0
"""Gaussians are sorted by camera z, so up to 50 degrees off a camera's axis this is behind the farthest pixel's."""
_WIDTH = 32


class Shell(nn.Module):
    """Fixed shapes, coloured by what the cameras saw nearest to each."""

    def __init__(self, count: int, channels: int) -> None:
        super().__init__()
        self.count = count
        self.color = nn.Sequential(nn.Linear(channels + CUES + 3, _WIDTH), nn.GELU(), OutputLayer(_WIDTH, 3))

    def forward(self, features: Maps, depth: Float[Tensor, "view height width"], views: Views) -> Gaussians:
        turns = torch.arange(self.count, device=depth.device)
        z, angle = 1 - (2 * turns + 1) / self.count, turns * math.pi * (3 - math.sqrt(5))
        ring = (1 - z**2).sqrt()
        directions = torch.stack([ring * angle.cos(), ring * angle.sin(), z], dim=-1)
        found = look_up(RADIUS * directions, views, depth, features, blur=8)
        spacing = RADIUS * math.sqrt(4 * math.pi / self.count)
        return Gaussians(
            means=RADIUS * directions,
            quats=z.new_tensor([1, 0, 0, 0]).expand(self.count, 4),
            scales=torch.full_like(directions, 0.7 * spacing),
            opacities=torch.full_like(z, 0.95),
            colors=tint(found.colors, self.color(torch.cat([found.features, directions], dim=-1))),
        )
