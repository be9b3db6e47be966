"""Small layers that several parts share."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Cameras


class OutputLayer(nn.Linear):
    """A last layer in float32, since bfloat16 would round depth to half a percent. It starts near zero."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02 / self.in_features**0.5)
        nn.init.zeros_(self.bias)

    def forward(self, input: Float[Tensor, "*batch channel"]) -> Float[Tensor, "*batch output"]:
        with torch.autocast(input.device.type, enabled=False):
            return F.linear(input.float(), self.weight, self.bias)


def resize(
    maps: Float[Tensor, "view channel height width"], size: tuple[int, ...], mode: str = "bilinear"
) -> Float[Tensor, "view channel new_height new_width"]:
    """With corners aligned, as VGGT's head was trained. It keeps the maps' precision, which autocast would raise."""
    with torch.autocast(maps.device.type, enabled=False):
        return F.interpolate(maps, size, mode=mode, align_corners=True if mode == "bilinear" else None)


def pluecker_rays(cameras: Cameras) -> Float[Tensor, "view height width 6"]:
    """What tells cameras apart, in place of a learned vector for each."""
    directions = cameras.rays()
    return torch.cat([torch.linalg.cross(cameras.positions.float()[:, None, None], directions), directions], dim=-1)


def bounded(raw: Tensor, low: float, start: float, high: float) -> Tensor:
    """A positive value between two bounds that is `start` where `raw` is 0, and grows about like exp(raw) there."""
    span = math.log(high / low)
    share = math.log(start / low) / span
    bias = math.log(share / (1 - share))
    return low * (span * torch.sigmoid(raw / (span * share * (1 - share)) + bias)).exp()


def tint(colors: Float[Tensor, "*batch 3"], raw: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
    """A colour in 0..1 that is nearly `colors` where `raw` is 0."""
    return torch.sigmoid(colors.clamp(0.01, 0.99).logit() + raw)


def unit_quaternions(raw: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch 4"]:
    """No rotation where `raw` is 0."""
    return F.normalize(raw + (torch.arange(4, device=raw.device) == 0), dim=-1)
