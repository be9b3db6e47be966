"""Our panel in nerfstudio's viewer: the controls that all browsers share."""

import time
from functools import partial
from pathlib import Path
from typing import Any, get_args

from vggd_ns.geometry.gaussians import Part
from vggd_ns.plugin.viewer import stock_controls
from vggd_ns.plugin.viewer.base_panel import BasePanel
from vggd_ns.plugin.viewer.camera_lock import field_of_view
from vggd_ns.plugin.viewer.camera_panel import CameraPanel
from vggd_ns.plugin.viewer.messages import Message
from vggd_ns.plugin.viewer.render_thread import RenderThread
from vggd_ns.plugin.viewer.saving import SaveButtons, free_path
from vggd_ns.plugin.viewer.sequences import UNSPLIT, FrameSequence
from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import safe_name

_FRAMES_A_SECOND = 10


class Panel(BasePanel):
    def __init__(self, state: ViewerState, exports: Path) -> None:
        super().__init__()
        self.is_open = False
        self._state = state
        self._exports = exports
        self._slider: Any = None

    def _open(self) -> None:
        self.is_open = True
        self._add_controls()
        with self._changing():
            front = self._state.sample.context.cameras[0]
            stock_controls.keep_framing_in_keyframes(self.viewer, field_of_view(front))
        with self._changing():
            self._refresh()
        self._state.on_new_weights = self._follow_weights

    def end_training(self) -> None:
        if self.is_open:
            stock_controls.hide_training_controls(self.viewer)
            self.viewer._trigger_rerender()

    def _add_controls(self) -> None:
        gui, options = self.viser_server.gui, self._state.options
        self._sequence, position = self._state.selection
        splits = list(dict.fromkeys(sequence.split for sequence in self._state.sequences))
        split, scene = self._sequence.split, self._sequence.scene
        self._folder = gui.add_folder("VGGD", order=-2)
        with self._folder:
            self._split: Any = gui.add_dropdown("Split", splits, split, visible=len(splits) > 1, order=0)
            self._scene: Any = gui.add_dropdown("Scene", list(self._sequences_of_split()), scene, order=1)
            self._play = gui.add_checkbox("Play", False, hint="Leaves out detail while it plays", order=3)
            self._lidar = gui.add_checkbox("Fit to LiDAR", options.lidar, order=4)
            self._detail = gui.add_checkbox("Detail", options.detail, order=5)
            self._part: Any = gui.add_dropdown("Gaussians", get_args(Part), options.part, order=6)
            self._status = Message(gui, order=7)
            self._error = Message(gui, order=8)
            savers = {suffix.upper(): partial(self._save, suffix) for suffix in ("ply", "spz", "html")}
            SaveButtons(gui, savers, order=9)
        self._part.disabled = self._state.reconstructor.network.volume_head is None and options.part == "all"
        self._add_slider(position)
        for handle in (self._split, self._scene, self._play, self._lidar, self._detail, self._part):
            handle.on_update(self._on_update)

    def _add_slider(self, position: int) -> None:
        """A slider's range cannot change, so each scene gets a new slider."""
        if self._slider is not None:
            self._slider.remove()
        start, last = self._sequence.start, self._sequence.length - 1
        label = "Frame" if self._sequence.split == UNSPLIT else "Bin"
        with self._folder:
            gui, end = self.viser_server.gui, start + max(last, 1)
            self._slider = gui.add_slider(label, start, end, 1, start + position, visible=last > 0, order=2)
        self._slider.on_update(self._on_update)
        self._play.visible = last > 0
        self._play.value = self._play.value and last > 0

    def _on_update(self, event: Any) -> None:
        """viser also calls it when we set a value ourselves, with no client."""
        if event.client_id is not None:
            with self._changing():
                self._refresh()

    def _sequences_of_split(self) -> dict[str, FrameSequence]:
        return {sequence.scene: sequence for sequence in self._state.sequences if sequence.split == self._split.value}

    def _position(self) -> int:
        return min(max(int(self._slider.value) - self._sequence.start, 0), self._sequence.length - 1)

    def _refresh(self) -> None:
        """Bring the state in line with the controls."""
        sequences = self._sequences_of_split()
        if self._split.value != self._sequence.split:
            self._scene.options = list(sequences)
        if sequences[self._scene.value] is not self._sequence:
            self._sequence = sequences[self._scene.value]
            self._add_slider(0)
        position = self._position()
        self._scene.disabled = len(sequences) == 1
        self._detail.disabled = self._play.value or self._part.value != "all"
        detail = self._detail.value and not self._play.value

        self._status.say(f"{self._sequence.name_at(position)}: working")
        self._error.clear()
        self._state.select(self._sequence, position)
        self._state.options = DisplayOptions(self._lidar.value, detail, self._part.value)
        camera_panels = list(self._browsers.values())
        try:
            self._lidar.disabled = not self._state.sample.has_points
            # The scene is made here, so that the viewer does not take it for a slow render.
            self._status.say(self._state.describe())
        except Exception:
            self._status.say(f"{self._sequence.name_at(position)}: not shown")
            for panel in camera_panels:
                panel.clear()
            raise
        for panel in camera_panels:
            panel.refresh()

    def _follow_weights(self) -> None:
        self._status.say(self._state.describe())
        for panel in list(self._browsers.values()):
            panel.score()

    def _open_browser(self, client: Any) -> CameraPanel:
        panel = CameraPanel(client, self._state, self._changing, order=-1)
        thread = RenderThread(self.viewer, client, self._render_lock, self._error.report)
        thread.postprocess = panel.overlay_photo
        thread.replace_stock_thread()
        stock_controls.prefix_commands(client, self._state.environment)
        return panel

    def _save(self, suffix: str) -> Path:
        """What is on screen."""
        with self._paused():
            sample, scene, part = self._state.sample, self._state.scene(), self._state.options.part
        gaussians, controls = scene.gaussians.seen_by(scene.cameras, sample.context.names), self.viewer.control_panel
        if controls.crop_viewport:
            gaussians = gaussians[controls.crop_obb.within(gaussians.means)]
            if not len(gaussians):
                raise VggdError("The crop box holds no Gaussians. Move or enlarge it.")
        if suffix == "spz":
            gaussians = gaussians.in_viewer_axes()
        path = free_path(self._exports, f"{safe_name(sample.name)}-{part}", suffix)
        gaussians.save(path, title=sample.name)
        return path

    def _playback(self) -> None:
        while True:
            time.sleep(1 / _FRAMES_A_SECOND)
            if self._play.value and self.viser_server.get_clients():
                with self._changing():
                    self._slider.value = self._sequence.start + (self._position() + 1) % self._sequence.length
                    self._refresh()
