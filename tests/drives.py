"""A drive's scene of a few hundred Gaussians, on a map: four seconds around a bend, in two stretches."""

import math
from dataclasses import replace

import torch

from vggd_ns import Actor, Cameras, DriveScene, Gaussians
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.reconstruction.drive.calibration import Calibration
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.stretch import SKY_DISTANCE, Stretch
from vggd_ns.reconstruction.drive.track import Track

START, SPEED, RADIUS = 1.6e9, 5.0, 60.0
MAP = motion(400_000, 5_000_000, 20, yaw=170)
"""The heading passes 180 degrees."""
NAMES = ("front", "<b>{back}")


def on_road(metres, left=0.0, up=0.0):
    return MAP @ motion(left=RADIUS) @ motion(yaw=math.degrees(metres / RADIUS)) @ motion(left=left - RADIUS, up=up)


def blobs(means, scales, colors):
    count = len(means)
    quats, opacities = torch.eye(4)[:1].repeat(count, 1), torch.full((count,), 0.9)
    return Gaussians(means, quats, torch.tensor(scales).repeat(count, 1), opacities, colors.expand(count, 3).clone())


def car(color, poses):
    means = torch.cartesian_prod(torch.linspace(-1.6, 1.6, 5), torch.linspace(-0.6, 0.6, 3), torch.tensor([-0.3, 0.3]))
    means = means + 0.05 * torch.rand(means.shape, generator=torch.Generator().manual_seed(0))
    node = Node.of(blobs(means, [0.3, 0.25, 0.25], torch.tensor(color)))
    return Actor(node.gaussians, node.guessed, node.intensity, "car", (4.0, 2.0, 1.5), Track.of(poses))


def stretch(recording, first, last, seed, density):
    """Each has colours, exposures and pose errors of its own."""
    random = torch.Generator().manual_seed(seed)
    x, y = torch.rand(2, 300 * density, generator=random)
    means = torch.stack([55 * x - 15, 24 * y - 10, torch.zeros_like(x)], dim=1)
    scale = 0.4 / math.sqrt(density)
    road = blobs(means, [scale, scale, 0.01], 0.2 + 0.3 * torch.rand(len(x), 3, generator=random))
    z, longitudes = torch.linspace(-0.999, 0.999, 2000), 2.39996 * torch.arange(2000)  # A Fibonacci lattice.
    directions = torch.stack([longitudes.cos() * z.asin().cos(), longitudes.sin() * z.asin().cos(), z], dim=1)
    sky = blobs(SKY_DISTANCE * directions, [200.0] * 3, 0.4 + 0.2 * directions.roll(seed, 1))
    views = Cameras.cat([camera for second in range(first, last + 1) for camera in recording.cameras(START + second)])
    gains = 0.6 + 0.8 * torch.rand(len(views), 3, generator=random)
    errors = torch.randn(len(views), 6, generator=random) * torch.tensor([0.02] * 3 + [0.1] * 3)
    calibration, span = Calibration(Exposure(views, gains), errors), (START + first, START + last)
    return Stretch(Node.of(road.transformed(MAP)), Node.of(sky), calibration, views, span)


def bend(density=1):
    """The red car leads, the green one is parked on the right, and the blue one is there for a second."""
    seconds = [tenths / 10 for tenths in range(0, 41, 5)]
    intrinsics = [[200, 0, 160], [0, 200, 120], [0, 0, 1]]
    rig = tuple(Cameras(intrinsics, motion(1, 0, 1.5, yaw) @ FACING_FORWARD, 240, 320) for yaw in (0, 180))
    path = Track.of({START + second: on_road(SPEED * second) for second in seconds})
    recording = Recording(path, True, NAMES, rig, None)
    actors = {
        "red": car([0.9, 0.1, 0.1], {START + second: on_road(9 + 6 * second, up=0.75) for second in seconds}),
        "green": car([0.1, 0.9, 0.1], {START: on_road(13, -4, 0.75)}),
        "blue": car([0.1, 0.1, 0.9], {START + second: on_road(22 - 2 * second, 3.5, 0.75) for second in (1, 2)}),
    }
    empty = actors["green"].select(slice(0))
    actors["unseen"] = replace(empty, track=Track.of({START + second: on_road(0, 9) for second in (0, 4)}))
    stretches = (stretch(recording, 0, 1, 1, density), stretch(recording, 3, 4, 2, density))
    return DriveScene(stretches, actors, recording, "a <bend>")
