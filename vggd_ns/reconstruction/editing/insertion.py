"""An actor, made ready for a place where it was not recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.rotations import quaternion_to_matrix
from vggd_ns.reconstruction.drive.actor import FLOOR, Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.reconstruction.editing.completion import Completion
from vggd_ns.reconstruction.editing.light import illumination
from vggd_ns.reconstruction.editing.road import standing_on_road
from vggd_ns.reconstruction.frame.surfels import from_tangents
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload_like


@dataclass(frozen=True)
class Insertion:
    completion: Completion = Completion()
    margin: float = 0.12
    """Metres around its box, beyond which no Gaussian may reach. A coarse actor gets two of its usual scales."""
    shadow_opacity: float = 0.4
    """Of each of the shadow's Gaussians, under the body's middle."""
    penumbra: float = 0.4
    """Metres beyond the box's edge, over which the shadow fades."""
    shadow_cell: float = 0.12
    """Metres between its Gaussians."""

    def __call__(
        self, actor: Actor, track: Track, backgrounds: Sequence[Gaussians], recording: Recording, on_road: bool
    ) -> Actor:
        body = self.trimmed(actor.select(actor.is_body))
        if not len(body.gaussians):
            raise VggdError(f"{actor} has nothing to show, as no camera saw it. Choose another actor.")
        device = actor.gaussians.device
        light = illumination(backgrounds, recording)
        gain = torch.tensor(light) / torch.tensor(actor.light or light)
        body = replace(body, gaussians=replace(body.gaussians, colors=body.gaussians.colors * gain.to(device)))
        whole = Node.cat([self.completion(body, actor.size), Node.of(self.shadow(actor.size).to(device))])
        if on_road:
            track = standing_on_road(track, actor.size[2], backgrounds, recording)
        surfels = actor.surfels and self.completion(actor.surfels, actor.size)
        return replace(actor.with_node(whole), track=track, light=light, surfels=surfels)

    def trimmed(self, body: Actor) -> Actor:
        """Without the haze around it, which in the recorded views was the road behind it."""
        gaussians = body.gaussians
        extents = (quaternion_to_matrix(gaussians.quats) * gaussians.scales[:, None]).norm(dim=2)
        margin = (2 * extents.amax(1).nanmedian()).clamp(min=self.margin)
        half = upload_like(torch.tensor(body.size) / 2, extents)
        return body.select((gaussians.means.abs() + extents < half + margin).all(1))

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
