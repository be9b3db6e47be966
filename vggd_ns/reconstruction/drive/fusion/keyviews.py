"""A keyframe's RGB-D view, with the actor that each pixel shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import NEAR
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.drive.actor import FLOOR, Actor
from vggd_ns.reconstruction.drive.view import NO_ACTOR
from vggd_ns.reconstruction.maps import resize
from vggd_ns.reconstruction.motion import CORNER_SIGNS
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.support.transfers import upload_like


@dataclass(frozen=True, eq=False)
class KeyView:
    rgbd: RgbdFrame
    """Of one camera, in the stretch's frame."""
    owners: Int64[Tensor, "height width"]
    """Each pixel's actor, or NO_ACTOR."""
    time: float
    keyframe: int
    """Its place among the stretch's keyframes."""

    def downsampled(self, pixels: float) -> "KeyView":
        rgbd = self.rgbd.downsampled(pixels)
        return replace(self, rgbd=rgbd, owners=resize(self.owners, rgbd.size, "nearest-exact").long())


@dataclass(frozen=True)
class BoxSegmentation:
    """A pixel shows an actor if its ray passes through the box at about the pixel's depth."""

    margin: float = 0.25
    """Metres around a box, for mirrors and for the track's errors."""
    depth_tolerance: float = 0.15
    """The share by which an actor's depth may be off. It is then put into the box."""

    def __call__(self, rgbd: RgbdFrame, actors: Sequence[Actor], time: float, keyframe: int) -> KeyView:
        camera, depth = rgbd.cameras, 1 / rgbd.disparity[0]
        owners, misses = torch.full_like(depth, NO_ACTOR, dtype=torch.long), torch.full_like(depth, torch.inf)
        snapped, rays = depth.clone(), camera.to(depth.device).rays()[0]
        for number, actor in enumerate(actors):
            half, pose = torch.tensor(actor.size, dtype=torch.float64) / 2, actor.pose(time)
            if not actor.track.covers(time) or (window := box_window(camera, pose, half + self.margin)) is None:
                continue
            directions = rays[window] @ upload_like(pose[:3, :3], rays)
            origin = upload_like((invert(pose) @ camera.camera_to_world[0])[:3, 3], rays)
            enters, leaves = slab(origin, directions, upload_like(half + self.margin, rays))
            inside = depth[window].clamp(enters, leaves)
            points = origin + inside[..., None] * directions
            # Where margins overlap, the nearer box wins.
            miss = (points.abs() - upload_like(half, rays)).amax(-1) + (inside - depth[window]).abs()
            is_off = (inside / depth[window]).log().abs() > self.depth_tolerance
            above_road = origin[2] + torch.maximum(inside, depth[window]) * directions[..., 2] > FLOOR - float(half[2])
            wins = (enters < leaves) & ~is_off & above_road & (miss < misses[window])
            for maps, value in ((owners, number), (misses, miss), (snapped, inside)):
                maps[window] = torch.where(wins, value, maps[window])
        return KeyView(replace(rgbd, disparity=1 / snapped[None]), owners, time, keyframe)


def box_window(camera: Cameras, pose: Tensor, half: Tensor) -> tuple[slice, slice] | None:
    """The rows and columns that a box can cover."""
    pixels, depth = camera.project(transformed_points(pose, CORNER_SIGNS * half), NEAR)
    left, top = pixels[0].amin(0).floor().clamp(min=0).long().tolist()
    right, bottom = torch.minimum(pixels[0].amax(0).ceil(), torch.tensor(camera.size[::-1])).long().tolist()
    return (slice(top, bottom), slice(left, right)) if depth.max() > NEAR and left < right and top < bottom else None


def slab(
    origin: Float[Tensor, "3"], directions: Float[Tensor, "*ray 3"], half: Float[Tensor, "3"]
) -> tuple[Tensor, Tensor]:
    """The depths at which rays enter and leave a box around the origin."""
    first, second = (-half - origin) / directions, (half - origin) / directions
    return torch.minimum(first, second).amax(-1).clamp(min=NEAR), torch.maximum(first, second).amin(-1)
