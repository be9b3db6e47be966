"""What the cameras saw towards a point, or nearest to it: a first guess at what they did not see."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Views
from vggd_ns.geometry.projection import NEAR, Projection
from vggd_ns.network.layers import Maps

CUES = 5


@dataclass(frozen=True)
class Lookup:
    colors: Float[Tensor, "point 3"]
    features: Float[Tensor, "point channel_and_cues"]
    """The neck's features, then how the point lies to the surface seen there and to the image's edge."""


def look_up(
    points: Float[Tensor, "point 3"], views: Views, depth: Float[Tensor, "view height width"], features: Maps, blur: int
) -> Lookup:
    """Sample maps pooled over `blur` pixels. A point outside every image takes the nearest edge."""
    with torch.autocast(points.device.type, enabled=False):
        height, width = views.cameras.size
        projection = Projection.of(points[None], views.cameras)
        z = projection.depth
        outside = (projection.grid.abs().amax(-1) - 1).clamp(max=20) + (z < NEAR)
        shares = (-8 * outside).softmax(0)[..., None]

        def sample(maps: Maps) -> Float[Tensor, "view point channel"]:
            return projection.sample(F.adaptive_avg_pool2d(maps, (max(height // blur, 1), max(width // blur, 1)))).mT

        log_z = z.clamp(min=NEAR).log()
        behind = log_z - sample(depth.detach().log()[:, None])[..., 0]
        cues = [(3 * behind).tanh(), (-((5 * behind) ** 2)).exp(), (8 * outside).tanh(), outside.tanh(), log_z - 2]
        found = torch.cat([sample(features), torch.stack(cues, dim=-1)], dim=-1)
        return Lookup((shares * sample(views.images)).sum(0), (shares * found).sum(0))
