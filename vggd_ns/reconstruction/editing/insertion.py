"""An actor, made ready for a place where it was not recorded."""

from dataclasses import dataclass, replace

import torch
from scipy.spatial import KDTree

from vggd_ns.geometry import Gaussians
from vggd_ns.reconstruction.drive.actor import FLOOR, Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.reconstruction.editing.light import illumination
from vggd_ns.reconstruction.editing.road import standing_on_road
from vggd_ns.reconstruction.frame.surfels import from_tangents
from vggd_ns.support.errors import VggdError


@dataclass(frozen=True)
class Insertion:
    gap: float = 0.15
    """Metres. A mirrored Gaussian is kept where the actor has none this near, nor within two of its own scales."""
    min_opacity: float = 0.2
    """Fainter Gaussians close no gap."""
    shadow_opacity: float = 0.6
    """Of each of the shadow's Gaussians, under the body's middle."""
    penumbra: float = 0.35
    """Metres to each side of the box's edge, over which the shadow fades."""
    shadow_cell: float = 0.12
    """Metres between its Gaussians."""

    def __call__(self, actor: Actor, track: Track, background: Gaussians, recording: Recording, on_road: bool) -> Actor:
        body = actor.select(actor.is_body)
        if not len(body.gaussians):
            raise VggdError(f"{actor} has nothing to show, as no camera saw it. Choose another actor.")
        light = illumination(background, recording)
        gain = torch.tensor(light) / torch.tensor(actor.light or light)
        body = replace(
            body, gaussians=replace(body.gaussians, colors=body.gaussians.colors * gain.to(background.device))
        )
        whole = Node.cat([body, self.mirrored(body), Node.of(self.shadow(actor.size).to(background.device))])
        if on_road:
            track = standing_on_road(track, actor.size[2], background, recording)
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
        inside = ((half - places.abs()) / (2 * self.penumbra) + 0.5).clamp(0, 1).prod(1)
        means = torch.nn.functional.pad(places, (0, 1), value=0.8 * FLOOR - size[2] / 2)
        x, y, _ = (0.7 * self.shadow_cell * torch.eye(3))[:, None].expand(3, len(means), 3)
        layer = from_tangents(means, x, y, torch.zeros_like(means))
        return replace(layer, opacities=self.shadow_opacity * inside.square())
