"""Our panel in nerfstudio's viewer: the controls that all browsers share."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, get_args

from nerfstudio.viewer.viewer_elements import ViewerControl

from vggd_ns.geometry.gaussians import Part
from vggd_ns.plugin.viewer import stock_controls
from vggd_ns.plugin.viewer.camera_lock import field_of_view
from vggd_ns.plugin.viewer.camera_panel import CameraPanel
from vggd_ns.plugin.viewer.messages import Message
from vggd_ns.plugin.viewer.render_thread import RenderThread
from vggd_ns.plugin.viewer.saving import SaveButtons
from vggd_ns.plugin.viewer.sequences import UNSPLIT, FrameSequence
from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState

_FRAMES_A_SECOND = 10


class Panel(ViewerControl):
    """nerfstudio finds this on the model and calls `_setup`. Colour, depth or opacity is its own Output type."""

    def __init__(self, state: ViewerState, exports: Path) -> None:
        self.is_open = False
        self._state = state
        self._exports = exports
        self._render_lock = threading.Lock()
        """Keeps a render and the photo over it to one sample. It is taken before nerfstudio's `train_lock`."""
        self._camera_panels: dict[int, CameraPanel] = {}
        self._slider: Any = None

    def _setup(self, viewer: Any) -> None:
        super()._setup(viewer)
        self.is_open = True
        stock_controls.adapt_controls(viewer)
        if viewer.trainer is None:
            stock_controls.hide_training_controls(viewer)
        self._add_controls()
        with self._changing():
            stock_controls.keep_framing_in_keyframes(viewer, field_of_view(self._state.sample.context.cameras[0]))
        with self._changing():
            self._refresh()
        self._state.on_new_weights = self._follow_weights
        self.viser_server.on_client_connect(self._on_connect)
        self.viser_server.on_client_disconnect(self._on_disconnect)
        threading.Thread(target=self._playback, daemon=True).start()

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
            SaveButtons(self.viewer, self._state, self._exports, self._paused, order=9)
        self._part.disabled = self._state.reconstructor.network.volume_head is None and options.part == "all"
        self._add_slider(position)
        for handle in (self._split, self._scene, self._play, self._lidar, self._detail, self._part):
            handle.on_update(self._on_update)

    def _add_slider(self, position: int) -> None:
        """A slider's range cannot change, so each scene gets a new slider."""
        if self._slider is not None:
            self._slider.remove()
        last = self._sequence.length - 1
        label = "Frame" if self._sequence.split == UNSPLIT else "Bin"
        with self._folder:
            gui = self.viser_server.gui
            self._slider = gui.add_slider(label, 0, max(last, 1), 1, position, visible=last > 0, order=2)
        self._slider.on_update(self._on_update)
        self._play.visible = last > 0
        self._play.value = self._play.value and last > 0

    def _on_update(self, event: Any) -> None:
        """viser also calls it when we set a value ourselves, with no client."""
        if event.client_id is not None:
            with self._changing():
                self._refresh()

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Neither training nor a render runs meanwhile."""
        with self._render_lock, self.viewer.train_lock or nullcontext():
            yield

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Paused, and followed by a render. An error stays on show until the scene next changes."""
        with self._paused():
            try:
                yield
            except Exception as error:
                self._error.report(error)
        self.viewer._trigger_rerender()

    def _sequences_of_split(self) -> dict[str, FrameSequence]:
        return {sequence.scene: sequence for sequence in self._state.sequences if sequence.split == self._split.value}

    def _refresh(self) -> None:
        """Bring the state in line with the controls."""
        sequences = self._sequences_of_split()
        if self._split.value != self._sequence.split:
            self._scene.options = list(sequences)
        if sequences[self._scene.value] is not self._sequence:
            self._sequence = sequences[self._scene.value]
            self._add_slider(0)
        position = min(int(self._slider.value), self._sequence.length - 1)
        self._scene.disabled = len(sequences) == 1
        self._detail.disabled = self._play.value or self._part.value != "all"
        detail = self._detail.value and not self._play.value

        self._status.say(f"{self._sequence.name_at(position)}: working")
        self._error.clear()
        self._state.select(self._sequence, position)
        self._state.options = DisplayOptions(self._lidar.value, detail, self._part.value)
        camera_panels = list(self._camera_panels.values())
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
        for panel in list(self._camera_panels.values()):
            panel.score()

    def _on_connect(self, client: Any) -> None:
        """viser holds a lock here that the other handlers need, so what takes ours goes to a thread."""
        panel = self._camera_panels[client.client_id] = CameraPanel(client, self._state, self._changing, order=-1)
        thread = RenderThread(self.viewer, client, self._render_lock, panel.overlay_photo, self._error.report)
        thread.replace_stock_thread()
        stock_controls.prefix_commands(client, self._state.environment)
        threading.Thread(target=self._changing()(panel.refresh), daemon=True).start()

    def _on_disconnect(self, client: Any) -> None:
        self._camera_panels.pop(client.client_id, None)

    def _playback(self) -> None:
        while True:
            time.sleep(1 / _FRAMES_A_SECOND)
            if self._play.value and self.viser_server.get_clients():
                with self._changing():
                    self._slider.value = (int(self._slider.value) + 1) % self._sequence.length
                    self._refresh()
