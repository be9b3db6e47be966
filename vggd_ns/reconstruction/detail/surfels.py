"""Flat Gaussians that lie along a surface."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.rotations import matrix_to_quaternion
from vggd_ns.reconstruction.detail.maps import slope
from vggd_ns.reconstruction.detail.surfaces import EDGE, Surface

Vectors = Float[Tensor, "gaussian 3"]

WIDE = 0.7
"""A scale, in grid steps, at which neighbours let less than 1% of the light through."""
OPAQUE = 0.985
"""Renderers leave out a Gaussian that would use up a pixel's light. With 1 that darkens pixels by up to a tenth."""
_THICKNESS = 0.3
"""Of the shorter side."""
_MAX_STRETCH = 0.2
"""The share by which depth may change over one scale."""


def spanning(means: Vectors, across: Vectors, down: Vectors, colors: Vectors) -> Gaussians:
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


def on_surface(
    surface: Surface,
    camera: Cameras,
    places: Float[Tensor, "gaussian 2"],
    sizes: Float[Tensor, " gaussian"],
    colors: Vectors,
) -> Gaussians:
    """Gaussians that look round to `camera`, which is the surface's at any size. Places and sizes are in its pixels."""
    height, width = surface.camera.size
    zoom = places.new_tensor([width / camera.width, height / camera.height])
    columns, rows = (places * zoom).long().unbind(1)
    at = rows.clamp(max=height - 1) * width + columns.clamp(max=width - 1)
    steepest = EDGE / surface.focal
    slopes = torch.stack([slope(surface.disparity, axis).take(at) for axis in (1, 0)], dim=1).clamp(-steepest, steepest)
    nearest = surface.disparity.take(at)
    off_centre = (places * zoom).frac() - 0.5
    disparity = torch.maximum(nearest + (slopes * off_centre).sum(1), nearest / 2)

    focal, axes = camera.focal[0].float(), camera.rotations[0].float()
    rays = F.pad((places - camera.principal_point[0].float()) / focal, (0, 1), value=1) @ axes.T
    depth = 1 / disparity[:, None]
    stretch = (slopes * zoom * sizes[:, None] * depth).clamp(-_MAX_STRETCH, _MAX_STRETCH)
    across, down = (
        depth * (sizes[:, None] / focal[axis] * axes[:, axis] - stretch[:, axis, None] * rays) for axis in (0, 1)
    )
    return spanning(camera.positions[0].float() + depth * rays, across, down, colors)


def for_pixels(surface: Surface, wanted: Bool[Tensor, "height width"], size: float) -> Gaussians:
    """One Gaussian for each wanted pixel of a surface."""
    pixels = wanted.nonzero()
    colors = surface.colors[:, pixels[:, 0], pixels[:, 1]].T
    return on_surface(surface, surface.camera, pixels.flip(1) + 0.5, torch.full_like(colors[:, 0], size), colors)
