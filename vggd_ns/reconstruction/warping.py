"""Forward warping: a view's depth map as another camera sees it, through a z-buffer.

Each pixel is drawn as a small flat patch, and the nearest wins. Gaussians would not do: they are blended from the
front, which lifts the road by a row, and after a lane change that moves its markings by several pixels.
"""

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.maps import slope
from vggd_ns.reconstruction.rgbd import EDGE_STEP, RgbdFrame
from vggd_ns.rendering import NEAR
from vggd_ns.support.transfers import upload_like

Patches = Float[Tensor, "3 patch"]
"""x, y and disparity in the new image, or a change in those."""

_RADIUS = 0.6
"""Half of a patch's side, in its own image's pixels. They overlap a little, so that a curved surface has no cracks."""
_MAX_RADIUS = 24
"""The most that a patch reaches in the new image, which bounds the memory."""


def forward_warp(view: RgbdFrame, camera: Cameras) -> Float[Tensor, "height width"]:
    """Disparity, and 0 where nothing of the one view shows."""
    z_buffer = view.disparity.new_zeros(camera.height * camera.width)
    if not Projection.of(view.points[:, ::2, ::2], camera).inside.any():
        return z_buffer.view(camera.size)
    centres, across, down = _patches(view, camera)
    patches, columns, rows = _pixels_near(centres[:2], _RADIUS * (across[:2].abs() + down[:2].abs()), camera)

    area = across[0] * down[1] - across[1] * down[0]
    area = torch.where(area.abs() > 1e-6, area, 1e-6)
    x, y = columns + 0.5 - centres[0][patches], rows + 0.5 - centres[1][patches]
    steps_across = x * (down[1] / area)[patches] - y * (down[0] / area)[patches]
    steps_down = y * (across[0] / area)[patches] - x * (across[1] / area)[patches]
    covered = torch.maximum(steps_across.abs(), steps_down.abs()) < _RADIUS
    values = centres[2][patches] + steps_across * across[2][patches] + steps_down * down[2][patches]
    return z_buffer.scatter_reduce(0, rows * camera.width + columns, values * covered, "amax").view(camera.size)


def _patches(view: RgbdFrame, camera: Cameras) -> tuple[Patches, Patches, Patches]:
    """Where the view's pixels land, and how that changes with a step across and a step down its own image."""
    source, disparity = view.cameras, view.disparity[0]
    to_image = camera.intrinsics[0] @ (camera.world_to_camera[0] @ source.camera_to_world[0])[:3]
    homography = upload_like(to_image[:, :3] @ source.intrinsics[0].inverse(), disparity)
    epipole = upload_like(to_image[:, 3], disparity)
    rows, columns = (torch.arange(side, device=disparity.device) + 0.5 for side in source.size)
    x, y, z = (h[0] * columns + (h[1] * rows[:, None] + h[2]) + e * disparity for h, e in zip(homography, epipole))
    x, y = x / z, y / z
    in_view = (
        (x > -_MAX_RADIUS) & (x < camera.width + _MAX_RADIUS) & (y > -_MAX_RADIUS) & (y < camera.height + _MAX_RADIUS)
    )
    pixels = (in_view & (z > NEAR * disparity) & view.valid[0]).flatten().nonzero()[:, 0]
    z = z.take(pixels)
    centres = torch.stack([x.take(pixels), y.take(pixels), disparity.take(pixels) / z])
    steepest = EDGE_STEP / float(source.focal.min())

    def tangent(axis: int) -> Patches:
        rise = slope(disparity, axis).take(pixels).clamp(-steepest, steepest)
        change = homography[:, 1 - axis, None] + epipole[:, None] * rise
        return (torch.cat([change[:2], rise[None]]) - centres * change[2]) / z

    return centres, tangent(1), tangent(0)


def _pixels_near(
    centres: Float[Tensor, "2 patch"], radii: Float[Tensor, "2 patch"], camera: Cameras
) -> tuple[Int64[Tensor, " pixel"], Int64[Tensor, " pixel"], Int64[Tensor, " pixel"]]:
    """Every pixel in each patch's bounding box: the patch's number, the column and the row."""
    radii = radii.clamp(max=_MAX_RADIUS)
    firsts = (centres - radii - 0.5).ceil().clamp(min=0)
    ends = torch.minimum((centres + radii + 0.5).floor(), centres.new_tensor([[camera.width], [camera.height]]))
    widths, heights = (ends - firsts).clamp(min=0).long()
    counts = widths * heights
    patches = torch.repeat_interleave(counts)
    within = torch.arange(len(patches), device=patches.device) - (counts.cumsum(0) - counts)[patches]
    widths = widths[patches]
    rows = within // widths
    left, top = firsts.long()
    return patches, left[patches] + within - rows * widths, top[patches] + rows
