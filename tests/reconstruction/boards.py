"""A world in closed form: a road, a wall across it, and upright boards. Cameras stand 1.5 m above the road."""

from dataclasses import dataclass

import torch

from tests.scenes import FACING_X
from vggd_ns import Cameras
from vggd_ns.geometry import RigFrame
from vggd_ns.geometry.paths import motion
from vggd_ns.reconstruction.rgbd import Photo, RgbdFrame

HEIGHT, WIDTH = 90, 160
WALL = 30.0
WORLD = RigFrame(torch.eye(4, dtype=torch.float64))


@dataclass
class Board:
    """Two metres wide and high, with dark and light stripes."""

    forward: float
    left: float


def camera(forward=0.0, left=0.0, up=0.0, yaw=0.0):
    lens = [[130, 0, WIDTH / 2], [0, 130, HEIGHT / 2], [0, 0, 1]]
    return Cameras(lens, motion(forward, left, up, yaw) @ FACING_X, HEIGHT, WIDTH)


def see(camera, *boards):
    """Colours, disparity, and where a board shows."""
    origin, rays = camera.positions[0].float(), camera.rays()[0]
    disparity = torch.maximum(rays[..., 0] / (WALL - origin[0]), -rays[..., 2] / (1.5 + origin[2]))
    x, y, z = (origin + rays / disparity[..., None]).unbind(-1)
    colors = 0.5 + 0.2 * torch.stack([(1.9 * y + phase).sin() * (0.5 * x + 1.3 * z).cos() for phase in (0, 1, 2)])
    on_board = torch.zeros_like(x, dtype=torch.bool)
    for board in boards:
        to_board = rays[..., 0] / (board.forward - origin[0])
        _, y, z = (origin + rays / to_board[..., None]).unbind(-1)
        hit = (to_board > disparity) & ((y - board.left).abs() < 1) & (z < 0.5)
        colors = torch.where(hit, 0.5 + 0.4 * (14 * z).sin(), colors)
        disparity, on_board = torch.where(hit, to_board, disparity), on_board | hit
    return colors, disparity, on_board


def source(camera, *boards, gain=1.0, colors=None):
    true_colors, disparity, _ = see(camera, *boards)
    colors = (gain * (true_colors if colors is None else colors)).clamp(0, 1)
    photo, valid = Photo(camera, (255 * colors).round().byte(), None), torch.ones_like(disparity, dtype=torch.bool)
    return RgbdFrame(WORLD, camera, disparity[None], colors[None], valid[None], torch.full((1, 3), gain), [photo])
