"""What a move uncovers within a camera's view: a guess at the background behind each edge, and a layer under cracks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Bool
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.rotations import quaternion_to_matrix
from vggd_ns.reconstruction.detail.edges import near_edges
from vggd_ns.reconstruction.detail.maps import filled, scaled
from vggd_ns.reconstruction.detail.surfaces import EDGE, FARTHEST, SKY, Surface
from vggd_ns.reconstruction.detail.surfels import for_pixels
from vggd_ns.reconstruction.ground import Ground
from vggd_ns.reconstruction.sight import Sight, dilated

ON_GROUND = 0.25
"""Metres above the plane."""
_UNDER = 1.03
"""How many times as deep as a surface the layer under it lies."""
_MAX_PUSH = 2.0
_RIM = 2.8
"""Scales from a Gaussian's middle within which it shows."""
_RIM_POINTS = 10


def underlay(surface: Surface, owned: Bool[Tensor, "height width"]) -> Gaussians:
    """A coarse copy just behind a surface. Seen from near, the gaps between fine Gaussians show the same colour."""
    at_edge = near_edges(surface.disparity, surface.focal)
    wanted = surface.kept & ~at_edge & (scaled(owned, surface.camera.size, "area") > 0)
    return for_pixels(replace(surface, disparity=1 / (_UNDER * surface.farthest)), wanted, size=0.8)


def background(surface: Surface, owned: Bool[Tensor, "height width"], ground: Ground | None) -> Gaussians:
    """The far side of each edge, carried on behind the near side, and the ground on under what stands on it."""
    disparity, step = surface.disparity, 2 * EDGE / surface.focal
    beside = dilated(disparity, 1) - disparity > step
    far_side = (dilated(disparity, 3) - disparity > 3 * step) | beside
    far_side &= disparity + dilated(-disparity, 1) < step
    weights = far_side * surface.kept * torch.where(beside, 0.1, 1.0)  # At an edge the near side's colour is mixed in.
    sky = disparity < 1 / SKY
    weights = weights * (sky | ~dilated(sky, 3))  # The skyline's depth is blurred, so it only seems to be a background.
    guess = filled(torch.cat([surface.colors, disparity[None]]), weights * ~sky, steps=(2, 4))
    is_sky = filled(sky.float(), weights, steps=(2, 4)) > 0.5
    open_sky = surface.kept * sky * torch.where(dilated(~sky, 1), 0.01, 1.0)
    colors = torch.where(is_sky, filled(surface.colors, open_sky), guess[:3])
    behind = guess[3].masked_fill(is_sky, 0).clamp(min=1 / FARTHEST)
    if ground is not None:
        plane = ground.disparity(surface.camera)[0]
        on_ground = surface.kept & ~dilated(ground.height(surface.points) > ON_GROUND, 1) & (plane > 0)
        if on_ground.any():
            colors = torch.where(plane > behind, filled(surface.colors, on_ground, steps=(2, 4)), colors)
            behind = torch.maximum(behind, plane)
    hidden = dilated(disparity - behind > step / 2, 2) & surface.kept & (weights.sum() > 0)
    hidden &= scaled(owned, surface.camera.size, "area") > 0
    return for_pixels(Surface(surface.camera, behind / _UNDER, colors, surface.kept), hidden, size=0.8)


def out_of_sight(guesses: Gaussians, surfaces: Sequence[Surface]) -> Gaussians:
    """Guesses must not cover what a camera saw. Each moves away from the rig until it is behind that, or goes."""
    total = torch.ones_like(guesses.opacities)
    for _ in range(2):
        push = _push_needed(guesses, surfaces)[:, None]
        guesses = replace(guesses, means=guesses.means * push, scales=guesses.scales * push)
        total = total * push[:, 0]
    return guesses[total < _MAX_PUSH]


def _push_needed(guesses: Gaussians, surfaces: Sequence[Surface]) -> Tensor:
    """Renderers sort by the depth of a Gaussian's middle, so that must lie behind all that its rim reaches."""
    axes = quaternion_to_matrix(guesses.quats) * guesses.scales[:, None]
    turns = torch.arange(_RIM_POINTS).to(axes)[:, None, None] * (2 * math.pi / _RIM_POINTS)
    radii = _RIM * (1 - 0.35 * (torch.arange(_RIM_POINTS) % 2)).to(axes)[:, None, None]
    push = torch.ones_like(guesses.opacities)
    for surface in surfaces:
        middle = Sight.of(guesses.means, surface.camera)
        near = ((middle.grid.abs().amax(1) < 1.5) & (middle.depth > 0)).nonzero()[:, 0]
        rim = radii * (turns.cos() * axes[near, :, 0] + turns.sin() * axes[near, :, 1])
        sight = Sight.of(guesses.means[near] + rim, surface.camera)
        reached = sight.inside * sight.sample(surface.farthest * surface.kept, "nearest")
        push[near] = torch.maximum(push[near], 1.01 * reached.amax(0) / middle.depth[near])
    return push.clamp(max=_MAX_PUSH)
