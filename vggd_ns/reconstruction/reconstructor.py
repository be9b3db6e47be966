"""A trained model at work: calibrated images in, Gaussians out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vggd_ns.data.frames import Frame
from vggd_ns.geometry import Cameras, Gaussians, Reconstruction, Views
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.gaussians import Part
from vggd_ns.geometry.plausibility import check_points, check_rig
from vggd_ns.geometry.resizing import rig_aspect
from vggd_ns.geometry.rig import Direction
from vggd_ns.network import Vggd
from vggd_ns.reconstruction import arguments
from vggd_ns.reconstruction.capture import Capture, from_arrays, from_frame, photo_sizes
from vggd_ns.reconstruction.detail.stage import DEFAULT_BUDGET, add_detail, checked_budget
from vggd_ns.reconstruction.detail.survey import Survey
from vggd_ns.reconstruction.footprints import without_gaps
from vggd_ns.reconstruction.lidar.fit import fit_to_lidar, pixel_depth
from vggd_ns.reconstruction.scene import Scene
from vggd_ns.runs.model_folder import BUNDLED, ModelConfig, find_model, load_model
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload


class Reconstructor:
    def __init__(self, network: Vggd, model_config: ModelConfig) -> None:
        self.network = network.eval()
        self.model_config = model_config

    @staticmethod
    def load(
        source: str | Path = BUNDLED,
        device: str | torch.device | None = None,
        *,
        trust_code: bool = False,
        compile: bool = False,
    ) -> "Reconstructor":
        """The bundled model, or a run, its config.yml, a model folder or a hub id. By default onto a GPU, if any.

        `trust_code` lets a model run a backbone that it names by import path. `compile` uses torch.compile.
        """
        network, model_config, _ = load_model(find_model(source), choose_device(device), trust_code)
        if compile:
            network.compile_stages()
        return Reconstructor(network, model_config)

    def __repr__(self) -> str:
        height, width = self.model_config.resolution
        return (
            f"Reconstructor({self.model_config.network.backbone.kind} at {height} x {width}, on {self.network.device})"
        )

    def working_size(self, cameras: Sequence[Cameras]) -> tuple[int, int]:
        return self.model_config.size_for(rig_aspect(cameras))

    def __call__(
        self,
        images: Any,
        cameras: Cameras | Sequence[Cameras] | None = None,
        masks: Any = None,
        *,
        points: Any = None,
        lidar: bool = True,
        detail: bool = True,
        budget: int = DEFAULT_BUDGET,
        up: Direction | None = None,
        forward: Direction | None = None,
        odd_rig: bool = False,
    ) -> Gaussians:
        """Gaussians in the cameras' world, on the model's device. It takes the arguments of `scene`."""
        scene = self.scene(
            images,
            cameras,
            masks,
            points=points,
            lidar=lidar,
            detail=detail,
            budget=budget,
            up=up,
            forward=forward,
            odd_rig=odd_rig,
        )
        viewpoints = [camera.transformed(scene.rig.rig_to_world) for camera in scene.cameras]
        names = images.names if isinstance(images, Frame) else None
        return scene.gaussians.transformed(scene.rig.rig_to_world).seen_by(viewpoints, names)

    def scene(
        self,
        images: Any,
        cameras: Cameras | Sequence[Cameras] | None = None,
        masks: Any = None,
        *,
        points: Any = None,
        lidar: bool = True,
        detail: bool = True,
        budget: int = DEFAULT_BUDGET,
        up: Direction | None = None,
        forward: Direction | None = None,
        odd_rig: bool = False,
        part: Part = "all",
    ) -> Scene:
        """The Gaussians around the rig, with its cameras and their exposures.

        Args:
            images: A frame of `open_drives`, which brings its cameras, masks and LiDAR. Or (view, 3, H, W), as floats
                in 0..1 or as uint8. Or a list of (3, H, W) images, PIL images or paths, whose sizes may differ.
            cameras: For mixed sizes, a list of Cameras. The first must face forward, unless `forward` is given.
            masks: (H, W) for each view, false on the car's body.
            points: LiDAR returns, (N, 3) in the cameras' world, to which the depth is fitted.
            lidar: False leaves a frame's own LiDAR out.
            detail: False gives the network's own Gaussians, at the working size.
            budget: The most Gaussians that detail may give.
            up: The world's up direction, for a rig whose cameras are all pitched.
            forward: The car's heading in the world.
            odd_rig: Take calibration that no ordinary vehicle has.
            part: `pixel` or `volume` gives only that head's Gaussians, without detail.
        """
        checked_budget(budget)
        detail = detail and part == "all"
        points = arguments.checked_points(points)
        if isinstance(images, Frame):
            if cameras is not None or masks is not None:
                raise VggdError("A frame brings its own cameras and masks. Leave them out, or give `frame.images`.")
            images = replace(images, odd_rig=True) if odd_rig else images
            singles = images.cameras
            odd_rig = images.odd_rig
        else:
            singles = arguments.single_cameras(cameras)
            check_rig(singles, up=up, forward=forward, odd_rig=odd_rig)
        if points is not None:
            if not lidar:
                raise VggdError("`points` were given with lidar=False. Leave one of them out.")
            check_points(points, singles, up=up, odd_rig=odd_rig)

        size = self.working_size(singles)
        sizes = photo_sizes(singles, budget) if detail else None
        if isinstance(images, Frame):
            points = images.points if points is None and lidar else points
            capture = from_frame(images, size, sizes, points, up, forward)
        else:
            device = self.network.device
            pixels = [upload(image, device) for image in arguments.checked_images(images, singles)]
            kept = [None if mask is None else upload(mask, device) for mask in arguments.checked_masks(masks, singles)]
            capture = from_arrays(pixels, singles, kept, size, sizes, points, up, forward)
        return self.scene_of(capture, budget, part)

    @torch.no_grad()
    def scene_of(self, capture: Capture, budget: int = DEFAULT_BUDGET, part: Part = "all") -> Scene:
        """With detail if the capture holds photos."""
        cameras = [capture.rig.from_world(camera) for camera in capture.cameras]
        views, reconstruction = self.geometry(capture)
        if capture.photos is not None:
            survey = self.survey(capture, views, reconstruction)
            gaussians = replace(add_detail(survey, budget), exposure=Exposure.of(cameras, survey.gains))
            return Scene(capture.rig, cameras, gaussians)
        gaussians = without_gaps(reconstruction, views).gaussians(part)
        if views.masks is not None:
            gaussians = gaussians[gaussians.can_show()]
        return Scene(capture.rig, cameras, gaussians)

    @torch.no_grad()
    def geometry(self, capture: Capture) -> tuple[Views, Reconstruction]:
        """What the network saw and what it made, fitted to the capture's LiDAR. Both are in the rig frame."""
        device = self.network.device
        views = Views(capture.views.images, capture.rig.from_world(capture.views.cameras), capture.views.masks)
        reconstruction = self.network.infer(views)
        views = views.to(device)
        points = capture.points_in_rig(device)
        return views, reconstruction if points is None else fit_to_lidar(reconstruction, views, points)

    def survey(self, capture: Capture, views: Views, reconstruction: Reconstruction) -> Survey:
        """The first half of detail, from what `geometry` gave."""
        assert capture.photos is not None
        photos = [replace(photo, camera=capture.rig.from_world(photo.camera)) for photo in capture.photos]
        return Survey.of([photo.to(self.network.device) for photo in photos], views, pixel_depth(reconstruction, views))
