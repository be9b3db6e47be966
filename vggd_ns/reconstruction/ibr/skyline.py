"""Inpainting a wide-angle view, whose upper part no recorded camera saw."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.reconstruction.ibr.blending import Image
from vggd_ns.reconstruction.inpainting import ALONG_ROWS, push_pull
from vggd_ns.reconstruction.maps import erode
from vggd_ns.reconstruction.rgbd import SKY_DEPTH

_ALONG_COLUMNS = (8, 1)


@dataclass(frozen=True)
class SkylineInpainting:
    """Surfaces and sky are inpainted apart. A surface carries on straight upwards, to about the height of a roof.

    The numbers were chosen on generated streets 30 to 32.
    """

    roof: float = 12.0
    """Metres above the camera, at which sky and surface are equally likely."""
    spread: float = 0.2
    """Of the logarithm of that height."""

    def __call__(
        self,
        rgb: Image,
        seen: Bool[Tensor, "height width"],
        depth: Float[Tensor, "height width"],
        rays: Float[Tensor, "3 height width"],
    ) -> Image:
        """A pixel's point lies `depth` times its ray from the camera, with z up."""
        horizontal = torch.hypot(rays[0], rays[1]).clamp(min=1e-6)
        slope = rays[2] / horizontal
        above_horizon = seen & (slope > 0)
        is_sky = above_horizon & (depth > SKY_DEPTH)
        open_sky, solid = erode(is_sky, 1), seen & ~is_sky
        if not (open_sky.any() and solid.any()):
            return push_pull(rgb, seen, ALONG_ROWS)

        log_distance = push_pull((depth * horizontal).clamp(0.1, SKY_DEPTH).log(), above_horizon, _ALONG_COLUMNS)
        log_height = log_distance + slope.clamp(min=1e-6).log()
        below_roof = ((math.log(self.roof) - log_height) / self.spread).sigmoid()
        filled = torch.lerp(push_pull(rgb, open_sky), push_pull(rgb, solid, ALONG_ROWS), below_roof)
        return torch.where(seen, rgb, filled)
