"""Which Gaussians are an actor's: cutting parked ones out of the background, and joining the stretches' versions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.drive.actor import FLOOR, Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.support.transfers import upload_like


def cut_out(background: Gaussians, parked: Sequence[Actor], margin: float) -> tuple[Gaussians, list[Actor]]:
    """Each Gaussian within `margin` of a box, and above its floor, goes to the nearest. The picture stays the same."""
    owners = torch.full_like(background.opacities, -1, dtype=torch.long)
    nearest = torch.full_like(background.opacities, margin)
    for number, actor in enumerate(parked):
        local = transformed_points(upload_like(invert(actor.track.poses[0]), nearest), background.means)
        outside = (local.abs() - upload_like(torch.tensor(actor.size) / 2, local)).amax(1)
        wins = (outside < nearest) & (local[:, 2] > FLOOR - actor.size[2] / 2)
        owners, nearest = owners.masked_fill(wins, number), torch.where(wins, outside, nearest)
    bodies = (background[owners == n].transformed(invert(actor.track.poses[0])) for n, actor in enumerate(parked))
    return background[owners < 0], [actor.with_node(Node.of(body)) for actor, body in zip(parked, bodies)]


def joined_actors(earlier: Mapping[str, Actor], found: Mapping[str, Actor], since: float) -> dict[str, Actor]:
    """An actor keeps the version with the most Gaussians, and takes its poses from a stretch from `since` on."""
    joined = dict(earlier)
    for name, actor in found.items():
        other = joined.get(name, actor)
        poses = torch.where((actor.track.times >= since)[:, None, None], actor.track.poses, other.track.poses)
        best = max(other, actor, key=lambda version: len(version.gaussians))
        joined[name] = replace(best, track=replace(actor.track, poses=poses))
    return joined
