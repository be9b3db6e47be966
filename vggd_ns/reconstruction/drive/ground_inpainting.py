"""Inpainting the ground that no frame saw: under and behind parked cars, and under the car that recorded."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.observations import Observation
from vggd_ns.reconstruction.frame.surfels import GAPLESS_SCALE, from_tangents
from vggd_ns.reconstruction.ground import ON_GROUND, find_ground
from vggd_ns.reconstruction.inpainting import push_pull
from vggd_ns.reconstruction.motion import in_box
from vggd_ns.rendering import render
from vggd_ns.support.transfers import upload_like

_TEST_WIDTH = 160
"""Pixels, of the depth maps that tell what a view saw."""


@dataclass(frozen=True)
class GroundInpainting:
    cell: float = 0.2
    radius: float = 15.0
    """Metres from the path."""
    slope: float = 0.03
    """The most that the ground rises or falls to the side."""
    shadow: float = 0.7
    """Metres around a parked car whose colours are not spread under it."""
    sunk: float = 0.03
    """Metres by which the guess lies under the ground around it."""

    def __call__(self, background: Gaussians, parked: Sequence[Actor], views: Sequence[Observation]) -> Node:
        """In a frame with z up, whose origin is among the cameras. The background still holds the parked actors."""
        plane = find_ground(background.means)
        if plane is None:
            return Node.of(background[:0], guessed=True)
        cameras = torch.cat([view.camera.positions for view in views if view.channel == views[0].channel]).float()
        clearance = plane.height(cameras[cameras.norm(dim=1).argmin()])
        path = cameras - F.pad(clearance[None], (2, 0))

        corner = path[:, :2].amin(0) - self.radius
        rows, columns = ((path[:, :2].amax(0) + self.radius - corner) / self.cell).ceil().long().tolist()
        places = corner + self.cell * (torch.cartesian_prod(torch.arange(rows), torch.arange(columns)) + 0.5)
        distances, nearest = map(torch.from_numpy, KDTree(path[:, :2].numpy()).query(places.numpy()))
        places, distances, road = (upload_like(x, background.means) for x in (places, distances, path[nearest, 2]))

        # A bird's-eye map of colour and height, from the Gaussians near the road's level.
        means, colors = background.means, background.colors
        row, column = ((means[:, :2] - upload_like(corner, means)) / self.cell).floor().long().unbind(1)
        cells = row.clamp(0, rows - 1) * columns + column.clamp(0, columns - 1)
        heights = means[:, 2] - road[cells]
        on_ground = (distances[cells] < self.radius) & (heights.abs() < ON_GROUND + self.slope * distances[cells])
        means, values, cells = means[on_ground], torch.column_stack([colors, heights])[on_ground], cells[on_ground]
        weights = background.opacities[on_ground]
        for actor in parked:
            weights = weights * ~in_box(means, actor.box(0.0), self.shadow)
        sums = values.new_zeros(rows * columns, 5).index_add_(
            0, cells, weights[:, None] * F.pad(values, (0, 1), value=1.0)
        )
        maps = (sums[:, :4] / sums[:, 4:].clamp(min=1e-6)).T.reshape(4, rows, columns)
        filled = push_pull(maps, (sums[:, 4].view(1, rows, columns) / 4).clamp(max=0.25)).flatten(1).T

        points = torch.column_stack([places, road + filled[:, 3] - self.sunk])[distances < self.radius]
        hidden = ~_seen(points, background, [view for view in views if view.prior is not None])
        x, y, _ = upload_like(GAPLESS_SCALE * self.cell * torch.eye(3), points)[:, None].expand(3, int(hidden.sum()), 3)
        guess = from_tangents(points[hidden], x, y, filled[distances < self.radius][hidden, :3])
        return Node.of(guess, guessed=True)


def _seen(points: Float[Tensor, "point 3"], scene: Gaussians, views: Sequence[Observation]) -> Bool[Tensor, " point"]:
    """Whether some view's ray to a point of the ground gets down to the ground's level."""
    seen = torch.zeros_like(points[:, 0], dtype=torch.bool)
    for view in views:
        camera = view.camera.resized(max(_TEST_WIDTH * view.camera.height // view.camera.width, 1), _TEST_WIDTH)
        drawn, projection = render(scene, camera), Projection.of(points[None], camera)
        maps = torch.stack([drawn.depth[0], drawn.alpha[0], view.photo.valid_at(camera.size)])
        depth, alpha, valid = projection.sample(maps[None], "nearest")[0]
        height_of_hit = (float(camera.positions[0, 2]) - points[:, 2]) * (1 - depth / alpha / projection.depth[0])
        seen |= projection.inside[0] & (valid > 0) & ((alpha < 0.5) | (height_of_hit < ON_GROUND))
    return seen
