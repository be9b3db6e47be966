"""The photo of the camera that the user looks through: its PSNR, its thumbnail, and its overlay on the render."""

import base64
import io
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from PIL import Image
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.metrics.scores import psnr
from vggd_ns.pictures.sheets import to_pixels
from vggd_ns.plugin.viewer.lenses import project_rays
from vggd_ns.plugin.viewer.sequences import View
from vggd_ns.plugin.viewer.state import ViewerState
from vggd_ns.rendering import render

_LONGEST_SIDE = 1024
_THUMBNAIL = 320


@dataclass(frozen=True, eq=False)
class Photo:
    image: Float[Tensor, "1 3 height width"]
    valid: Bool[Tensor, "1 height width"]
    camera: Cameras
    """In the scene's rig frame."""
    description: str

    @staticmethod
    def of(state: ViewerState, view: View) -> "Photo":
        scene = state.scene()
        device = scene.gaussians.device
        frame = replace(view.frame, shots=[view.frame.shots[view.number]]).reduced(_LONGEST_SIDE)
        camera = scene.rig.from_world(frame.cameras[0])
        valid = torch.ones(camera.size, dtype=torch.bool) if frame.masks[0] is None else frame.masks[0]
        description = "an input view." if view.is_input else "a novel view."
        if state.is_training_sample():
            description += " The model was trained on this scene."
        return Photo(frame.images[0][None].to(device) / 255, valid[None].to(device), camera, description)

    @torch.no_grad()
    def caption(self, gaussians: Gaussians) -> str:
        decibels = float(psnr(render(gaussians, self.camera).rgb.clamp(0, 1), self.image, self.valid))
        return f"PSNR {decibels:.1f} dB at {self.camera.height} x {self.camera.width}, {self.description}"

    def thumbnail(self) -> str:
        """As Markdown."""
        picture = Image.fromarray(to_pixels(self.image)[0])
        file = io.BytesIO()
        picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
        picture.save(file, "JPEG", quality=85)
        return f"![photo](data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()})"

    def over(
        self, rgb: Float[Tensor, "height width 3"], viewer: Cameras, share: float
    ) -> Float[Tensor, "height width 3"]:
        """Laid over the left `share` of a render from the photo's position. Outside the photo, the render stays."""
        projection = project_rays(viewer.rays()[0].to(rgb.device), self.camera)
        is_left = torch.arange(viewer.width, device=rgb.device) < round(share * viewer.width)
        photo = projection.sample(self.image)[0].permute(1, 2, 0)
        return torch.where((projection.inside[0] & is_left)[..., None], photo, rgb)
