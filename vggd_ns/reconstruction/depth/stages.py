"""The list of depth stages, which the API, scoring, the viewer and replay all run."""

from dataclasses import dataclass, fields

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Reconstruction
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.depth.alignment import DepthAlignment
from vggd_ns.reconstruction.depth.evidence import Evidence
from vggd_ns.reconstruction.depth.lidar import LidarCompletion
from vggd_ns.reconstruction.depth.lidar_check import LidarCheck
from vggd_ns.reconstruction.depth.scale import HeightScale, MotionScale
from vggd_ns.reconstruction.depth.stereo import PlaneSweep
from vggd_ns.reconstruction.depth.thin_structures import ThinStructures
from vggd_ns.reconstruction.depth.upsampling import Upsampling
from vggd_ns.reconstruction.exposure import GainCompensation
from vggd_ns.reconstruction.inpainting import push_pull
from vggd_ns.reconstruction.inputs import FrameInputs
from vggd_ns.reconstruction.rgbd import MAX_DEPTH, RgbdFrame
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload, upload_like


@dataclass(frozen=True)
class DepthStages:
    """In their order. Each is its own config, and is called with the frame and the evidence. None leaves one out."""

    lidar_check: LidarCheck | None = LidarCheck()
    height_scale: HeightScale | None = HeightScale()
    motion_scale: MotionScale | None = MotionScale()
    alignment: DepthAlignment | None = DepthAlignment()
    lidar: LidarCompletion | None = LidarCompletion()
    thin_structures: ThinStructures | None = ThinStructures()
    stereo: PlaneSweep | None = PlaneSweep()
    exposure: GainCompensation | None = GainCompensation()
    upsampling: Upsampling | None = Upsampling()

    def __call__(self, frame: RgbdFrame, evidence: Evidence) -> RgbdFrame:
        for field in fields(self):
            if (stage := getattr(self, field.name)) is not None:
                frame = stage(frame, evidence)
        return frame


def initial_frame(inputs: FrameInputs, predicted: Reconstruction) -> tuple[RgbdFrame, Evidence]:
    """The network's own depth, which is inpainted under the masks."""
    views, device = inputs.in_rig(inputs.views), predicted.depth.device
    height, width = views.cameras.size
    if inputs.depth and inputs.photos:  # Depth from elsewhere may be sharper than the network's.
        most_rows, most_columns = inputs.photos[0].camera.size
        height, width = max(min(2 * height, most_rows), height), max(min(2 * width, most_columns), width)
    cameras = Cameras.cat([inputs.rig.from_world(camera).resized(height, width) for camera in inputs.cameras])
    seen = views.to(device)
    maps = [1 / pixel_depth(predicted, views.cameras), seen.images, seen.valid()]
    disparity, colors, valid = (resampled(values, views.cameras, cameras) for values in maps)
    valid = valid > 0.99
    if views.masks is not None:
        if not valid.any():
            raise VggdError("The masks hide every pixel. They must be false on the car's body, and true on the scene.")
        disparity = push_pull(disparity, valid)
    photos = [photo.to(device).transformed(invert(inputs.rig.rig_to_world)) for photo in inputs.photos]
    if cameras.size != views.cameras.size:
        colors = torch.stack([photo.colors_at(cameras.size) for photo in photos])
    gains = upload(torch.ones(len(cameras), 3), device)
    frame = RgbdFrame(inputs.rig, cameras, disparity.clamp(min=1 / MAX_DEPTH), colors, valid, gains, photos)
    return frame, Evidence(inputs, cameras, device)


def pixel_depth(predicted: Reconstruction, cameras: Cameras) -> Float[Tensor, "view height width"]:
    """The depth of each pixel's own Gaussian, or the neck's if no head ran."""
    if not len(predicted.pixel):
        return predicted.depth
    means = predicted.pixel.means.view(len(cameras), -1, 3)
    row = upload_like(cameras.world_to_camera[:, 2, :, None], means)
    return torch.baddbmm(row[:, 3:], means, row[:, :3]).view(predicted.depth.shape)


def resampled(maps: Tensor, cameras: Cameras, others: Cameras) -> Tensor:
    """For other intrinsics at the same poses. The network sees a camera of an odd shape between margins."""
    if torch.allclose(cameras.intrinsics, others.intrinsics):
        return maps
    directions = others.unproject(torch.ones(len(others), *others.size, device=maps.device))
    return Projection.of(directions, cameras).sample(maps)
