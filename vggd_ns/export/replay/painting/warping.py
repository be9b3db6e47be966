"""A recorded camera's depth, as another camera sees it.

Each pixel is drawn as a small flat patch, and the nearest wins. Gaussians would not do: they are blended from the
front, which lifts the road by a row, and after a lane change that moves its markings by several pixels.
"""

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.reconstruction.detail.maps import Map, slope
from vggd_ns.reconstruction.detail.surfaces import EDGE, Surface
from vggd_ns.reconstruction.sight import Sight
from vggd_ns.rendering import NEAR

Patches = Float[Tensor, "3 patch"]
"""x, y and disparity in the new image, or a change in those."""

_REACH = 0.6
"""Half of a patch's side, in its own image's pixels. They overlap a little, so that a curved surface has no cracks."""
_WIDEST = 24
"""The most that a patch reaches in the new image, which bounds the memory."""


def warped(surface: Surface, camera: Cameras) -> Map:
    """Disparity, and 0 where nothing of the surface shows."""
    disparity = surface.disparity.new_zeros(camera.height * camera.width)
    if not Sight.of(surface.points[::2, ::2], camera).inside.any():
        return disparity.view(camera.size)
    middles, across, down = _patches(surface, camera)
    owners, columns, rows = _pixels_near(middles[:2], _REACH * (across[:2].abs() + down[:2].abs()), camera)

    area = across[0] * down[1] - across[1] * down[0]
    area = torch.where(area.abs() > 1e-6, area, 1e-6)
    x, y = columns + 0.5 - middles[0][owners], rows + 0.5 - middles[1][owners]
    steps_across = x * (down[1] / area)[owners] - y * (down[0] / area)[owners]
    steps_down = y * (across[0] / area)[owners] - x * (across[1] / area)[owners]
    covered = torch.maximum(steps_across.abs(), steps_down.abs()) < _REACH
    values = middles[2][owners] + steps_across * across[2][owners] + steps_down * down[2][owners]
    return disparity.scatter_reduce(0, rows * camera.width + columns, values * covered, "amax").view(camera.size)


def _patches(surface: Surface, camera: Cameras) -> tuple[Patches, Patches, Patches]:
    """Where the surface's pixels land, and how that changes with a step across and a step down its own image."""
    source, disparity = surface.camera, surface.disparity
    to_image = camera.intrinsics[0] @ (camera.world_to_camera[0] @ source.camera_to_world[0])[:3]
    turn = (to_image[:, :3] @ source.intrinsics[0].inverse()).float()
    shift = to_image[:, 3].float()
    rows, columns = (torch.arange(side).to(disparity) + 0.5 for side in source.size)
    x, y, z = (own[0] * columns + (own[1] * rows[:, None] + own[2]) + by * disparity for own, by in zip(turn, shift))
    x, y = x / z, y / z
    in_view = (x > -_WIDEST) & (x < camera.width + _WIDEST) & (y > -_WIDEST) & (y < camera.height + _WIDEST)
    pixels = (in_view & (z > NEAR * disparity) & surface.kept).flatten().nonzero()[:, 0]
    z = z.take(pixels)
    middles = torch.stack([x.take(pixels), y.take(pixels), disparity.take(pixels) / z])

    def tangent(axis: int) -> Patches:
        rise = slope(disparity, axis).take(pixels).clamp(-EDGE / surface.focal, EDGE / surface.focal)
        change = turn[:, 1 - axis, None] + shift[:, None] * rise
        return (torch.cat([change[:2], rise[None]]) - middles * change[2]) / z

    return middles, tangent(1), tangent(0)


def _pixels_near(
    middles: Float[Tensor, "2 patch"], reaches: Float[Tensor, "2 patch"], camera: Cameras
) -> tuple[Int64[Tensor, " pixel"], Int64[Tensor, " pixel"], Int64[Tensor, " pixel"]]:
    """Every pixel in each patch's bounding box: the patch's number, the column and the row."""
    reaches = reaches.clamp(max=_WIDEST)
    firsts = (middles - reaches - 0.5).ceil().clamp(min=0)
    ends = torch.minimum((middles + reaches + 0.5).floor(), middles.new_tensor([[camera.width], [camera.height]]))
    widths, heights = (ends - firsts).clamp(min=0).long()
    counts = widths * heights
    owners = torch.repeat_interleave(counts)
    within = torch.arange(len(owners), device=owners.device) - (counts.cumsum(0) - counts)[owners]
    widths = widths[owners]
    rows = within // widths
    left, top = firsts.long()
    return owners, left[owners] + within - rows * widths, top[owners] + rows
