"""A world in closed form: a road, a wall across it, and upright boards. Cameras stand 1.5 m above the road."""

from dataclasses import dataclass

import torch

from tests.scenes import FACING_X
from vggd_ns import Cameras
from vggd_ns.export.replay.painting.witnesses import Witness
from vggd_ns.geometry.paths import motion
from vggd_ns.reconstruction.detail.surfaces import Photo, Surface

HEIGHT, WIDTH = 90, 160
WALL = 30.0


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
        own = rays[..., 0] / (board.forward - origin[0])
        _, y, z = (origin + rays / own[..., None]).unbind(-1)
        hit = (own > disparity) & ((y - board.left).abs() < 1) & (z < 0.5)
        colors = torch.where(hit, 0.5 + 0.4 * (14 * z).sin(), colors)
        disparity, on_board = torch.where(hit, own, disparity), on_board | hit
    return colors, disparity, on_board


def witness(camera, *boards, gain=1.0, colors=None):
    true_colors, disparity, _ = see(camera, *boards)
    colors = (gain * (true_colors if colors is None else colors)).clamp(0, 1)
    surface = Surface(camera, disparity, colors, torch.ones_like(disparity, dtype=torch.bool))
    return Witness(surface, Photo(camera, (255 * colors).round().byte(), None), torch.full((3,), gain))
