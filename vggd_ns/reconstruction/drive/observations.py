"""What one stretch is fitted to: its photos, with their cameras, times and LiDAR returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.lidar import visible_returns
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.motion import in_box
from vggd_ns.reconstruction.rgbd import Photo

_RETURN_MARGIN = 0.5
"""Metres around a moving box within which returns count as the object's."""


@dataclass(frozen=True, eq=False)
class Observation:
    """One photo, in the stretch's frame. Its camera is on the host."""

    photo: Photo
    time: float
    frame: int
    """Its frame's place in the stretch."""
    channel: str
    return_pixels: Int64[Tensor, " point"]
    return_depths: Float[Tensor, " point"]
    prior: Float[Tensor, "row column"] | None = None
    """In a keyframe, the RGB-D frame's disparity."""

    @property
    def camera(self) -> Cameras:
        return self.photo.camera


def projected_returns(points: Float[Tensor, "point 3"], camera: Cameras) -> tuple[Tensor, Tensor]:
    """The pixels that see a return, counted by row and then column, and its depth."""
    if not len(points):
        return points[:, 0].long(), points[:, 0]
    depth = visible_returns(points, camera)[0].flatten()
    pixels = depth.nonzero()[:, 0]
    return pixels, depth[pixels]


def static_returns(points: Float[Tensor, "point 3"], actors: Sequence[Actor], time: float) -> Float[Tensor, "_ 3"]:
    """Without those on what moves, which was elsewhere when each photo was taken."""
    static = torch.ones_like(points[:, 0], dtype=torch.bool)
    for actor in actors:
        if actor.track.covers(time):
            static &= ~in_box(points, actor.box(time), _RETURN_MARGIN)
    return points[static]
