"""The photo of the camera that the user looks through: its score, its thumbnail, and a wipe over the render."""

import base64
import io
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.metrics.scores import psnr
from vggd_ns.pictures.sheets import to_pixels
from vggd_ns.plugin.viewer.lenses import look_up
from vggd_ns.plugin.viewer.reels import View
from vggd_ns.plugin.viewer.stage import Stage
from vggd_ns.rendering import render

_LONGEST_SIDE = 1024
_THUMBNAIL = 320


@dataclass(frozen=True, eq=False)
class Photo:
    image: Float[Tensor, "3 height width"]
    camera: Cameras
    gain: Float[Tensor, "3 1 1"]
    """From the scene's exposure to this camera's."""
    caption: str

    @staticmethod
    @torch.no_grad()
    def of(stage: Stage, view: View) -> "Photo":
        scene = stage.scene()
        device = scene.gaussians.device
        alone = replace(view.frame, shots=[view.frame.shots[view.number]]).reduced(_LONGEST_SIDE)
        camera = scene.rig.from_world(alone.cameras[0])
        image = alone.images[0][None].to(device) / 255
        kept = torch.ones(camera.size, dtype=torch.bool) if alone.masks[0] is None else alone.masks[0]
        gain = scene.gains[view.number].to(device)[:, None, None]
        drawn = (render(scene.gaussians, camera).rgb * gain).clamp(0, 1)
        decibels = float(psnr(drawn, image, kept[None].to(device)))

        kind = "an input view" if view.is_input else "a novel view"
        fit = " A fit: the model trained on this scene." if stage.is_fit() else ""
        return Photo(
            image[0], camera, gain, f"PSNR {decibels:.1f} dB at {camera.height} x {camera.width}, {kind}.{fit}"
        )

    def thumbnail(self) -> str:
        """As Markdown."""
        picture = Image.fromarray(to_pixels(self.image[None])[0])
        file = io.BytesIO()
        picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
        picture.save(file, "JPEG", quality=85)
        return f"![photo](data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()})"

    def over(
        self, rgb: Float[Tensor, "height width 3"], viewer: Cameras, share: float
    ) -> Float[Tensor, "height width 3"]:
        """Laid over the left `share` of a render that was drawn from the photo's own place."""
        seen, _ = look_up(self.image, self.camera, viewer.rays()[0].to(rgb.device), "zeros")
        wiped = (rgb * self.gain.flatten()).clamp(0, 1)
        edge = round(share * viewer.width)
        wiped[:, :edge] = seen.permute(1, 2, 0)[:, :edge]
        return wiped
