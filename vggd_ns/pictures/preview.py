"""Pictures of one reconstruction, all in the rig frame: a sheet, and a fly-through."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.paths import FACING_FORWARD, birds_eye, fly_through, has_rear_camera, motion
from vggd_ns.geometry.resizing import resized_image
from vggd_ns.pictures.sheets import Picture, color_depth, stack, to_pixels
from vggd_ns.pictures.video import video_writer
from vggd_ns.rendering import render
from vggd_ns.support.console import progress

TILE_SIDES = (320, 640)
_VIDEO_SIDES = (480, 1280)
"""The least and the greatest length of a picture's longer side. Between them it is twice the photo's."""
_VIDEO_FRAMES = 96
_VIDEO_RATE = 24
_PANORAMA_FACES = 6
_PANORAMA_SLOPE = 0.4
"""How far above and below the horizon the panorama reaches."""


def _sized(camera: Cameras, sides: tuple[int, int]) -> Cameras:
    longer = max(camera.size)
    zoom = min(max(2 * longer, sides[0]), sides[1]) / longer
    return camera.resized(*(max(round(zoom * side), 2) for side in camera.size))


@torch.no_grad()
def panorama(gaussians: Gaussians, width: int) -> Float[Tensor, "1 3 height width"]:
    """A cylinder around the rig's middle, with straight ahead in its own middle."""
    columns, half_angle = width // _PANORAMA_FACES, math.pi / _PANORAMA_FACES
    focal = columns / (2 * half_angle)
    rows = round(2 * _PANORAMA_SLOPE * focal)
    angles = (torch.arange(columns) + 0.5 - columns / 2) / focal
    slopes = (torch.arange(rows) + 0.5 - rows / 2)[:, None] / focal
    x, y = torch.broadcast_tensors(angles.tan(), slopes / angles.cos())
    face_width, face_height = (2 * math.ceil(focal * float(side.max())) + 2 for side in (x, y))
    grid = torch.stack([x * 2 * focal / face_width, y * 2 * focal / face_height], dim=-1).to(gaussians.device)
    intrinsics = [[focal, 0, face_width / 2], [0, focal, face_height / 2], [0, 0, 1]]
    faces = []
    for face in range(_PANORAMA_FACES):
        pose = motion(yaw=180 - (face + 0.5) * 360 / _PANORAMA_FACES) @ FACING_FORWARD
        drawn = render(gaussians, Cameras(intrinsics, pose, face_height, face_width)).rgb
        faces.append(F.grid_sample(drawn, grid[None], align_corners=False))
    return torch.cat(faces, dim=-1)


@torch.no_grad()
def preview_sheet(
    gaussians: Gaussians, cameras: Sequence[Cameras], names: Sequence[str], photos: Sequence[UInt8[Tensor, "3 _ _"]]
) -> Picture:
    """A row for each camera: its photo, two novel views and depth. Below them, the scene from above and all around."""
    rows = []
    for name, camera, photo in zip(names, cameras, photos):
        tile = _sized(camera, TILE_SIDES)
        moved = [render(gaussians, tile.transformed(move)).rgb for move in (motion(left=1), motion(forward=1.5))]
        maps = [resized_image(photo, tile.size)[None], *moved, color_depth(render(gaussians, tile).depth)]
        caption = f"{name}: the photo, from 1 m to the left, from 1.5 m ahead, and depth from 2 m (red) to 200 m (blue)"
        rows.append((caption, np.hstack([to_pixels(tile)[0] for tile in maps])))

    gaussians = gaussians.baked()  # These two look every way at once, so no one exposure fits them.
    width = max(row.shape[1] for _, row in rows)
    low = (gaussians.means[:, 2] < 1) & (gaussians.means.norm(dim=1) < 100)  # Treetops and the sky would hide the road.
    above = to_pixels(render(gaussians[low], birds_eye(width // 4)).rgb)[0]
    if has_rear_camera(cameras):
        rows.insert(0, ("all around, from the rig's middle", to_pixels(panorama(gaussians, width))[0]))
    return stack([*rows, ("from above, 50 m across", above)])


@torch.no_grad()
def write_fly_through(gaussians: Gaussians, cameras: Sequence[Cameras], path: Path) -> None:
    flight = fly_through(_sized(cameras[0], _VIDEO_SIDES), _VIDEO_FRAMES, turning=has_rear_camera(cameras))
    with video_writer(path, _VIDEO_RATE) as add:
        for number in progress(range(len(flight)), "Flying through"):
            add(to_pixels(render(gaussians, flight[number]).rgb)[0])
