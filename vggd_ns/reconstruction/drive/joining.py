"""Joining the stretches' versions of each actor."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from vggd_ns.reconstruction.drive.actor import Actor


def joined_actors(earlier: Mapping[str, Actor], found: Mapping[str, Actor], since: float) -> dict[str, Actor]:
    """An actor keeps the version with the most Gaussians, and takes its poses from a stretch from `since` on."""
    joined = dict(earlier)
    for name, actor in found.items():
        other = joined.get(name, actor)
        poses = torch.where((actor.track.times >= since)[:, None, None], actor.track.poses, other.track.poses)
        best = max(other, actor, key=lambda version: len(version.gaussians))
        joined[name] = replace(best, track=replace(actor.track, poses=poses))
    return joined
