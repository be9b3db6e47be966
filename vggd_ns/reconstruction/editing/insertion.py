"""An actor, made ready for a place where it was not recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.rotations import quaternion_to_matrix
from vggd_ns.reconstruction.drive.actor import FLOOR, Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.reconstruction.editing.light import illumination
from vggd_ns.reconstruction.editing.road import standing_on_road
from vggd_ns.reconstruction.frame.surfels import from_tangents
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload_like


@dataclass(frozen=True)
class Insertion:
    margin: float = 0.12
    """Metres around its box, beyond which no Gaussian may reach."""
    gap: float = 0.15
    """Metres. A mirrored Gaussian is kept where the actor has none this near, nor within two of its own scales."""
    min_opacity: float = 0.2
    """Fainter Gaussians close no gap."""
    shadow_opacity: float = 0.4
    """Of each of the shadow's Gaussians, under the body's middle."""
    penumbra: float = 0.5
    """Metres beyond the box's edge, over which the shadow fades."""
    shadow_cell: float = 0.12
    """Metres between its Gaussians."""

    def __call__(
        self, actor: Actor, track: Track, backgrounds: Sequence[Gaussians], recording: Recording, on_road: bool
    ) -> Actor:
        # Refinement leaves a haze around an actor, which was the road behind it in the recorded views.
        half = upload_like(torch.tensor(actor.size) / 2 + self.margin, actor.gaussians.means)
        body = actor.select(actor.is_body & (actor.gaussians.means.abs() + _extents(actor.gaussians) < half).all(1))
        if not len(body.gaussians):
            raise VggdError(f"{actor} has nothing to show, as no camera saw it. Choose another actor.")
        light = illumination(backgrounds, recording)
        gain = torch.tensor(light) / torch.tensor(actor.light or light)
        body = replace(body, gaussians=replace(body.gaussians, colors=body.gaussians.colors * gain.to(half.device)))
        whole = Node.cat([body, self.mirrored(body), Node.of(self.shadow(actor.size).to(half.device))])
        if on_road:
            track = standing_on_road(track, actor.size[2], backgrounds, recording)
        surfels = actor.surfels and Node.cat([actor.surfels, self.mirrored(actor.surfels)])
        return replace(actor.with_node(whole), track=track, light=light, surfels=surfels)

    def mirrored(self, body: Node) -> Node:
        """What its left side adds to its right, and its right to its left. It counts as guessed."""
        gaussians = body.gaussians
        means = gaussians.means * gaussians.means.new_tensor([1, -1, 1])
        quats = gaussians.quats * gaussians.quats.new_tensor([1, -1, 1, -1])
        solid = gaussians.means[gaussians.opacities > self.min_opacity]
        gaps = KDTree(solid.cpu().numpy()).query(means.cpu().numpy())[0]
        is_missing = torch.from_numpy(gaps).to(means) > (2 * gaussians.scales.median(1).values).clamp(min=self.gap)
        mirror = Node(replace(gaussians, means=means, quats=quats), torch.ones_like(body.guessed), body.intensity)
        return mirror.select(is_missing & ~body.guessed)

    def shadow(self, size: tuple[float, float, float]) -> Gaussians:
        """A black layer just over the road: the ambient occlusion of a box of this size."""
        half = torch.tensor(size[:2]) / 2
        along, across = (torch.arange(0, side + self.penumbra, self.shadow_cell) for side in half.tolist())
        places = torch.cartesian_prod(*(torch.cat([-steps[1:], steps]) for steps in (along, across)))
        inside = ((half - places.abs()) / self.penumbra + 1).clamp(0, 1).prod(1)
        means = torch.nn.functional.pad(places, (0, 1), value=0.8 * FLOOR - size[2] / 2)
        x, y, _ = (0.7 * self.shadow_cell * torch.eye(3))[:, None].expand(3, len(means), 3)
        layer = from_tangents(means, x, y, torch.zeros_like(means))
        return replace(layer, opacities=self.shadow_opacity * inside.square())


def _extents(gaussians: Gaussians) -> Float[Tensor, "gaussian 3"]:
    """The standard deviations along x, y and z."""
    return (quaternion_to_matrix(gaussians.quats) * gaussians.scales[:, None]).norm(dim=2)
