"""LiDAR intensity for each Gaussian: that of the nearest recorded return on the same node."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float64
from scipy.spatial import KDTree
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.drive.actor import FLOOR, Actor
from vggd_ns.reconstruction.drive.node import N, Node
from vggd_ns.reconstruction.drive.observations import in_box

_SWEEPS = 16
"""So many of a stretch's are read, evenly spread."""
_BOX_MARGIN = 0.25
"""Metres."""


def with_intensity(background: Node, actors: Sequence[Actor], frames: Sequence[Frame]) -> tuple[Node, list[Actor]]:
    """All in the world. Where the recording has no intensity, they stay as they are."""
    swept = [frame for frame in frames if frame.sweep is not None]
    static: list[Tensor] = []
    on_actors: list[list[Tensor]] = [[] for _ in actors]
    for frame in map(replace, swept[:: len(swept) // _SWEEPS + 1]):  # Copies, so that their points are not kept.
        if frame.points is None or frame.intensity is None or not frame.intensity.any():
            continue
        returns = torch.column_stack([frame.points, (frame.intensity / 255).clamp(0, 1)])
        for actor, own in zip(actors, on_actors):
            if actor.track.covers(frame.time):
                local = transformed_points(invert(actor.pose(frame.time)), returns[:, :3])
                inside = in_box(returns[:, :3], actor, frame.time, _BOX_MARGIN)
                inside &= local[:, 2] > FLOOR - actor.size[2] / 2
                own.append(torch.column_stack([local[inside], returns[inside, 3]]))
                returns = returns[~inside]
        static.append(returns)
    return _nearest(background, static), list(map(_nearest, actors, on_actors))


def _nearest(node: N, parts: Sequence[Float64[Tensor, "_ 4"]]) -> N:
    if not sum(map(len, parts)):
        return node
    returns, gaussians = torch.cat(list(parts)), node.gaussians
    nearest = KDTree(returns[:, :3].numpy()).query((gaussians.means.cpu() + gaussians.origin).numpy(), eps=0.5)[1]
    return replace(node, intensity=returns[nearest, 3].to(node.intensity))
