"""A drive's scene as the model that nerfstudio's viewer draws."""

from pathlib import Path

import torch
from nerfstudio.cameras.cameras import Cameras as HostCameras
from torch import Tensor, nn

from vggd_ns.plugin.viewer.drive.panel import DrivePanel
from vggd_ns.plugin.viewer.drive.state import DriveState
from vggd_ns.plugin.viewer.lenses import pinhole


class DriveModel(nn.Module):
    def __init__(self, state: DriveState, exports: Path) -> None:
        super().__init__()
        self.device = state.editor.recorded.device
        self.panel = DrivePanel(state, exports)
        self._state = state

    def get_outputs_for_camera(self, camera: HostCameras, obb_box: None = None) -> dict[str, Tensor]:
        """The sky has no depth, since its 4 km would leave the street one colour."""
        state = self._state
        view = state.scene().render(pinhole(camera).transformed(state.start_to_world), state.time)
        alpha, depth = view.alpha[0, ..., None], view.depth[0, ..., None]
        return {"rgb": view.rgb[0].permute(1, 2, 0), "depth": torch.where(alpha > 0.5, depth, 0), "accumulation": alpha}
