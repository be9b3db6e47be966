"""Drawing for nerfstudio's cameras. Fisheye and equirectangular ones sample a cube map."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.cameras.cameras import CameraType
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.paths import OPENGL_FLIP
from vggd_ns.geometry.projection import Projection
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

    gaussians = gaussians.baked()  # An exposure for each face would show as seams.
    maps = rays.new_zeros(5, height, width)
    nearest_face = (rays @ faces.rotations[:, :, 2].to(rays).T).argmax(-1)
    for number in nearest_face.unique().tolist():
        drawn = render(gaussians, faces[number])
        projection = project_rays(rays, faces[number])
        sampled = projection.sample(torch.cat([drawn.rgb[0], drawn.depth, drawn.alpha])[None])[0]
        sampled[3] /= projection.depth[0]  # From z-depth to the distance along the ray.
        maps = torch.where(nearest_face == number, sampled, maps)
    return Render(maps[None, :3], maps[None, 3], maps[None, 4])


def project_rays(rays: Float[Tensor, "height width 3"], camera: Cameras) -> Projection:
    """Of rays that start at the camera's centre."""
    return Projection.of(rays[None], camera.shifted(-camera.positions[0]))


def _cube(position: Float[Tensor, "3"], side: int) -> Cameras:
    axes = torch.eye(3, dtype=torch.float64)
    poses = []
    for forward in (*axes, *-axes):
        down = forward.roll(1)
        poses.append(rigid(torch.stack([torch.linalg.cross(down, forward), down, forward], dim=1), position))
    half = side / 2
    return Cameras([[half, 0, half], [0, half, half], [0, 0, 1]], torch.stack(poses), side, side)
