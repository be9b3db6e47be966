"""Small layers that several parts share."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Cameras

Maps = Float[Tensor, "view channel height width"]


class OutputLayer(nn.Linear):
    """A last layer in float32, since bfloat16 would round depth to half a percent. It starts near zero."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02 / self.in_features**0.5)
        nn.init.zeros_(self.bias)

    def forward(self, input: Float[Tensor, "*batch channel"]) -> Float[Tensor, "*batch output"]:
        with torch.autocast(input.device.type, enabled=False):
            return F.linear(input.float(), self.weight, self.bias)


class Softplus(nn.Module):
    """It keeps its input's precision, which autocast would raise."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return F.softplus(input)


def resize(maps: Maps, size: tuple[int, ...], mode: str = "bilinear") -> Maps:
    """With corners aligned, as VGGT's head was trained. It keeps the maps' precision, which autocast would raise."""
    with torch.autocast(maps.device.type, enabled=False):
        return F.interpolate(maps, size, mode=mode, align_corners=True if mode == "bilinear" else None)


def pluecker_rays(cameras: Cameras) -> Float[Tensor, "view height width 6"]:
    """What tells cameras apart, in place of a learned vector for each."""
    directions = cameras.rays()
    return torch.cat([torch.linalg.cross(cameras.positions.float()[:, None, None], directions), directions], dim=-1)
