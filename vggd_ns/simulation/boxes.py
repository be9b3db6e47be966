"""Which pixels and points belong to boxes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Float64
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.fusion.keyviews import box_window, slab
from vggd_ns.support.transfers import upload_like

_FAR = 1e9


def box_depth(camera: Cameras, boxes: Sequence[Box], margin: float) -> Float[Tensor, "height width"]:
    """At which each pixel's ray first enters a box, or a huge one."""
    depth, rays = torch.full(camera.size, _FAR), camera.rays()[0]
    for box in boxes:
        pose, half = box.box_to_world.double(), torch.tensor(box.size, dtype=torch.float64) / 2 + margin
        if (window := box_window(camera, pose, half)) is not None:
            origin = (invert(pose) @ camera.camera_to_world[0])[:3, 3]
            enters, leaves = slab(origin.float(), rays[window] @ pose[:3, :3].float(), half.float())
            depth[window] = depth[window].minimum(torch.where(enters < leaves, enters, _FAR))
    return depth


def in_boxes(
    points: Float[Tensor, "*batch 3"], origin: Float64[Tensor, "3"], boxes: Sequence[Box], margin: float
) -> Bool[Tensor, "*batch"]:
    """The points count from `origin`."""
    if not boxes:
        return torch.zeros_like(points[..., 0], dtype=torch.bool)
    poses = torch.stack([box.box_to_world for box in boxes])
    poses[:, :3, 3] -= origin
    halves = torch.tensor([box.size for box in boxes]) / 2 + margin
    to_unit_cubes = upload_like(invert(poses)[:, :3] / halves[..., None], points)
    local = to_unit_cubes @ F.pad(points, (0, 1), value=1.0).view(-1, 4).T
    return (local.abs_().amax(1).amin(0) < 1).view(points.shape[:-1])
