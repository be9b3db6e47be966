"""Multi-view consistency: each surface is taken from the view that sees it in most detail."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.fusion.keyviews import KeyView
from vggd_ns.reconstruction.maps import Masks, dilate, shifts
from vggd_ns.reconstruction.motion import Mask, MotionMasks
from vggd_ns.reconstruction.rgbd import SKY_DEPTH
from vggd_ns.support.transfers import upload_like


@dataclass(frozen=True)
class ViewSelection:
    pixels: int = 15_000
    """Views are compared at this size."""
    strides: tuple[int, ...] = (1, 2, 4, 8)
    """Each is compared with its own keyframe's, and with those so many keyframes before and after."""
    depth_tolerance: float = 0.15
    """The share by which two views' depths of one surface may differ."""
    tie: float = 0.1
    """Where two views' pixels differ in size by less than this share, the earlier view wins."""
    color_change: float = 0.1
    """A surface has gone if other views see through it, and see a colour that differs by this."""
    traffic_height: float = 2.0
    """Metres above the camera. What is higher and seen through is foliage."""
    motion: MotionMasks = MotionMasks(margin=3, object_depth=0.05)

    def __call__(self, views: Sequence[KeyView], actors: Sequence[Actor], has_boxes: bool) -> tuple[Masks, Masks]:
        """For each view, the pixels to take, and those that show something that moved, in a drive without boxes."""
        maps = torch.stack([_maps(view) for view in views])
        times = torch.tensor([view.time for view in views], dtype=torch.float64)
        still = torch.eye(4, dtype=torch.float64).expand(len(views), 4, 4)
        poses = torch.stack([*(actor.track.poses_at(times) for actor in actors), still], dim=1)
        found = []
        for number, view in enumerate(views):
            gaps = [abs(other.keyframe - view.keyframe) for other in views]
            others = [other for other, gap in enumerate(gaps) if gap in (0, *self.strides) and other != number]
            if not others:
                found.append((view.rgbd.valid[0], torch.zeros_like(view.rgbd.valid[0])))
                continue
            cameras = Cameras.cat([views[other].rgbd.cameras for other in others])
            points = _moved_with_actors(view, poses[others] @ invert(poses[number]))
            is_earlier, offsets = torch.tensor(others) < number, torch.tensor(gaps)[others]
            found.append(
                self._compared(view, Projection.of(points, cameras), cameras, maps[others], is_earlier, offsets)
            )
        selected, moved = map(torch.stack, zip(*found))
        if has_boxes:
            return selected, torch.zeros_like(moved)

        # A mask has gaps, so each is joined with the same camera's in the keyframes before and after.
        by_camera = moved.unflatten(0, (views[-1].keyframe + 1, -1))
        moved = torch.stack(shifts(by_camera, 0, 1)).any(0).flatten(0, 1)
        return selected & ~moved, moved

    def _compared(
        self, view: KeyView, projection: Projection, cameras: Cameras, maps: Tensor, is_earlier: Tensor, gaps: Tensor
    ) -> tuple[Mask, Mask]:
        sampled = projection.sample(maps, "nearest")
        disparity, nearest, owners, colors = sampled[:, 0], sampled[:, 1], sampled[:, 2], sampled[:, 3:]
        seen = projection.inside & (disparity > 0)
        expected = 1 / projection.depth.clamp(max=SKY_DEPTH)
        agrees = seen & ((disparity / expected).log().abs() < self.depth_tolerance) & (owners == view.owners)
        sees_through = seen & (nearest * (1 + self.depth_tolerance) < expected)

        handicap = torch.where(is_earlier, 1 / (1 + self.tie), 1 + self.tie)
        zoom = upload_like(cameras.focal[:, 0] / view.rgbd.cameras.focal[0, 0] / handicap, expected)[:, None, None]
        is_finer = zoom * expected > view.rgbd.disparity.clamp(min=1 / SKY_DEPTH)

        # Free space: a surface has gone if more of the later or earlier views see through it than see it.
        weights = upload_like(gaps, expected)[:, None, None]
        differs = (colors - view.rgbd.radiance).abs().amax(1) > self.color_change
        has_gone = ((sees_through * weights).sum(0) > (agrees * weights).sum(0)) & (sees_through & differs).any(0)
        has_gone &= view.rgbd.points[0, ..., 2] < float(view.rgbd.cameras.positions[0, 2]) + self.traffic_height
        moved = self.motion.from_free_space(has_gone, view.rgbd.disparity[0])
        return view.rgbd.valid[0] & ~((agrees | sees_through) & is_finer).any(0), moved


def _maps(view: KeyView) -> Float[Tensor, "6 height width"]:
    """Disparity, or 0 where it is not valid; the greatest around each pixel; the actor; and the colour."""
    disparity = view.rgbd.disparity.clamp(min=1 / SKY_DEPTH)
    return torch.cat([disparity * view.rgbd.valid, dilate(disparity, 1), view.owners[None], view.rgbd.radiance[0]])


def _moved_with_actors(
    view: KeyView, motions: Float[Tensor, "other actor 4 4"]
) -> Float[Tensor, "other height width 3"]:
    """The view's points at the other views' times."""
    points, on_actor = view.rgbd.points, view.owners >= 0
    if not on_actor.any():
        return points
    moved = points.repeat(len(motions), 1, 1, 1)
    by_pixel = upload_like(motions[:, :, :3], points)[:, view.owners[on_actor]]
    moved[:, on_actor] = (by_pixel * F.pad(points[0, on_actor], (0, 1), value=1.0)[:, None]).sum(-1)
    return moved
