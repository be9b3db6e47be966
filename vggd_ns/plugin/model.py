"""The network as a nerfstudio model: it shows one bin's Gaussians from any camera."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor
from tyro.conf import Suppress

from vggd_ns.data.dataset import Dataset, SplitName
from vggd_ns.geometry import Gaussians
from vggd_ns.network import NetworkConfig
from vggd_ns.plugin.datamanager import UNIT_BOX
from vggd_ns.plugin.viewer import lenses
from vggd_ns.plugin.viewer.panel import Panel
from vggd_ns.plugin.viewer.sequences import SPLITS
from vggd_ns.plugin.viewer.state import ViewerState
from vggd_ns.support.console import say
from vggd_ns.support.errors import exit_on_user_error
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

    def __init__(
        self, config: VggdModelConfig, stage: ViewerState, exports: Path, dataset: Dataset | None = None
    ) -> None:
        """`exports` is where the viewer saves. `dataset` serves cameras that name their bin."""
        super().__init__(config, scene_box=UNIT_BOX, num_train_data=1)
        self.to(stage.reconstructor.network.device)
        self.network = stage.reconstructor.network
        self.panel = Panel(stage, exports)
        self._state = stage
        self._dataset = dataset
        self._of_bin = lru_cache(maxsize=1)(self._predict)
        self._exported: dict[str, Tensor] | None = None
        self._is_announced = False

    def __dir__(self) -> list[str]:
        """The viewer reads every attribute in search of controls, which would make the scene dozens of times."""
        return ["panel"]

    def populate_modules(self) -> None:
        """Splatfacto's Gaussians are not made."""

    def forget_scene(self) -> None:
        self._state.invalidate()
        self._of_bin.cache_clear()
        self._exported = None

    def _predict(self, split: SplitName, number: int) -> Gaussians:
        """The benchmark's Gaussians: the network's own, from the cameras alone."""
        assert self._dataset is not None
        context = self._dataset.for_viewing(split).load(number).context
        return self.network.eval()(context.to(self.network.device)).gaussians()

    def _selected_gaussians(self) -> Gaussians:
        if not self.panel.is_open and not self._is_announced:
            say(f"{self._state.describe()}. VGGD_BIN chooses another bin.")
            self._is_announced = True
        return self._state.scene().gaussians

    @property
    def means(self) -> Tensor:  # pyright: ignore[reportIncompatibleMethodOverride]
        """The viewer would send them all to the browser, for a hidden point cloud."""
        return torch.zeros(0, 3) if self.panel.is_open else self.gauss_params["means"]

    @property
    @exit_on_user_error()
    def gauss_params(self) -> dict[str, Tensor]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """As Splatfacto holds them at SH degree 0."""
        if self._exported is None:
            gaussians = self._selected_gaussians().baked()
            raw = replace(gaussians.unactivated(), colors=gaussians.colors.logit(eps=1e-6))
            self._exported = {
                "means": raw.means,
                "quats": raw.quats,
                "scales": raw.scales,
                "opacities": raw.opacities[:, None],
                "features_dc": raw.colors,
                "features_rest": raw.colors.new_zeros(len(raw), 0, 3),
            }
        return self._exported

    @torch.no_grad()
    @exit_on_user_error()
    def get_outputs_for_camera(self, camera: HostCameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        if camera.metadata and "bin" in camera.metadata:  # ns-render dataset
            gaussians = self._of_bin(SPLITS[int(camera.metadata["split"])], int(camera.metadata["bin"]))
        else:
            gaussians = self._selected_gaussians()
        if obb_box is not None:
            gaussians = gaussians[obb_box.within(gaussians.means)]
        drawn = lenses.draw(gaussians, camera)
        rgb = drawn.rgb[0].permute(1, 2, 0)
        alpha = drawn.alpha[0, ..., None]
        if obb_box is not None and renderers.BACKGROUND_COLOR_OVERRIDE is not None:
            rgb = rgb + (1 - alpha) * renderers.BACKGROUND_COLOR_OVERRIDE.to(rgb)
        return {"rgb": rgb.clamp(0, 1), "depth": drawn.depth[0, ..., None], "accumulation": alpha}

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        return torch.cat([outputs[output_name] / alpha.clamp(min=1e-10), alpha], dim=-1)
