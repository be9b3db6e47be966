"""What a parked actor leaves in the background: its shadow, the foot of its tyres, and stray Gaussians."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.support.transfers import upload_like

_MAX_SAMPLES = 500
"""Of the ground around one actor."""


@dataclass(frozen=True)
class Removal:
    ground: float = 0.3
    """Metres above and below the box's bottom that are of the ground."""
    margin: float = 0.2
    """Metres around the box within which all above the ground goes."""
    umbra: float = 0.3
    penumbra: float = 0.7
    """Metres from the box up to which the ground is inpainted, wholly and in part."""
    ring: float = 1.2
    """Metres beyond those, which give the colours."""
    smoothing: float = 0.7
    """Metres, of their inverse distance weights."""
    color_spread: float = 0.15
    """A colour this far from their median counts half, so that markings do not bleed."""

    def __call__(self, background: Node, removed: Sequence[Actor], actors: Sequence[Actor]) -> Node:
        """`actors` are all of the scene's, since no parked one's shadow may give colours."""
        gaussians = background.gaussians
        parked = [actor for actor in actors if _shades_background(actor)]
        colors, guessed, kept = (
            gaussians.colors.clone(),
            background.guessed.clone(),
            torch.ones_like(background.guessed),
        )

        def against(actor: Actor, means: Tensor) -> tuple[Float[Tensor, " point"], Float[Tensor, " point"]]:
            """Metres outside its footprint, and above its bottom."""
            to_box = invert(actor.track.poses[0]) @ motion(*gaussians.origin.tolist())
            local = transformed_points(upload_like(to_box, means), means)
            half = upload_like(torch.tensor(actor.size) / 2, means)
            return (local[:, :2].abs() - half[:2]).relu().norm(dim=1), local[:, 2] + half[2]

        for actor in filter(_shades_background, removed):
            centre, reach = actor.track.poses[0, :3, 3], math.hypot(*actor.size) / 2 + self.penumbra + self.ring
            offsets = gaussians.means - upload_like(centre - gaussians.origin, gaussians.means)
            rows = (offsets.norm(dim=1) < reach).nonzero()[:, 0]
            means = gaussians.means[rows]
            outside, height = against(actor, means)
            kept[rows[(outside < self.margin) & (height > self.ground) & (height < actor.size[2] + self.margin)]] = (
                False
            )

            on_ground = height.abs() < self.ground
            is_lit = on_ground & (outside < self.penumbra + self.ring)
            for other in parked:
                if (other.track.poses[0, :3, 3] - centre).norm() < reach + max(other.size):
                    is_lit &= against(other, means)[0] > self.penumbra
            if not is_lit.any():
                continue
            samples = rows[is_lit][:: int(is_lit.sum()) // _MAX_SAMPLES + 1]
            shaded = on_ground & (outside < self.penumbra)
            distances = torch.cdist(means[shaded] - means[0], gaussians.means[samples] - means[0])
            around = gaussians.colors[samples]
            unusual = ((around - around.median(0).values) / self.color_spread).square().sum(1)
            weights = gaussians.opacities[samples] / (1 + unusual) / (distances.square() + self.smoothing**2).square()
            inpainted = weights @ around / weights.sum(1, keepdim=True).clamp(min=1e-12)
            shares = ((self.penumbra - outside[shaded]) / (self.penumbra - self.umbra)).clamp(max=1)
            colors[rows[shaded]] = colors[rows[shaded]].lerp(inpainted, shares[:, None])
            guessed[rows[shaded]] |= shares == 1
        return replace(background, gaussians=replace(gaussians, colors=colors), guessed=guessed).select(kept)


def _shades_background(actor: Actor) -> bool:
    """A moving actor carries its own shadow, and so does an inserted one, as a black layer."""
    under = actor.gaussians.colors[~actor.is_body]
    return not actor.moves and not under.eq(0).all(1).float().mean() > 0.9
