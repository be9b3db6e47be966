"""A node as small integers, which a general compressor packs into about 9 bytes a Gaussian.

A position is kept to a share of its Gaussian's own size. Gaussians are sorted along a Morton curve, so that each
differs little from the one before.
"""

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.morton import morton_order
from vggd_ns.geometry.rotations import matrix_to_quaternion, quaternion_to_matrix
from vggd_ns.reconstruction.drive.node import Node

COLUMNS = 16
_FINEST_LEVEL = -12
"""Positions are never finer than two to this power, in metres."""
_POSITION_STEP = 0.25
"""At most, of the middle scale."""
_SCALE_STEP = 0.125
_MAX_ASPECT = 200.0
"""A thinner Gaussian looks no different."""
_QUATERNION_STEPS = 56
_OPACITY_STEPS = 32
_COLOR_STEPS = 80
_INTENSITY_STEPS = 15
_RGB_TO_YCOCG = torch.tensor([[0.25, 0.5, 0.25], [0.5, 0, -0.5], [-0.25, 0.5, -0.25]])
_HALF_TURNS = torch.tensor([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
_DELTA_CODED = [0, 1, 2, 3, 12, 13, 14, 15]
"""The columns of level, position, colour and intensity."""


def encoded(node: Node, position_step: float = _POSITION_STEP) -> UInt8[np.ndarray, "byte column gaussian"]:
    """It changes the Gaussians' order. Their origin is not held."""
    node = node.to("cpu")
    means, quats, scales, opacities, colors = node.gaussians.tensors
    scales = torch.maximum(scales.abs(), scales.abs().amax(1, keepdim=True) / _MAX_ASPECT).clamp(min=1e-6)
    scales, quats = _canonical(scales, quats)
    levels = (position_step * scales[:, 1:2]).log2().floor().clamp(min=_FINEST_LEVEL)
    cells = (means.double() / levels.exp2()).round()
    columns = [
        levels,
        cells,
        scales.log() / _SCALE_STEP - (levels * np.log(2) / _SCALE_STEP).round(),
        node.guessed[:, None].float(),
        quats[:, 1:] * _QUATERNION_STEPS,
        (opacities[:, None].sqrt() * _OPACITY_STEPS).floor().clamp(max=_OPACITY_STEPS - 1),
        colors @ _RGB_TO_YCOCG.T * _COLOR_STEPS,
        node.intensity[:, None] * _INTENSITY_STEPS,
    ]
    table = torch.cat([column.round().long() for column in columns], dim=1)
    table = table[morton_order(cells.long(), groups=levels[:, 0].long())]
    table[1:, _DELTA_CODED] = table[:, _DELTA_CODED].diff(dim=0)
    zigzag = ((table << 1) ^ (table >> 63)).numpy().astype("<u4")
    return np.ascontiguousarray(zigzag.view(np.uint8).reshape(-1, COLUMNS, 4).T)


def decoded(planes: UInt8[np.ndarray, "byte column gaussian"], origin: Float[Tensor, "3"]) -> Node:
    zigzag = torch.from_numpy(np.ascontiguousarray(planes.T).view("<u4")[..., 0].astype(np.int64))
    table = (zigzag >> 1) ^ -(zigzag & 1)
    table[:, _DELTA_CODED] = table[:, _DELTA_CODED].cumsum(0)
    levels, cells, scales, guessed, turns, opacities, colors, intensity = table.split([1, 3, 3, 1, 3, 1, 3, 1], 1)
    vectors = turns / _QUATERNION_STEPS
    gaussians = Gaussians(
        (cells * levels.double().exp2()).float(),
        torch.cat([(1 - vectors.square().sum(1, keepdim=True)).relu().sqrt(), vectors], dim=1),
        ((scales + (levels.float() * np.log(2) / _SCALE_STEP).round()) * _SCALE_STEP).exp(),
        ((opacities[:, 0] + 0.5) / _OPACITY_STEPS).square(),
        (colors / _COLOR_STEPS @ _RGB_TO_YCOCG.inverse().T).relu(),
        origin,
    )
    return Node(gaussians, guessed[:, 0] > 0, intensity[:, 0] / _INTENSITY_STEPS)


def _canonical(scales: Float[Tensor, "gaussian 3"], quats: Float[Tensor, "gaussian 4"]) -> tuple[Tensor, Tensor]:
    """Of the 24 ways to write one ellipsoid: with falling scales and the least rotation, so that w is 0.5 or more."""
    scales, order = scales.sort(dim=1, descending=True, stable=True)
    axes = quaternion_to_matrix(quats).gather(2, order[:, None].expand(-1, 3, -1))
    axes[..., 2] = torch.linalg.cross(axes[..., 0], axes[..., 1])
    signs = _HALF_TURNS[(axes.diagonal(dim1=1, dim2=2) @ _HALF_TURNS.T).argmax(1)]
    quats = matrix_to_quaternion(axes * signs[:, None])
    return scales, quats * quats[:, :1].sign()
