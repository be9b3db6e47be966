"""Predicting a bin with the stages that follow the network. The benchmark itself uses neither."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float64
from torch import Tensor

from vggd_ns.data.dataset import Bins
from vggd_ns.data.frames import Frame
from vggd_ns.data.sensors.images import Window
from vggd_ns.geometry import Bin, Cameras, RigFrame
from vggd_ns.geometry.lidar import pixel_indices
from vggd_ns.geometry.resizing import rig_aspect
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.frame.detail import DEFAULT_BUDGET
from vggd_ns.reconstruction.inputs import FrameInputs, photo_sizes
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import Render, render

WITHHELD = 0.2
"""The share of the input views' pixels whose returns are withheld from depth completion, to score depth on."""


@dataclass(frozen=True)
class Stages:
    lidar: bool = False
    detail: bool = False


@torch.no_grad()
def predict_with_stages(reconstructor: Reconstructor, bins: Bins, number: int, stages: Stages) -> tuple[Bin, Render]:
    """A bin, at the photos' own size if with detail, and its target views, each in its own camera's exposure."""
    frame = bins.split.frames_of(number)[1]
    bin = bins.load(number, Window(_own_size(frame) if stages.detail else bins.size))
    rig = RigFrame(frame.cameras[0].camera_to_world[0] @ invert(bin.context.cameras.camera_to_world[0]))
    points = frame.points if stages.lidar else None
    if points is not None and bin.context.lidar is not None:
        withheld = torch.rand(bin.context.lidar.shape, generator=torch.Generator().manual_seed(number)) < WITHHELD
        points = _outside(points, bin.context.cameras.transformed(rig.rig_to_world), withheld)
        bin = replace(bin, context=replace(bin.context, lidar=bin.context.lidar * withheld))

    sizes = photo_sizes(frame.cameras, DEFAULT_BUDGET) if stages.detail else ()
    inputs = replace(FrameInputs.of_frame(frame, bins.size, sizes, stages.lidar), rig=rig, points=points)
    gaussians = reconstructor.scene_of(inputs).gaussians

    cameras = Cameras.cat([bin.start.cameras, bin.end.cameras, bin.context.cameras])
    drawn = [render(gaussians, cameras[view]) for view in range(len(cameras))]
    rgb, depth, alpha = (torch.cat(maps) for maps in zip(*((view.rgb, view.depth, view.alpha) for view in drawn)))
    return bin.to(gaussians.device), Render(rgb.clamp_(0, 1), depth, alpha)


def _own_size(frame: Frame) -> tuple[int, int]:
    """That of the largest camera of the rig's typical shape."""
    aspect = rig_aspect(frame.cameras)
    return max(camera.size for camera in frame.cameras if camera.width / camera.height == aspect)


def _outside(
    points: Float64[Tensor, "point 3"], cameras: Cameras, withheld: Bool[Tensor, "view height width"]
) -> Float64[Tensor, "outside 3"]:
    """The points that fall in no withheld pixel of any camera."""
    pixels, _ = pixel_indices(points, cameras)
    return points[~F.pad(withheld.flatten(1), (0, 1)).gather(1, pixels).any(0)]
