"""A trained model at work: calibrated images in, Gaussians out."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from vggd_ns.data.frames import Frame
from vggd_ns.geometry import Cameras, Gaussians, RigFrame, Views
from vggd_ns.geometry.rig import MAX_CAMERAS, Direction
from vggd_ns.network import Vggd
from vggd_ns.reconstruction.scene import Scene
from vggd_ns.runs.model_folder import BUNDLED, ModelCard, find_model, load_model
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import VggdError

MAX_RIG_RADIUS = 30.0
"""Metres. Cameras further than this from their middle are not on one vehicle."""


class Reconstructor:
    def __init__(self, network: Vggd, card: ModelCard) -> None:
        self.network, self.card = network.eval(), card

    @staticmethod
    def load(source: str | Path = BUNDLED, device: str | torch.device | None = None) -> "Reconstructor":
        """From a run, its config.yml, a model folder or a hub id. By default onto a GPU, if there is one."""
        network, card, _ = load_model(find_model(source), choose_device(device))
        return Reconstructor(network, card)

    def working_size(self, cameras: Sequence[Cameras]) -> tuple[int, int]:
        return self.card.size_for(statistics.median_low(own.width / own.height for own in cameras))

    def __call__(
        self,
        images: Any,
        cameras: Cameras | Sequence[Cameras],
        masks: Any = None,
        *,
        up: Direction | None = None,
        forward: Direction | None = None,
    ) -> Gaussians:
        """Gaussians in the cameras' world, on the model's device.

        `images` are (view, 3, H, W), as floats in 0..1 or as uint8. For mixed sizes give a list of (3, H, W) images and
        a list of Cameras. `masks` are (H, W) for each view, false on the car's body. The first camera must face
        forward, unless `forward` gives that direction; `up` serves rigs whose cameras are all pitched.
        """
        groups = [cameras] if isinstance(cameras, Cameras) else cameras
        singles = [group[number].to("cpu") for group in groups for number in range(len(group))]
        if not 1 <= len(singles) <= MAX_CAMERAS:
            raise VggdError(f"Got {len(singles)} cameras. Give 1 to {MAX_CAMERAS}, all of one moment.")
        masks = [None] * len(singles) if masks is None else masks
        if not len(images) == len(masks) == len(singles):
            raise VggdError(
                f"Got {len(images)} images and {len(masks)} masks for {len(singles)} cameras. Give one for each."
            )
        size = self.working_size(singles)
        views = [_view(number, *parts, size) for number, parts in enumerate(zip(images, singles, masks))]
        rig, gaussians = self.in_rig_frame(Views.cat(views), up, forward)
        return rig.to_world(gaussians)

    def scene(self, frame: Frame, *, lidar: bool = True, detail: bool = True) -> Scene:
        size = self.working_size(frame.cameras)
        parts = zip(frame.images, frame.cameras, frame.masks)
        views = Views.cat([_view(number, *own, size) for number, own in enumerate(parts)])
        rig, gaussians = self.in_rig_frame(views, forward=frame.forward)
        return Scene(rig, [rig.from_world(camera) for camera in frame.cameras], gaussians, torch.ones(len(views), 3))

    @torch.no_grad()
    def in_rig_frame(
        self, views: Views, up: Direction | None = None, forward: Direction | None = None
    ) -> tuple[RigFrame, Gaussians]:
        """For views that are already at the working size."""
        positions = views.cameras.positions
        if (radius := float((positions - positions.mean(0)).norm(dim=1).max())) > MAX_RIG_RADIUS:
            raise VggdError(
                f"The cameras lie up to {radius:.0f} m from their middle, which is no rig. "
                "Give camera-to-world poses (not their inverses), in metres, of one moment."
            )
        rig = RigFrame.of(views.cameras, up, forward)
        context = Views(views.images, rig.from_world(views.cameras), views.masks)
        return rig, self.network(context.to(self.network.device)).gaussians()


def _view(number: int, pixels: Any, camera: Cameras, mask: Any, size: tuple[int, int]) -> Views:
    image = torch.as_tensor(pixels).detach().cpu()
    if image.shape != (3, *camera.size):
        raise VggdError(
            f"Image {number} has the shape {tuple(image.shape)}, but its camera needs {(3, *camera.size)}. "
            "Put the channels first, and give the cameras the images' size."
        )
    image = image / 255 if image.dtype == torch.uint8 else image.float()
    if not (image.min() >= -0.05 and image.max() <= 1.5):
        raise VggdError(
            f"Image {number} has values from {image.min():g} to {image.max():g}. "
            "Give finite floats in 0..1 (divide 0..255 by 255, and do not normalise), or uint8."
        )
    small = F.interpolate(image[None], size, mode="bicubic", antialias=True).clamp(0, 1)
    if mask is not None:
        mask = torch.as_tensor(mask).cpu()
        if mask.shape != camera.size:
            raise VggdError(f"Mask {number} has the shape {tuple(mask.shape)}, but its image is {camera.size}.")
        mask = F.interpolate(mask.bool().float()[None, None], size, mode="bilinear", antialias=True)[0] > 0.8
    return Views(small, camera.resized(*size), mask)
