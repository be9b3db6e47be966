"""Our panel in nerfstudio's viewer."""

import itertools
import re
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, get_args

from nerfstudio.viewer.viewer_elements import ViewerControl
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.gaussians import Part
from vggd_ns.plugin.viewer import stock_controls
from vggd_ns.plugin.viewer.camera_lock import CameraLock
from vggd_ns.plugin.viewer.overlays import Overlays
from vggd_ns.plugin.viewer.photo import Photo
from vggd_ns.plugin.viewer.render_thread import RenderThread
from vggd_ns.plugin.viewer.sequences import UNSPLIT, FrameSequence
from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import safe_name

FREE = "(free)"
"""The camera's name once the user has moved away. Choosing the same one again is then a change."""
_FRAMES_A_SECOND = 10


def as_text(text: str) -> str:
    """Markdown that shows the text as it is, and wraps within a long path. viser would run code in braces."""
    escaped = re.sub(r"[^0-9A-Za-z ]", lambda match: f"&#{ord(match[0])};", text)
    return f'<span style={{{{overflowWrap: "anywhere", fontSize: "0.85em"}}}}>{escaped}</span>'


class Panel(ViewerControl):
    """nerfstudio finds this on the model and calls `_setup`. Colour, depth or opacity is its own Output type."""

    def __init__(self, state: ViewerState, exports: Path) -> None:
        self.is_open = False
        self._state = state
        self._exports = exports
        self._changing = threading.RLock()
        self._slider: Any = None
        self._last_camera = FREE
        self._photo: Photo | None = None
        self._failure: str | None = None

    def _setup(self, viewer: Any) -> None:
        super()._setup(viewer)
        self.is_open = True
        stock_controls.adapt_controls(viewer)
        if viewer.trainer is None:
            self.end_training()
        self._seat = CameraLock(self.viser_server, self._follow)
        self._overlays = Overlays(self.viser_server.scene, self._state, self._choose_camera)
        self._add_controls()
        self.viser_server.on_client_connect(self._welcome)
        self._guarded(self._refresh)
        threading.Thread(target=self._playback, daemon=True).start()

    def end_training(self) -> None:
        if self.is_open:
            stock_controls.hide_training_controls(self.viewer)

    def _add_controls(self) -> None:
        gui, options = self.viser_server.gui, self._state.options
        self._sequence, position = self._state.selection
        splits = list(dict.fromkeys(sequence.split for sequence in self._state.sequences))
        self._folder = gui.add_folder("VGGD", order=-1)
        with self._folder:
            self._split: Any = gui.add_dropdown("Split", splits, self._sequence.split, visible=len(splits) > 1, order=0)
            self._scene: Any = gui.add_dropdown(
                "Scene", list(self._sequences_of_split()), self._sequence.scene, order=1
            )
            self._play = gui.add_checkbox("Play", False, hint="Leaves out detail while it plays", order=3)
            self._status = gui.add_markdown("", order=4)
            self._error = gui.add_markdown("", visible=False, order=5)
            self._camera: Any = gui.add_dropdown("Camera", ["", FREE], order=6)
            self._comparison = gui.add_markdown("", image_root=Path(), order=7)
            self._wipe = gui.add_slider("Photo", 0, 100, 1, 0, hint="Lay the photo over this % of the view", order=8)
            self._lidar = gui.add_checkbox("Fit to LiDAR", options.lidar, order=9)
            self._detail = gui.add_checkbox("Detail", options.detail, order=10)
            self._part: Any = gui.add_dropdown("Gaussians", get_args(Part), options.part, order=11)
            self._cameras = gui.add_checkbox("Show cameras", False, order=12)
            self._points = gui.add_checkbox("Show LiDAR", False, order=13)
            self._boxes = gui.add_checkbox("Show boxes", False, order=14)
            saves = {suffix: gui.add_button(f"Save {suffix.upper()}", order=15) for suffix in ("ply", "spz", "html")}
            self._saved = gui.add_markdown("", visible=False, order=16)
        self._add_slider(position)

        for handle in (self._split, self._scene, self._play, self._lidar, self._detail, self._part):
            handle.on_update(self._handler(self._refresh))
        for handle in (self._cameras, self._points, self._boxes):
            handle.on_update(self._handler(self._draw_overlays))
        self._camera.on_update(self._handler(self._change_seat))
        self._wipe.on_update(self._handler(self.viewer._trigger_rerender))
        for suffix, button in saves.items():
            button.on_click(self._handler(partial(self._save, suffix)))

    def _add_slider(self, position: int) -> None:
        """A slider's range cannot change, so each scene gets a new slider."""
        if self._slider is not None:
            self._slider.remove()
        last = self._sequence.length - 1
        label = "Frame" if self._sequence.split == UNSPLIT else "Bin"
        with self._folder:
            gui = self.viser_server.gui
            self._slider = gui.add_slider(label, 0, max(last, 1), 1, position, visible=last > 0, order=2)
        self._slider.on_update(self._handler(self._refresh))
        self._play.visible = last > 0

    def _handler(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """viser also calls it when we set a value ourselves, with no client."""
        return lambda event: None if event.client_id is None else self._guarded(action)

    def _guarded(self, action: Callable[[], None]) -> None:
        with self._changing:
            try:
                action()
            except Exception as error:
                self._report(error)
                self.viewer._trigger_rerender()

    def _report(self, error: Exception) -> None:
        """An error stays on show until the scene next changes."""
        message = str(error) if isinstance(error, VggdError | OSError) else f"{type(error).__name__}: {error}"
        if message != self._failure:
            if not isinstance(error, VggdError | OSError):
                traceback.print_exception(error)
            self._failure = message
            self._error.content = f"**Error:** {as_text(message)}"
            self._error.visible = True

    def _paused(self) -> AbstractContextManager:
        """Neither training nor a render runs meanwhile."""
        return self.viewer.train_lock or nullcontext()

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
        self._status.content = as_text(f"{self._sequence.name_at(position)}: working")
        self._clear_error()
        self._photo = None
        try:
            with self._paused():
                self._state.select(self._sequence, position)
                self._state.options = DisplayOptions(
                    self._lidar.value, self._detail.value and not self._play.value, self._part.value
                )
                description = self._state.describe()  # Here, so that the viewer does not take it for a slow render.
        except Exception:
            self._status.content = as_text(f"{self._sequence.name_at(position)}: not shown")
            self._comparison.visible = False
            self._overlays.clear()
            raise
        self._clear_error()  # The last frame's may have been reported meanwhile, by another thread.
        self._lidar.disabled = self._points.disabled = self._state.sample.context.sweep is None
        self._camera.options = [*self._state.sample.views(), FREE]
        self._change_seat()
        self._status.content = as_text(description)

    def _clear_error(self) -> None:
        self._error.visible = False
        self._failure = None

    def _change_seat(self) -> None:
        view = self._state.sample.views().get(self._camera.value)
        self._photo = None
        self._seat.is_taken = view is not None
        if view is not None:
            self._last_camera = self._camera.value
            with self._paused():
                camera = self._state.camera_of(view)
            self._seat.take(camera)
            with self._paused():
                self._photo = Photo.of(self._state, view)
            self._comparison.content = (
                f"{self._photo.thumbnail()}\n\n{as_text(self._photo.caption(self._state.scene().gaussians))}"
            )
        self._comparison.visible = self._wipe.visible = view is not None
        self._draw_overlays()
        self.viewer._trigger_rerender()

    def _choose_camera(self, name: str) -> None:
        self._camera.value = name
        self._guarded(self._change_seat)

    def _follow(self, client: Any) -> None:
        with self._changing:
            is_back = self._seat.holds(client) and self._last_camera in self._camera.options
            if is_back != self._seat.is_taken:
                self._choose_camera(self._last_camera if is_back else FREE)

    def _draw_overlays(self) -> None:
        self._overlays.clear()
        with self._paused():
            if self._cameras.value:
                self._overlays.draw_cameras(self._camera.value)
            if self._points.value:
                self._overlays.draw_points()
            if self._boxes.value:
                self._overlays.draw_boxes()

    def _welcome(self, client: Any) -> None:
        """viser holds a lock here that the other handlers need, so this takes none of ours."""
        RenderThread(self.viewer, client, self._postprocess, self._report).take_over()
        stock_controls.prefix_commands(client, self._state.environment)
        self._seat.welcome(client)

    def _postprocess(self, client: Any, rgb: Tensor, camera: Cameras) -> Tensor:
        photo, share = self._photo, self._wipe.value / 100
        return photo.over(rgb, camera, share) if photo is not None and share and self._seat.holds(client) else rgb

    def _playback(self) -> None:
        while True:
            time.sleep(1 / _FRAMES_A_SECOND)
            if self._play.value and self.viser_server.get_clients():
                self._guarded(self._advance)

    def _advance(self) -> None:
        self._slider.value = (int(self._slider.value) + 1) % self._sequence.length
        self._refresh()

    def _save(self, suffix: str) -> None:
        stem = f"{safe_name(self._state.sample.name)}-{self._state.options.part}"
        paths = (self._exports.absolute() / f"{stem}-{number}.{suffix}" for number in itertools.count(1))
        path = next(path for path in paths if not path.exists())
        with self._paused():
            scene = self._state.scene()
        scene.gaussians.save(path, scene.cameras, self._state.sample.context.names)
        self._saved.content = as_text(f"Saved {path}")
        self._saved.visible = True
