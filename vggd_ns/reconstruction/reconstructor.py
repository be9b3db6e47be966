"""Inference: calibrated images in, Gaussians out."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vggd_ns.data.frames import Frame
from vggd_ns.geometry import Cameras, Gaussians, Reconstruction
from vggd_ns.geometry.gaussians import Part
from vggd_ns.geometry.plausibility import check_points, check_rig
from vggd_ns.geometry.resizing import rig_aspect
from vggd_ns.geometry.rig import Direction
from vggd_ns.network import Vggd
from vggd_ns.network.depth_models import load_depth_model
from vggd_ns.reconstruction import arguments
from vggd_ns.reconstruction.config import ReconstructionConfig
from vggd_ns.reconstruction.depth.stages import initial_frame
from vggd_ns.reconstruction.drive.builder import DriveBuilder
from vggd_ns.reconstruction.drive.preparation import Preparation
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.frame.detail import DEFAULT_BUDGET, check_budget
from vggd_ns.reconstruction.frame.network_gaussians import network_gaussians
from vggd_ns.reconstruction.inputs import FrameInputs, photo_sizes
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.reconstruction.scene import Scene
from vggd_ns.runs.model_folder import BUNDLED, ModelConfig, find_model, load_model
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload


@contextmanager
def _in_float32_without_gradients() -> Iterator[None]:
    """Whatever the caller's modes: geometry needs float32, and a GPU's colour fit needs autograd inside."""
    with ExitStack() as modes:
        if torch.is_inference_mode_enabled():
            modes.enter_context(torch.inference_mode(False))
        for mode in (torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False)):
            modes.enter_context(mode)
        yield


class Reconstructor:
    def __init__(self, network: Vggd, model_config: ModelConfig, depth_model: str | None = None) -> None:
        self.network = network.eval()
        self.model_config = model_config
        self.config = ReconstructionConfig(depth_model)
        self._depth_model = None if depth_model is None else load_depth_model(depth_model, network.device)

    @staticmethod
    def load(
        source: str | Path = BUNDLED,
        device: str | torch.device | None = None,
        *,
        trust_code: bool = False,
        compile: bool = False,
        depth_model: str | None = None,
    ) -> "Reconstructor":
        """The bundled model, or a run, its config.yml, a model folder or a hub id. By default onto a GPU, if any.

        `trust_code` lets a model run a backbone that it names by import path. `compile` uses torch.compile.
        `depth_model` gives depth in the network's place: `vggt`, or a hub id or folder for transformers.
        """
        network, model_config, _ = load_model(find_model(source), choose_device(device), trust_code)
        if compile:
            network.compile_stages()
        return Reconstructor(network, model_config, depth_model)

    def __repr__(self) -> str:
        height, width = self.model_config.resolution
        return (
            f"Reconstructor({self.model_config.network.backbone.kind} at {height} x {width}, on {self.network.device})"
        )

    def working_size(self, cameras: Sequence[Cameras]) -> tuple[int, int]:
        return self.model_config.size_for(rig_aspect(cameras), max(camera.height * camera.width for camera in cameras))

    def __call__(
        self,
        images: Any,
        cameras: Cameras | Sequence[Cameras] | None = None,
        masks: Any = None,
        *,
        points: Any = None,
        depth: Any = None,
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
            depth=depth,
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

    @_in_float32_without_gradients()
    def scene(
        self,
        images: Any,
        cameras: Cameras | Sequence[Cameras] | None = None,
        masks: Any = None,
        *,
        points: Any = None,
        depth: Any = None,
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
            depth: (H, W) for each view, at any size, in place of the network's: depth or disparity, metric or not.
            lidar: False leaves a frame's own LiDAR out.
            detail: False gives the network's own Gaussians, at the working size.
            budget: The most Gaussians that detail may give.
            up: The world's up direction, for a rig whose cameras are all pitched.
            forward: The car's heading in the world.
            odd_rig: Take calibration that no ordinary vehicle has.
            part: `pixel` or `volume` gives only that head's Gaussians, without detail.
        """
        check_budget(budget)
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
        sizes = photo_sizes(singles, budget) if detail else ()
        if isinstance(images, Frame):
            inputs = FrameInputs.of_frame(images, size, sizes, lidar and points is None, up, forward)
        else:
            device = self.network.device
            pixels = [upload(image, device) for image in arguments.checked_images(images, singles)]
            valid = [None if mask is None else upload(mask, device) for mask in arguments.checked_masks(masks, singles)]
            inputs = replace(FrameInputs.of_arrays(pixels, singles, valid, size, sizes, up, forward), odd_rig=odd_rig)
        if depth is not None:
            inputs = replace(inputs, depth=arguments.checked_depth(depth, len(singles)))
        return self.scene_of(inputs if points is None else replace(inputs, points=points), budget, part)

    @_in_float32_without_gradients()
    def scene_of(self, inputs: FrameInputs, budget: int = DEFAULT_BUDGET, part: Part = "all") -> Scene:
        """With detail if the inputs hold photos."""
        cameras = [inputs.rig.from_world(camera) for camera in inputs.cameras]
        if inputs.photos:
            return Scene(inputs.rig, cameras, self.config.detail(self.rgbd(inputs), budget))
        predicted = self.predict(inputs, pixel_only=part == "pixel")
        is_corrected = inputs.points is not None or inputs.depth or self._depth_model
        frame = self.rgbd(inputs, predicted) if is_corrected else None
        return Scene(inputs.rig, cameras, network_gaussians(inputs, predicted, frame, part))

    @_in_float32_without_gradients()
    def drive(
        self,
        frames: Sequence[Frame],
        steps: int | None = None,
        *,
        lidar: bool = True,
        checkpoints: str | Path | None = None,
        name: str | None = None,
    ) -> DriveScene:
        """One scene of a drive, or of any of its frames in time order, on the model's device.

        Args:
            steps: Of refinement, over all stretches. By default they suit the drive. 0 leaves it out.
            lidar: False leaves the frames' LiDAR out.
            checkpoints: A folder in which to keep the work so far. The same call resumes from it.
            name: For messages and the page's title. By default the drive's.
        """
        weights = [float(parameter.double().sum()) for parameter in self.network.parameters()] if checkpoints else None
        builder = DriveBuilder(self.preparation(), self.config.renderer.motion, model=(weights, repr(self.config)))
        folder = None if checkpoints is None else Path(checkpoints)
        return builder(frames, name or getattr(frames, "name", "drive"), steps, lidar, folder)

    def preparation(self) -> Preparation:
        return Preparation(self.config.drive, self.config.neighbours, self.rgbd, self.working_size, self.network.device)

    def predict(self, inputs: FrameInputs, pixel_only: bool = False, depth_only: bool = False) -> Reconstruction:
        """The network's forward pass, in the rig frame."""
        return self.network.infer(inputs.in_rig(inputs.views), pixel_only, depth_only)

    @_in_float32_without_gradients()
    def rgbd(self, inputs: FrameInputs, predicted: Reconstruction | None = None) -> RgbdFrame:
        """The network's depth, through the depth stages."""
        if self._depth_model is not None and not inputs.depth:
            inputs = replace(inputs, depth=self._depth_model(inputs.pictures()))
        return self.config.depth(*initial_frame(inputs, predicted or self.predict(inputs, depth_only=True)))
