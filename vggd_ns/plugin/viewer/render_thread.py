"""nerfstudio's render thread for one browser, which here survives an error."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.viewer.render_state_machine import RenderStateMachine
from nerfstudio.viewer.utils import CameraState, get_camera
from nerfstudio.viewer_legacy.server.viewer_utils import IOChangeException
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import rigid
from vggd_ns.plugin.viewer.camera_lock import UNITS
from vggd_ns.plugin.viewer.lenses import pinhole

OUTPUTS = ["rgb", "accumulation", "depth"]
"""Split Screen opens with the last."""


class RenderThread(RenderStateMachine):
    def __init__(
        self, viewer: Any, client: Any, lock: AbstractContextManager, report: Callable[[Exception], None]
    ) -> None:
        """`lock` is held over a render and its `postprocess`. `report` is given the error of a render that failed."""
        super().__init__(viewer, UNITS, client)
        self.target_fps = 15  # Its 30 would make a moving picture's resolution too low on a CPU.
        self._lock = lock
        self._report = report
        self.browser_to_scene: Callable[[], Tensor] = lambda: torch.eye(4, dtype=torch.float64)
        """Where the browser's coordinates lie in the scene."""
        self.postprocess: Callable[[Tensor, Cameras], Tensor] = lambda rgb, _: rgb

    def replace_stock_thread(self) -> None:
        stock = self.viewer.render_statemachines[self.client.client_id]
        self.viewer.render_statemachines[self.client.client_id] = self
        stock.running = False
        stock.next_action = None
        stock.render_trigger.set()
        self.start()

    def check_interrupt(self, frame: Any, event: Any, arg: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        """nerfstudio would end a render at any line when the camera moves, and a scene would never be finished."""

    def _render_img(self, camera_state: CameraState) -> dict[str, Any]:
        with self._lock:
            try:
                pose = self.browser_to_scene() @ rigid(camera_state.c2w[:, :3], camera_state.c2w[:, 3])
                camera_state = replace(camera_state, c2w=pose[:3])
                outputs = super()._render_img(camera_state)
                if camera_state.camera_type == CameraType.PERSPECTIVE:
                    height, width, _ = outputs["rgb"].shape
                    camera = pinhole(get_camera(camera_state, height, width))
                    outputs["rgb"] = self.postprocess(outputs["rgb"], camera)
            except Exception as error:
                self._fail(error)
                raise IOChangeException from None  # The loop goes on to the next frame.
        return outputs

    def _send_output_to_viewer(self, outputs: dict[str, Any], static_render: bool = True) -> None:
        self.output_keys = set(outputs)  # Else it would offer its depth buffer, which is of another size.
        try:
            super()._send_output_to_viewer(outputs, static_render)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        """The last picture would pass for this one."""
        self.client.scene.set_background_image(np.zeros((1, 1, 3), np.uint8))
        self._report(error)
