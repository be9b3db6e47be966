"""Pictures through a lens, of a sphere whose colour is its direction."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.reconstruction.ibr.lenses import through_lens
from vggd_ns.reconstruction.ibr.renderer import NovelView
from vggd_ns.reconstruction.ibr.skyline import SkylineInpainting

POSE = motion(1, 2, 3, 40) @ FACING_FORWARD
RADIUS = 5


def sphere(camera):
    rays = camera.rays()[0]
    return NovelView(
        F.normalize(rays, dim=-1).permute(2, 0, 1) / 2 + 0.5, RADIUS / rays.norm(dim=-1), rays[..., 0] > 9e9
    )


@pytest.mark.parametrize("degrees", [80, 190, 280])
def test_an_equidistant_fisheye_shows_every_direction_up_to_its_corners(degrees):
    focal = 160 / np.radians(degrees)
    camera = Cameras([[focal, 0, 80], [0, focal, 60], [0, 0, 1]], POSE, 120, 160)
    x, y = np.meshgrid(np.arange(160) - 79.5, np.arange(120) - 59.5)
    angle, around = np.hypot(x, y) / focal, np.arctan2(y, x)
    rays = np.dstack([np.sin(angle) * np.cos(around), np.sin(angle) * np.sin(around), np.cos(angle)])
    view = through_lens(sphere, camera, Lens(True, (0, 0, 0, 0)), SkylineInpainting())
    assert not view.unseen.any()
    assert np.abs(2 * view.rgb.permute(1, 2, 0).numpy() - 1 - rays @ POSE[:3, :3].T.numpy()).max() < 0.005
    assert np.abs(view.depth.numpy() - RADIUS * rays[..., 2]).max() < 0.1


def test_above_the_recorded_views_walls_end_at_a_roof_and_the_rest_is_sky():
    """Red walls, 12 m high and 8 m to each side, under a blue sky. Nothing over 25 degrees was seen."""

    def street(camera, highest=25):
        rays = camera.rays()[0]
        to_wall = 8 / rays[..., 1].abs()
        is_wall = (to_wall * rays[..., 2] < 12) & (to_wall < 90) | (rays[..., 2] < 0)
        seen = F.normalize(rays, dim=-1)[..., 2] < np.sin(np.radians(highest))
        rgb = torch.stack([is_wall, torch.zeros_like(is_wall), ~is_wall]).float()
        return NovelView(rgb * seen, torch.where(is_wall, to_wall.clamp(max=90), 250) * seen, ~seen)

    camera = Cameras([[48, 0, 80], [0, 48, 60], [0, 0, 1]], FACING_FORWARD, 120, 160)
    view, truth = (
        through_lens(draw, camera, Lens(True, (0, 0, 0, 0)), SkylineInpainting())
        for draw in (street, lambda face: street(face, 90))
    )
    assert view.unseen.float().mean() > 0.25
    assert (view.rgb.argmax(0) == truth.rgb.argmax(0))[view.unseen].float().mean() > 0.85
    torch.testing.assert_close(*(one.rgb[:, 50:] for one in (view, truth)))


@pytest.mark.parametrize("lens", [Lens(True, (0.05, -0.01, 0.002, 0)), Lens(False, (-0.2, 0.04, 0), (0.002, -0.001))])
def test_a_lens_projects_as_opencv_does_and_its_rays_land_on_their_pixels(lens):
    camera = Cameras([[110, 0, 80.5], [0, 105, 59.5], [0, 0, 1]], np.eye(4), 120, 160)
    rays = lens.directions(camera).reshape(-1, 3).astype(float)
    centres = np.dstack(np.meshgrid(np.arange(160) + 0.5, np.arange(120) + 0.5)).reshape(-1, 2)
    project = cv2.fisheye.projectPoints if lens.fisheye else cv2.projectPoints
    theirs = project(rays[None], np.zeros(3), np.zeros(3), camera.intrinsics[0].numpy(), np.array(lens.coefficients))[0]
    assert np.abs(theirs.reshape(-1, 2) - centres).max() < 0.05
    assert np.abs(lens.project(camera, 3 * rays) - centres).max() < 0.05
    assert np.isnan(lens.project(camera, np.array([[0.1, 0, -1.0]]))).all() != lens.fisheye
