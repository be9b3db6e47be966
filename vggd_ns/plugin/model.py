"""The network as a nerfstudio model: it shows one bin's Gaussians from any camera."""

import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.scene_box import OrientedBox, SceneBox
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor
from tyro.conf import Suppress

from vggd_ns.data.dataset import Dataset
from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.paths import OPENGL_FLIP
from vggd_ns.geometry.rotations import rigid
from vggd_ns.network import NetworkConfig, Vggd
from vggd_ns.plugin.datamanager import SPLITS
from vggd_ns.plugin.viewer.panel import Panel
from vggd_ns.plugin.viewer.stage import Stage
from vggd_ns.rendering import render
from vggd_ns.support.errors import VggdError, exit_on_user_error
from vggd_ns.training.losses import LossConfig


@dataclass
class VggdModelConfig(ModelConfig):
    _target: type = field(default_factory=lambda: VggdModel)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    loss: LossConfig = field(default_factory=LossConfig)

    # What nerfstudio reads of a model's settings.
    sh_degree: Suppress[int] = 0
    enable_collider: Suppress[bool] = False
    collider_params: Suppress[Any] = None
    loss_coefficients: Suppress[Any] = None
    eval_num_rays_per_chunk: Suppress[int] = 4096
    prompt: Suppress[str | None] = None


class VggdModel(SplatfactoModel):
    """Of Splatfacto it keeps only the type, which `ns-export gaussian-splat` and the viewer's depth test look for."""

    def __init__(self, config: VggdModelConfig, dataset: Dataset, device: torch.device, seed: int) -> None:
        super().__init__(config, scene_box=SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3])), num_train_data=1)
        self.to(device)
        # Private, so that the viewer does not search its thousand modules for controls.
        self._network = Vggd.build(config.network, device, seed)
        self._stage = Stage(self._network, dataset)
        self._exported: tuple[Gaussians, dict[str, Tensor]] | None = None
        self.panel = Panel(self._stage)

    def populate_modules(self) -> None:
        """Splatfacto's Gaussians are not made."""

    @cached_property
    def network(self) -> Vggd:
        return self._network

    def forget_scene(self) -> None:
        self._stage.forget()
        self._exported = None

    @property
    def gauss_params(self) -> dict[str, Tensor]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """As Splatfacto holds them at SH degree 0. The host reads this dozens of times."""
        gaussians = self._stage.gaussians()
        if self._exported is None or self._exported[0] is not gaussians:
            raw = replace(gaussians.unactivated(), colors=gaussians.colors.logit(eps=1e-6))
            values = {"means": raw.means, "quats": raw.quats, "scales": raw.scales, "opacities": raw.opacities[:, None]}
            self._exported = (
                gaussians,
                values | {"features_dc": raw.colors, "features_rest": raw.colors.new_zeros(len(raw), 0, 3)},
            )
        return self._exported[1]

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: HostCameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        # The viewer interrupts a render by raising from a trace function, which would leave the cache empty for ever.
        trace = sys.gettrace()
        sys.settrace(None)
        try:
            with exit_on_user_error():
                if camera.metadata and "bin" in camera.metadata:
                    self._stage.select(SPLITS[int(camera.metadata["split"])], int(camera.metadata["bin"]))
                gaussians = self._stage.gaussians()
                view = render(
                    gaussians if obb_box is None else gaussians[obb_box.within(gaussians.means)], _ours(camera)
                )
        finally:
            sys.settrace(trace)
        return {
            "rgb": view.rgb[0].permute(1, 2, 0).clamp(0, 1),
            "depth": view.depth[0, ..., None],
            "accumulation": view.alpha[0, ..., None],
        }

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        return torch.cat([outputs[output_name] / alpha.clamp(min=1e-10), alpha], dim=-1)


def _ours(camera: HostCameras) -> Cameras:
    if int(camera.camera_type) != CameraType.PERSPECTIVE.value:
        raise VggdError("Only perspective cameras can be rendered. Choose that type for the camera path.")
    pose = camera.camera_to_worlds.reshape(3, 4).double().cpu()
    intrinsics = camera.get_intrinsics_matrices().reshape(3, 3)
    return Cameras(intrinsics, rigid(pose[:, :3], pose[:, 3]) @ OPENGL_FLIP, int(camera.height), int(camera.width))
