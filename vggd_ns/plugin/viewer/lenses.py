"""Drawing for nerfstudio's cameras. Fisheye and equirectangular ones look up the six faces of a cube."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.cameras.cameras import CameraType
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.paths import OPENGL_FLIP
from vggd_ns.geometry.rotations import rigid
from vggd_ns.rendering import Render, render
from vggd_ns.support.errors import VggdError

_WIDE = (CameraType.FISHEYE.value, CameraType.EQUIRECTANGULAR.value)
_LARGEST_FACE = 2048


def pinhole(camera: HostCameras) -> Cameras:
    pose = camera.camera_to_worlds.reshape(3, 4).double().cpu()
    intrinsics = camera.get_intrinsics_matrices().reshape(3, 3)
    return Cameras(intrinsics, rigid(pose[:, :3], pose[:, 3]) @ OPENGL_FLIP, int(camera.height), int(camera.width))


def draw(gaussians: Gaussians, camera: HostCameras) -> Render:
    """Through a wide lens, depth is the distance along each ray."""
    if int(camera.camera_type) == CameraType.PERSPECTIVE.value:
        return render(gaussians, pinhole(camera))
    if int(camera.camera_type) not in _WIDE:
        raise VggdError("Only perspective, fisheye and equirectangular cameras can be drawn. Choose one of those.")
    directions = camera.reshape((1,)).generate_rays(0, disable_distortion=True).directions
    rays = F.normalize(directions.to(gaussians.device).float(), dim=-1)
    height, width, _ = rays.shape
    middle = rays[height // 2]
    pixel_angle = float((middle[width // 2] - middle[width // 2 - 1]).norm().clamp(min=2 / _LARGEST_FACE))
    faces = _cube(camera.camera_to_worlds.reshape(3, 4)[:, 3].double().cpu(), max(round(2 / pixel_angle), 16))

    maps = rays.new_zeros(5, height, width)
    nearest_face = (rays @ faces.rotations[:, :, 2].to(rays).T).argmax(-1)
    for number in nearest_face.unique().tolist():
        drawn = render(gaussians, faces[number])
        seen, along_axis = look_up(torch.cat([drawn.rgb[0], drawn.depth, drawn.alpha]), faces[number], rays, "border")
        seen[3] /= along_axis.clamp(min=0.1)
        maps = torch.where(nearest_face == number, seen, maps)
    return Render(maps[None, :3], maps[None, 3], maps[None, 4])


def look_up(
    maps: Float[Tensor, "channel row column"], camera: Cameras, rays: Float[Tensor, "height width 3"], padding: str
) -> tuple[Float[Tensor, "channel height width"], Float[Tensor, "height width"]]:
    """What one camera's maps show along rays from its own place, and the rays' parts along its axis."""
    at_origin = camera.shifted(-camera.positions[0])
    pixels, along_axis = at_origin.project(rays.flatten(0, 1))
    grid = 2 * pixels / pixels.new_tensor([camera.width, camera.height]) - 1
    seen = F.grid_sample(maps[None], grid.view(1, *rays.shape[:2], 2), padding_mode=padding, align_corners=False)
    return seen[0], along_axis.view(rays.shape[:2])


def _cube(position: Float[Tensor, "3"], side: int) -> Cameras:
    axes = torch.eye(3, dtype=torch.float64)
    poses = []
    for forward in (*axes, *-axes):
        down = forward.roll(1)
        poses.append(rigid(torch.stack([torch.linalg.cross(down, forward), down, forward], dim=1), position))
    half = side / 2
    return Cameras([[half, 0, half], [0, half, half], [0, 0, 1]], torch.stack(poses), side, side)
