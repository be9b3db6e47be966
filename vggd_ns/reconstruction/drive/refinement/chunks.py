"""The Gaussians of all nodes in chunks of neighbours, so that a step touches only what is in view.

A mean is held in homogeneous coordinates around the nearest recorded camera: a direction and an inverse distance.
Scales are angles. So one learning rate moves near and far Gaussians by the same number of pixels, and the skyline can
recede to kilometres.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Bool, Float, Int64
from scipy.spatial import KDTree
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.morton import morton_order
from vggd_ns.geometry.rotations import rotate_quaternions
from vggd_ns.reconstruction.drive.refinement.adam import Table
from vggd_ns.rendering import NEAR
from vggd_ns.support.transfers import upload, upload_like

LANES = 128
MAX_DISTANCE = 3000.0
_MAX_ANGLE = 0.25
"""Radians. A larger scale is cut to this."""
_CELL = 0.05
"""Metres, of the Morton curve."""
_SIZE_CLASS = 1.5
"""Of log scale. Large Gaussians have chunks of their own, or they would widen the bounds of all."""
_PADDING_LOGIT = -30.0
_DRIFT = 0.01
"""Radians by which a chunk's Gaussians may move before its bounds are worked out again."""


class Parameters(NamedTuple):
    """Each is a table with a row for each chunk."""

    direction: Table
    inverse_distance: Table
    quats: Table
    log_scales: Table
    logit_opacity: Table
    colors: Table


@dataclass(frozen=True, eq=False)
class Chunks:
    """Only `is_real` is on the tables' device."""

    nodes: Int64[Tensor, " chunk"]
    anchors: Float[Tensor, "chunk 3"]
    """In their nodes' frames, as the bounding boxes are."""
    centres: Float[Tensor, "chunk 3"]
    extents: Float[Tensor, "chunk 3"]
    is_real: Bool[Tensor, "chunk lane"]
    """False where a node's last chunk is padded."""

    @staticmethod
    def of(nodes: Sequence[Gaussians], viewpoints: Sequence[Float[Tensor, "_ 3"]]) -> tuple["Chunks", Parameters]:
        """`viewpoints` are the cameras' positions in each node's frame."""
        parts = [_chunked(gaussians, positions) for gaussians, positions in zip(nodes, viewpoints)]
        anchors, centres, extents, is_real, *tables = map(torch.cat, zip(*parts))
        owners = torch.arange(len(parts)).repeat_interleave(torch.tensor([len(part[0]) for part in parts]))
        return Chunks(owners, anchors, centres, extents, is_real), Parameters(*tables)

    def in_view(self, camera: Cameras, node_to_camera: Float[Tensor, "node 4 4"]) -> Bool[Tensor, " chunk"]:
        """Frustum culling: a box is out if it lies wholly outside one of five planes."""
        (fx, fy), (cx, cy) = camera.focal[0].tolist(), camera.principal_point[0].tolist()
        sides = [[fx, 0, cx, 0], [-fx, 0, camera.width - cx, 0], [0, fy, cy, 0], [0, -fy, camera.height - cy, 0]]
        planes = (torch.tensor([*sides, [0, 0, 1, -NEAR]]) @ node_to_camera)[self.nodes]
        normals, offsets = planes[..., :3], planes[..., 3]
        reach = normals * self.centres[:, None] + normals.abs() * self.extents[:, None]
        return (reach.sum(-1) + offsets > 0).all(1)

    def gaussians(self, values: Parameters, rows: Int64[Tensor, " row"], poses: Float[Tensor, "row 4 4"]) -> Gaussians:
        """The chunks `rows`, each moved by its pose. A pose gets its gradient through the means alone."""
        rotations = poses[:, :3, :3]
        shifts = poses[:, :3, 3:] + rotations @ self.anchors[rows, :, None]
        products = rotate_quaternions(rotations.detach(), torch.eye(4)).mT
        rotations, shifts, products = (upload(x, self.is_real.device) for x in (rotations, shifts, products))

        distance = values.inverse_distance.reciprocal()
        means = torch.baddbmm(shifts, rotations, values.direction * distance)
        scales = values.log_scales.exp() * distance
        planar = (means, products @ values.quats, scales, values.logit_opacity.sigmoid(), values.colors)
        means, quats, scales, opacities, colors = (rearrange(x, "row value lane -> value (row lane)").T for x in planar)
        return Gaussians(means, quats, scales, opacities.squeeze(1), colors)


def _chunked(gaussians: Gaussians, viewpoints: Float[Tensor, "_ 3"]) -> tuple[Tensor, ...]:
    count, device = len(gaussians), gaussians.device
    cells = ((gaussians.means / _CELL).floor().long(), (gaussians.scales.amax(1).log() / _SIZE_CLASS).floor().long())
    places = torch.arange(math.ceil(count / LANES) * LANES, device=device).view(-1, LANES)
    order, is_real = morton_order(*cells)[places.clamp(max=count - 1)], places < count
    means, quats, scales, opacities, colors = (tensor[order] for tensor in gaussians.tensors)

    nearest = KDTree(viewpoints.numpy()).query(means.mean(1).cpu().numpy())[1]
    anchors = viewpoints[nearest].float()
    offsets = means - upload_like(anchors, means)[:, None]
    distance = offsets.norm(dim=2, keepdim=True).clamp(min=NEAR)
    angles = (scales / distance).clamp(1e-7, _MAX_ANGLE)
    logits = torch.where(is_real, opacities.logit(1e-4), _PADDING_LOGIT)
    columns = [offsets / distance, 1 / distance, F.normalize(quats, dim=2), angles.log(), logits[..., None], colors]

    reach = (3 * angles.amax(2, keepdim=True) + _DRIFT) * distance
    low, high = (means - reach).amin(1).cpu(), (means + reach).amax(1).cpu()
    return anchors, (low + high) / 2, (high - low) / 2, is_real, *(column.mT for column in columns)
