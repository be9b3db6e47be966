"""Outpainting: what lies outside every camera's view, such as the ground under the car and the sides of a narrow rig.

A street changes least along the car's axis. So the panorama has its poles ahead and behind, and colours and distances
from that axis are inpainted along its meridians. Kerbs, lanes and walls then go on where they were heading.
"""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.frame.surfels import GAPLESS_SCALE, OPAQUE, from_tangents
from vggd_ns.reconstruction.ground import ON_GROUND, find_ground
from vggd_ns.reconstruction.inpainting import ALONG_ROWS, push_pull
from vggd_ns.reconstruction.maps import dilate, resize, slope
from vggd_ns.reconstruction.rgbd import MAX_DEPTH, SKY_DEPTH, RgbdFrame

BACKDROP_RADIUS = 900.0
"""Metres. Gaussians are sorted by camera z, so it must be well behind the farthest pixels of a wide lens."""
_BACKDROP_ROWS = 24


@dataclass(frozen=True)
class Outpainting:
    share: float = 0.03
    """Of the budget, at most."""
    most: int = 60_000
    least_radius: float = 1.2
    """Metres from the car's axis within which nothing is taken to stand."""
    strides: tuple[int, int] = (4, 2)
    """Of the inpainting, along the meridians and across them."""
    body_scale: float = 1.1
    """Of a Gaussian behind the car's body, in cells. Narrower ones let the backdrop through, as rings in depth."""
    overlap: int = 1
    """Cells by which those reach in behind what the cameras saw, so that no crack opens."""

    def __call__(self, frame: RgbdFrame, budget: int) -> tuple[Gaussians, Gaussians]:
        """The surroundings that no camera saw, and a backdrop behind everything."""
        rows = max(int(math.sqrt(min(self.share * budget, self.most) / 2)), 4)
        inverse_radius = 1 / frame.points[..., 1:].norm(dim=-1).clamp(min=self.least_radius)
        is_sky = frame.points.norm(dim=-1) > SKY_DEPTH
        maps = torch.cat([frame.colors, inverse_radius[:, None], is_sky[:, None]], dim=1)
        panorama = _panorama(frame.points, maps, frame.valid, rows, self.strides)
        directions, sine = _directions(rows, maps.device)

        # The sky changes least along the horizon, so its panorama has its poles above and below.
        sky = _panorama(frame.points.roll(1, -1), frame.colors, frame.valid & is_sky, rows, ALONG_ROWS)
        is_sky = (panorama[4] > 0.5) & (directions[..., 2] > 0)
        colors = torch.where(is_sky, sky.flatten(1)[:, _cells(directions.roll(1, -1), rows)], panorama[:3])
        inverse_radius = panorama[3].masked_fill(is_sky, 0)

        # Below the horizon, the ground plane takes over, in the road's own colours.
        if (ground := find_ground(frame.points, frame.valid)) is not None:
            plane = (ground.clearance - ground.height(directions / sine[..., None])) / ground.clearance
            is_ground = (plane > 0.7 * inverse_radius) | (directions[..., 2] < -0.7 * sine)
            on_ground = frame.valid & (ground.height(frame.points) < ON_GROUND)
            road = _panorama(frame.points, frame.colors, on_ground, rows, self.strides)
            colors = torch.where(is_ground, road, colors)
            inverse_radius = torch.where(is_ground, plane.clamp(max=4), inverse_radius)

        surroundings = _surfels(directions, (inverse_radius * sine).clamp(min=1 / MAX_DEPTH), colors)
        projection = Projection.of(surroundings.means[None], frame.cameras)
        in_view = (projection.inside & (projection.sample(frame.valid, "nearest") > 0)).any(0)

        # Recorded cameras look straight at what lies behind the body, so it must be opaque. Elsewhere wide ones blur.
        behind_body = dilate((projection.inside.any(0) & ~in_view).view_as(sine), self.overlap).flatten()
        widening = torch.where(behind_body, self.body_scale / GAPLESS_SCALE, 1)[:, None]
        surroundings = replace(surroundings, scales=surroundings.scales * widening)
        wanted = behind_body | ~in_view
        return surroundings[wanted.nonzero()[:, 0]], _backdrop(colors)


def _cells(points: Float[Tensor, "*batch 3"], rows: int) -> Int64[Tensor, "*batch"]:
    """Rows run from ahead to behind. Columns go once around the x axis, from straight up."""
    x, y, z = points.movedim(-1, 0).contiguous()
    row = (torch.atan2(y.hypot(z), x) / math.pi * rows).long().clamp(0, rows - 1)
    column = ((torch.atan2(y, -z) / math.pi + 1) * rows).long().clamp(0, 2 * rows - 1)
    return row * 2 * rows + column


def _panorama(
    points: Float[Tensor, "view height width 3"],
    maps: Float[Tensor, "view channel height width"],
    used: Bool[Tensor, "view height width"],
    rows: int,
    strides: tuple[int, int],
) -> Float[Tensor, "channel row column"]:
    """The mean of the used pixels in each cell, inpainted where there are none."""
    values = torch.cat([maps * used[:, None], used[:, None]], dim=1).transpose(0, 1).flatten(1)
    totals = values.new_zeros(len(values), 2 * rows * rows).index_add_(1, _cells(points, rows).flatten(), values)
    totals = totals.view(-1, rows, 2 * rows)
    return push_pull(totals[:-1] / totals[-1].clamp(min=1), totals[-1], strides)


def _directions(rows: int, device: torch.device) -> tuple[Float[Tensor, "row column 3"], Float[Tensor, "row column"]]:
    """Each cell's unit direction, and the sine of its angle to the car's axis."""
    angles = (torch.arange(2 * rows, device=device) + 0.5) * math.pi / rows
    polar, turn = torch.meshgrid(angles[:rows], angles - math.pi, indexing="ij")
    return torch.stack([polar.cos(), polar.sin() * turn.sin(), -polar.sin() * turn.cos()], dim=-1), polar.sin()


def _surfels(
    directions: Float[Tensor, "row column 3"],
    inverse_range: Float[Tensor, "row column"],
    colors: Float[Tensor, "3 row column"],
) -> Gaussians:
    """One for each cell, along the surface through its neighbours."""
    means = directions / inverse_range[..., None]
    along, across = (
        torch.gradient(directions, dim=axis)[0] / inverse_range[..., None]
        - slope(inverse_range.log(), axis).clamp(-0.3, 0.3)[..., None] * means
        for axis in (0, 1)
    )
    tangents = (GAPLESS_SCALE * tangent.flatten(0, 1) for tangent in (along, across))
    return from_tangents(means.flatten(0, 1), *tangents, colors.flatten(1).T)  # pyright: ignore[reportCallIssue]


def _backdrop(colors: Float[Tensor, "3 row column"]) -> Gaussians:
    means = BACKDROP_RADIUS * _directions(_BACKDROP_ROWS, colors.device)[0].flatten(0, 1)
    scales = torch.full_like(means, GAPLESS_SCALE * BACKDROP_RADIUS * math.pi / _BACKDROP_ROWS)
    colors = resize(colors, (_BACKDROP_ROWS, 2 * _BACKDROP_ROWS), "area").flatten(1).T
    return Gaussians(means, means.new_full((len(means), 4), 0.5), scales, torch.full_like(means[:, 0], OPAQUE), colors)
