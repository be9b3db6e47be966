"""A scene of closed-form shapes: a road with two lines, a wall across its end, and boxes as cars."""

from dataclasses import replace
from functools import cache

import torch

from vggd_ns import Actor, Cameras, DriveScene, Gaussians
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.reconstruction.drive.calibration import Calibration
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.stretch import Stretch
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.reconstruction.editing.light import illumination
from vggd_ns.reconstruction.frame.surfels import from_tangents

START, SPEED, WALL = 1.6e9, 5.0, 30.0
WORLD = motion(400_000, 5_000_000, 20, yaw=30)
SIZE = (4.0, 2.0, 1.5)
GREY, RED = (0.4, 0.4, 0.4), (0.8, 0.1, 0.1)
GAINS = {"front": 1.0, "back": 0.5}


def sheet(corner, first, second, color, cell=0.2):
    """A parallelogram, as flat Gaussians."""
    corner, first, second = (torch.tensor(vector, dtype=torch.float32) for vector in (corner, first, second))
    counts = [round(float(side.norm()) / cell) for side in (first, second)]
    shares = torch.cartesian_prod(*[(torch.arange(count) + 0.5) / count for count in counts])
    means = corner + shares @ torch.stack([first, second])
    across, down = ((0.7 * side / count).expand_as(means) for side, count in zip((first, second), counts))
    return from_tangents(means, across, down, torch.tensor(color).expand_as(means).clone())


def car(poses, sides=(-1, 1)):
    faces = [sheet((x, -1, -0.6), (0, 2, 0), (0, 0, 1.35), RED, 0.08) for x in (-2, 2)]
    faces += [sheet((-2, y, -0.6), (4, 0, 0), (0, 0, 1.35), RED, 0.08) for y in sides]
    node = Node.of(Gaussians.cat([*faces, sheet((-2, -1, 0.75), (4, 0, 0), (0, 2, 0), RED, 0.08)]))
    return Actor(node.gaussians, node.guessed, node.intensity + 0.8, "car", SIZE, Track.of(poses))


def box_pose(x, y, yaw=0):
    return WORLD @ motion(x, y, SIZE[2] / 2, yaw)


def car_pose(seconds):
    return WORLD @ motion(SPEED * seconds)


@cache
def street(tint=(1.0, 1.0, 1.0), camber=0.0):
    """Two seconds. The road rises to the left by `camber`. `ahead` is in the left lane, with its left side unseen."""
    road = sheet((-12, -8, -8 * camber), (42, 0, 0), (0, 16, 16 * camber), GREY)
    road.colors[(road.means[:, 1].abs() - 1.8).abs() < 0.15] = 0.9
    wall = sheet((WALL, -8, 0), (0, 16, 0), (0, 0, 6), (0.2, 0.3, 0.6))
    static = Gaussians.cat([road, wall])
    background = Node.of(replace(static, colors=static.colors * torch.tensor(tint))).transformed(WORLD)
    background = replace(background, intensity=background.intensity + 0.2)

    intrinsics = [[60, 0, 48], [0, 60, 27], [0, 0, 1]]
    rig = tuple(Cameras(intrinsics, motion(0, 0, 1.5, yaw) @ FACING_FORWARD, 54, 96) for yaw in (0, 180))
    path = Track.of({START + tenths / 10: car_pose(tenths / 10) for tenths in range(21)})
    recording = Recording(path, True, tuple(GAINS), rig, motion(up=2, yaw=-90), {"front": 0.0, "back": 0.04})
    views = Cameras.cat(recording.cameras(START + 1))
    exposure = Exposure(views, torch.tensor([*GAINS.values()])[:, None].repeat(1, 3))
    stretch = Stretch(
        background, background.select(slice(0)), Calibration(exposure, torch.zeros(2, 6)), views, path.span
    )

    ahead = car({START - 1: box_pose(2, 3.5), START + 3: box_pose(26, 3.5)}, sides=(-1,))
    actors = {"parked": car({START: box_pose(14, -4)}), "ahead": ahead}
    light = illumination([background.gaussians], recording)
    return DriveScene((stretch,), {name: replace(actor, light=light) for name, actor in actors.items()}, recording)
