"""Predicting a bin with the stages that follow the network. The benchmark itself uses neither."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float64
from torch import Tensor

from vggd_ns.data.dataset import Bins
from vggd_ns.data.frames import Frame
from vggd_ns.data.sensors.images import Window
from vggd_ns.geometry import Bin, Cameras, RigFrame
from vggd_ns.geometry.resizing import rig_aspect
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.capture import from_frame, photo_sizes
from vggd_ns.reconstruction.detail.stage import DEFAULT_BUDGET
from vggd_ns.reconstruction.lidar.returns import pixels_of
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import Render, render

WITHHELD = 0.2
"""The share of the input views' pixels whose returns are kept from the fit, to score depth on."""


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

    sizes = photo_sizes(frame.cameras, DEFAULT_BUDGET) if stages.detail else None
    capture = replace(from_frame(frame, bins.size, sizes, points), rig=rig)
    if stages.detail:
        scene = reconstructor.scene_of(capture)
        gaussians, gains = scene.gaussians, scene.gains
    else:
        gaussians = reconstructor.geometry(capture)[1].gaussians()
        gains = gaussians.colors.new_ones(len(frame.shots), 3)

    cameras = Cameras.cat([bin.start.cameras, bin.end.cameras, bin.context.cameras])
    drawn = [render(gaussians, cameras[view]) for view in range(len(cameras))]
    rgb = torch.cat([own.rgb for own in drawn]).mul_(gains.repeat(3, 1)[..., None, None]).clamp_(0, 1)
    whole = Render(rgb, torch.cat([own.depth for own in drawn]), torch.cat([own.alpha for own in drawn]))
    return bin.to(gaussians.device), whole


def _own_size(frame: Frame) -> tuple[int, int]:
    """That of the largest camera of the rig's typical shape."""
    aspect = rig_aspect(frame.cameras)
    return max(camera.size for camera in frame.cameras if camera.width / camera.height == aspect)


def _outside(
    points: Float64[Tensor, "point 3"], cameras: Cameras, withheld: Bool[Tensor, "view height width"]
) -> Float64[Tensor, "kept 3"]:
    """The points that fall in no withheld pixel of any camera."""
    kept = torch.ones(len(points), dtype=torch.bool)
    for view, own in enumerate(withheld):
        numbers, pixels, _ = pixels_of(points, cameras[view])
        kept[numbers[own.flatten()[pixels]]] = False
    return points[kept]
