"""Surfels: flat, opaque Gaussians that lie along a surface."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.rotations import matrix_to_quaternion
from vggd_ns.reconstruction.maps import slope
from vggd_ns.reconstruction.rgbd import EDGE_STEP, RgbdFrame
from vggd_ns.support.transfers import upload_like

Vectors = Float[Tensor, "gaussian 3"]

GAPLESS_SCALE = 0.8
"""A scale, in grid steps, at which neighbours let less than 1% of the light through."""
OPAQUE = 0.985
"""Renderers skip a Gaussian that takes transmittance under their threshold. With 1 that darkens pixels by a tenth."""
_THICKNESS = 0.3
"""Of the shorter side."""
_MAX_STRETCH = 0.2
"""The share by which depth may change over one scale."""


def from_tangents(means: Vectors, across: Vectors, down: Vectors, colors: Vectors) -> Gaussians:
    """Opaque Gaussians that reach one scale along each of two tangents, which need not be at right angles."""
    product = (across * down).sum(1, keepdim=True)
    difference = (across.square() - down.square()).sum(1, keepdim=True)
    angle = torch.atan2(2 * product, difference) / 2
    long = angle.cos() * across + angle.sin() * down
    short = angle.cos() * down - angle.sin() * across
    lengths = [tangent.norm(dim=1) for tangent in (long, short)]
    x, y = F.normalize(long, dim=1), F.normalize(short, dim=1)
    quats = matrix_to_quaternion(torch.stack([x, y, torch.linalg.cross(x, y)], dim=2))
    scales = torch.stack([*lengths, _THICKNESS * lengths[1]], dim=1)
    return Gaussians(means, quats, scales, torch.full_like(lengths[0], OPAQUE), colors)


def surfels(
    frame: RgbdFrame,
    views: Int64[Tensor, " #gaussian"],
    grid: Float[Tensor, "gaussian 2"],
    sizes: Float[Tensor, "#gaussian 2"],
    colors: Vectors,
) -> Gaussians:
    """Gaussians on a frame's surfaces that look round to their views.

    Places and sizes are x and y, in the pixels of the frame's maps.
    """
    height, width = frame.size
    columns, rows = grid.long().unbind(1)
    pixels = (views * height + rows.clamp(max=height - 1)) * width + columns.clamp(max=width - 1)
    steepest = EDGE_STEP / frame.focal
    slopes = [slope(frame.disparity, axis).clamp(-steepest, steepest).take(pixels) for axis in (2, 1)]
    slopes, centre = torch.stack(slopes, dim=1), frame.disparity.take(pixels)
    depth = 1 / torch.maximum(centre + (slopes * (grid.frac() - 0.5)).sum(1), centre / 2)[:, None]

    # The columns of a pixel-to-world matrix: a step across, a step down, the ray of the corner, and the camera.
    poses = frame.cameras.camera_to_world[:, :3]
    to_world = torch.cat([poses[..., :3] @ frame.cameras.intrinsics.inverse(), poses[..., 3:]], dim=2)
    step_across, step_down, corner, origin = upload_like(to_world.mT, depth)[views].unbind(1)
    rays = corner + grid[:, :1] * step_across + grid[:, 1:] * step_down
    stretch = (slopes * sizes * depth).clamp(-_MAX_STRETCH, _MAX_STRETCH)
    across = depth * (sizes[:, :1] * step_across - stretch[:, :1] * rays)
    down = depth * (sizes[:, 1:] * step_down - stretch[:, 1:] * rays)
    return from_tangents(origin + depth * rays, across, down, colors)


def pixel_surfels(frame: RgbdFrame, wanted: Bool[Tensor, "view height width"]) -> Gaussians:
    """One for each wanted pixel, wide enough to leave no gap."""
    views, rows, columns = wanted.nonzero().unbind(1)
    grid = torch.stack([columns, rows], dim=1) + 0.5
    return surfels(frame, views, grid, grid.new_full((1, 2), GAPLESS_SCALE), frame.colors[views, :, rows, columns])
