"""The depth of a new view, from all that a frame and its neighbours saw.

Each frame proposes a depth for each pixel. The frame's own always stands, so a thing that moves is never voted away.
A neighbour's goes before it only where the frame could not see, and more frames saw a surface than saw through it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.export.replay.painting.warping import warped
from vggd_ns.export.replay.painting.witnesses import SAME_DISPARITY, Witness
from vggd_ns.geometry import Cameras
from vggd_ns.reconstruction.detail.maps import Map
from vggd_ns.reconstruction.sight import Sight

_SAME_SURFACE = 0.1
"""Proposals within this share of each other are averaged."""
_NEARBY = 0.5
"""Metres. A frame's weight in that average is one over this and its distance from the new camera."""


def fused_disparity(camera: Cameras, own: Sequence[Witness], neighbours: Sequence[Sequence[Witness]]) -> Map:
    """0 where nothing was seen. Each frame's first witness is the one most like the camera."""
    disparity = _own_disparity(camera, own)
    if not neighbours:
        return _despeckled(disparity)
    lent = torch.stack([_nearest(camera, witnesses) for witnesses in neighbours])
    chosen = _chosen(camera, disparity, lent, [own, *neighbours])
    proposals = torch.cat([disparity[None], lent])
    places = torch.stack([witnesses[0].position for witnesses in (own, *neighbours)])
    distances = (places - camera.positions.float()).norm(dim=1)
    weights = (_agree(proposals, chosen) & (proposals > 0)) / (distances[:, None, None] + _NEARBY)
    return _despeckled((proposals * weights).sum(0) / weights.sum(0).clamp(min=1e-9))


def _nearest(camera: Cameras, witnesses: Sequence[Witness]) -> Map:
    return torch.stack([warped(witness.surface, camera) for witness in witnesses]).amax(0)


def _own_disparity(camera: Cameras, own: Sequence[Witness]) -> Map:
    """All that the first camera saw, and of the others' surfaces those that it did not see."""
    chief, *others = own
    disparity = warped(chief.surface, camera)
    if not others:
        return disparity
    rest = _nearest(camera, others)
    points = camera.unproject(1 / rest[None].clamp(min=1e-6))[0]
    seen = chief.surface.sees(Sight.of(points, chief.surface.camera))
    return torch.where(seen & (disparity > 0), disparity, torch.maximum(disparity, rest))


def _agree(proposals: Float[Tensor, "frame height width"], disparity: Map) -> Bool[Tensor, "frame height width"]:
    return (proposals - disparity).abs() < _SAME_SURFACE * disparity + SAME_DISPARITY


def _chosen(
    camera: Cameras, own: Map, lent: Float[Tensor, "neighbour height width"], frames: Sequence[Sequence[Witness]]
) -> Map:
    """`frames` has the frame itself first. A hole takes the best proposal that the frame did not see through."""
    disputed = (lent > 0) & ((own == 0) | ((lent > own) & ~_agree(lent, own)))
    points = camera.unproject(1 / lent.clamp(min=1e-6))[disputed]
    verdicts = torch.stack([_verdicts(points, camera.positions[0].float(), witnesses) for witnesses in frames])
    votes, hidden = torch.full_like(lent, -torch.inf), torch.zeros_like(disputed)
    votes[disputed] = torch.where(verdicts[0] < 0, -torch.inf, verdicts.sum(0))
    hidden[disputed] = verdicts[0] == 0
    chosen = torch.maximum(own, (lent * (hidden & (votes > 0))).amax(0))
    most, favourite = votes.max(0)
    return torch.where((chosen == 0) & most.isfinite(), lent.gather(0, favourite[None])[0], chosen)


def _verdicts(
    points: Float[Tensor, "point 3"], viewpoint: Float[Tensor, "3"], witnesses: Sequence[Witness]
) -> Float[Tensor, " point"]:
    """One frame's: 1 if it saw a surface there, -1 if it saw through, and 0 if it could not see."""
    saw = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    saw_through = torch.zeros_like(saw)
    for witness in witnesses:
        look = witness.look(points, viewpoint)
        saw[look.numbers] |= look.on_surface
        saw_through[look.numbers] |= look.before > 1
    return saw.float() - (saw_through & ~saw).float()


def _despeckled(disparity: Map) -> Map:
    """The median of three, down and then across. It closes cracks and drops lone pixels."""
    padded = F.pad(disparity[None], (1, 1, 1, 1), "replicate")[0]
    for axis, side in enumerate(disparity.shape):
        first, second, third = (padded.narrow(axis, start, side) for start in range(3))
        padded = third.clamp(torch.minimum(first, second), torch.maximum(first, second))
    return padded
