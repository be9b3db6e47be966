"""The road as a plane under the cameras, which gives depth its scale. Not in the paper.

A backbone that has learned no geometry knows neither the lens nor where the horizon is. Here its tokens are told, and
vote for the cameras' height and the road's tilt. Each pixel then chooses between that plane and a depth of its own.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Cameras
from vggd_ns.network.layers import OutputLayer

Level = Float[Tensor, "view row column channel"]
Pixels = Float[Tensor, "view height width"]

_CUES = 13
_HEADS = 4


@dataclass
class RoadConfig:
    width: int = 0
    """Channels of the layers that find the road, a multiple of 4. 0 leaves them out."""
    layers: int = 2
    """Each attends within a view."""
    usual_height: float = 1.7
    """Metres from the cameras down to the road, before anything is learned."""
    least_slope: float = 0.01
    """A ray that falls less than this meets the road as if it fell so much."""
    most_tilt: float = 0.3
    """The road's greatest slope in the rig frame."""
    rig_reach: float = 10.0
    """Cameras within about this many metres of each other agree on the road's level."""


@dataclass(frozen=True)
class Plane:
    log_height: Float[Tensor, "view 1 1"]
    """Of each camera above it, over the usual height."""
    log_depth: Pixels
    """Where each pixel's ray would meet it from the usual height."""

    def blend(self, log_depth: Pixels, choice: Pixels) -> Pixels:
        """Log depth in metres, from the pixels' own at the usual height and the logit of their being road."""
        return self.log_height + torch.lerp(log_depth, self.log_depth, choice.sigmoid())


def _bearings(cameras: Cameras) -> tuple[Pixels, Pixels]:
    """How far each pixel's ray rises in the rig frame, and goes right in its camera's, for each metre of depth."""
    columns = torch.arange(cameras.width, device=cameras.device) + 0.5
    right = ((columns - cameras.principal_point[:, :1]) / cameras.focal[:, :1]).float()
    rise = cameras.rays()[..., 2]
    return rise, right[:, None].expand_as(rise)


class Road(nn.Module):
    def __init__(self, config: RoadConfig, token_width: int, canonical_focal: float) -> None:
        super().__init__()
        self.config = config
        self.canonical_focal = canonical_focal
        width = config.width
        self.read = nn.Linear(4 * token_width, width)
        self.read_norm = nn.LayerNorm(width)
        self.place = nn.Sequential(nn.Linear(_CUES, width), nn.GELU(), nn.Linear(width, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, _HEADS, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(config.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.write = nn.Linear(width, token_width)
        self.vote = OutputLayer(width, 4)

    def forward(self, levels: list[Level], cameras: Cameras) -> tuple[list[Level], Plane]:
        """The four levels with what was found added to them, and the plane."""
        rows, columns = levels[0].shape[1:3]
        with torch.autocast(cameras.device.type, enabled=False):
            place = self.place(self._cues(cameras, rows, columns))
        tokens = (self.read_norm(self.read(torch.cat(levels, dim=-1))) + place).flatten(1, 2)
        for layer in self.layers:
            tokens = layer(tokens)
        tokens = self.norm(tokens)
        found = self.write(tokens).unflatten(1, (rows, columns))
        votes = self.vote(tokens)
        with torch.autocast(cameras.device.type, enabled=False):
            plane = self._plane((votes[..., :1].softmax(1) * votes[..., 1:]).sum(1), cameras)
        return [level + found for level in levels], plane

    def _log_fall(self, rise: Pixels) -> Pixels:
        return (F.relu(-rise) ** 2 + self.config.least_slope**2).log() / 2

    def _cues(self, cameras: Cameras, rows: int, columns: int) -> Float[Tensor, "view row column cue"]:
        rise, right = _bearings(cameras.resized(rows, columns))
        lens = (cameras.focal.float().mean(-1) / self.canonical_focal).log()[:, None, None].expand_as(rise)
        angles = torch.stack([5 * rise, 15 * rise, 2 * right, 6 * right], dim=-1)
        plain = torch.stack([3 * rise, (20 * rise).tanh(), self._log_fall(rise) + 3, right, 3 * lens], dim=-1)
        return torch.cat([plain, angles.sin(), angles.cos()], dim=-1)

    def _plane(self, raw: Float[Tensor, "view 3"], cameras: Cameras) -> Plane:
        config = self.config
        positions = cameras.positions.float()
        road_levels = positions[:, 2] - config.usual_height * (raw[:, 0] / 4).tanh().exp()
        apart = (positions[:, None] - positions).square().sum(-1) / config.rig_reach**2
        heights = positions[:, 2] - (-apart).softmax(1) @ road_levels
        log_height = (heights / config.usual_height).clamp(min=0.1).log()
        pitch, roll = (config.most_tilt * (raw[:, 1:, None, None] / 16).tanh()).unbind(1)
        rise, right = _bearings(cameras)
        log_depth = math.log(config.usual_height) - self._log_fall(rise + pitch + roll * right)
        return Plane(log_height[:, None, None], log_depth)
