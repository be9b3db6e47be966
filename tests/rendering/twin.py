"""The slow, obvious rasteriser: float64, every Gaussian against every pixel, differentiated by autograd."""

import torch
from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci

from vggd_ns.rendering import Render


def project_with_gsplat(gaussians, camera):
    covariances, _ = _quat_scale_to_covar_preci(gaussians.quats, gaussians.scales, compute_preci=False)
    radii, centres, depths, conics, _ = _fully_fused_projection(
        gaussians.means,
        covariances,
        camera.world_to_camera,
        camera.intrinsics,
        camera.width,
        camera.height,
        near_plane=0.2,
    )
    return radii[0], centres[0], depths[0], conics[0]


def render_slowly(gaussians, cameras):
    views = [_one_view(gaussians.map(torch.Tensor.double), cameras[i]) for i in range(len(cameras))]
    return Render(*(torch.stack(maps) for maps in zip(*views)))


def _one_view(gaussians, camera):
    radii, centres, depths, conics = project_with_gsplat(gaussians, camera)
    y, x = torch.meshgrid(torch.arange(camera.height), torch.arange(camera.width), indexing="ij")
    pixels = torch.stack([x, y], dim=-1)
    light = torch.ones(camera.size, dtype=torch.float64)
    rgb, depth, done = 0 * light.expand(3, -1, -1), 0 * light, light < 0
    for i in depths.argsort():
        if radii[i] <= 0:
            continue
        first, end = ((centres[i] - radii[i]) / 16).floor(), ((centres[i] + radii[i]) / 16).ceil()
        in_tiles = ((pixels // 16 >= first) & (pixels // 16 < end)).all(-1)
        dx, dy = (pixels + 0.5 - centres[i]).unbind(-1)
        sigma = (conics[i, 0] * dx**2 + conics[i, 2] * dy**2) / 2 + conics[i, 1] * dx * dy
        alpha = (gaussians.opacities[i] * (-sigma).exp()).clamp(max=0.999)
        alpha = alpha * (in_tiles & (alpha >= 1 / 255))
        done = done | (light * (1 - alpha) <= 1e-4)
        alpha = alpha * ~done
        rgb = rgb + gaussians.colors[i, :, None, None] * alpha * light
        depth = depth + depths[i] * alpha * light
        light = light * (1 - alpha)
    return rgb, depth, 1 - light
