"""Seeded cameras and Gaussians, and how close two pictures are."""

import math

import torch

from vggd_ns import Cameras, Gaussians
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import quaternion_to_matrix, rigid

FACING_X = torch.tensor([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], dtype=torch.float64)


def decibels(a, b):
    return -10 * math.log10(max(float((a.double() - b.double()).detach().square().mean()), 1e-20))


def random_pose(seed, reach=10.0):
    generator = torch.Generator().manual_seed(seed)
    quaternion, position = torch.randn(7, generator=generator, dtype=torch.float64).split((4, 3))
    return rigid(quaternion_to_matrix(quaternion), reach * position / position.norm())


def ring(count=3, height=32, width=48):
    """Cameras around a car, the first facing x, each with another lens."""
    poses = [motion(yaw=360 * i / count + 3 * i) @ motion(0.5, 0.1, 0.02 * i) @ FACING_X for i in range(count)]
    lenses = [
        [[width * (0.8 - 0.02 * i), 0, width * 0.52], [0, width * 0.75, height * 0.47], [0, 0, 1]] for i in range(count)
    ]
    return Cameras(lenses, torch.stack(poses), height, width)


def cloud(count=300, seed=0, size=0.3):
    """Gaussians all around the origin, from nearly invisible to opaque."""
    generator = torch.Generator().manual_seed(seed)
    means, quats, log_scales = torch.randn(count, 10, generator=generator).split((3, 4, 3), dim=1)
    opacities, colors = torch.rand(count, 4, generator=generator).split((1, 3), dim=1)
    return Gaussians(
        means * torch.tensor([4, 4, 1.5]),
        quats,
        size * log_scales.exp(),
        (1.3 * opacities[:, 0] ** 2).clamp(max=1),
        colors,
    )


def values_and_gradients(draw, gaussians, cameras):
    """A renderer's colour, depth and alpha, and the five gradients of a seeded sum of them."""
    leaves = gaussians.map(lambda tensor: tensor.detach().clone().requires_grad_())
    view = draw(leaves, cameras)
    outputs = [view.rgb, view.depth, view.alpha]
    generator = torch.Generator().manual_seed(0)
    sum((output * torch.randn(output.shape, generator=generator).to(output)).sum() for output in outputs).backward()
    return [output.detach().double().cpu() for output in outputs], [leaf.grad.double().cpu() for leaf in leaves.tensors]
