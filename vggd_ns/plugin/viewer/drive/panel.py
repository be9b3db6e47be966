"""A drive's panel: the time and the edits, which all browsers share."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from vggd_ns.geometry.rotations import invert
from vggd_ns.plugin.viewer import stock_controls
from vggd_ns.plugin.viewer.base_panel import BasePanel
from vggd_ns.plugin.viewer.drive.actor_panel import ActorPanel
from vggd_ns.plugin.viewer.drive.handles import ActorHandles
from vggd_ns.plugin.viewer.drive.ride_panel import RidePanel
from vggd_ns.plugin.viewer.drive.state import DriveState
from vggd_ns.plugin.viewer.messages import Message
from vggd_ns.plugin.viewer.render_thread import RenderThread
from vggd_ns.plugin.viewer.saving import SaveButtons, free_path
from vggd_ns.reconstruction.drive.page import save_page
from vggd_ns.simulation.route import Pose
from vggd_ns.support.files import safe_name

_TICK = 0.05
_LONGEST_STEP = 0.5
_DRAG_REST = 0.5
"""Seconds. viser does not tell when a drag ends."""


class DrivePanel(BasePanel):
    def __init__(self, state: DriveState, exports: Path) -> None:
        super().__init__()
        self._state = state
        self._exports = exports
        self._stem = safe_name(state.editor.recorded.name)
        self._start, end = state.editor.recorded.span
        self._duration = math.floor(100 * (end - self._start) + 1e-3) / 100
        self._dragged_at = 0.0

    def _open(self) -> None:
        stock_controls.disable_crop(self.viewer)
        gui, moves = self.viser_server.gui, self._duration > 0
        with gui.add_folder("VGGD", order=-2):
            last, hint = max(self._duration, 0.01), "Seconds after the first frame"
            self._slider = gui.add_slider("Time", 0.0, last, 0.01, 0.0, visible=moves, hint=hint, order=0)
            self._play = gui.add_checkbox("Play", False, visible=moves, order=1)
            self._actors = ActorPanel(gui, self._state, self._editing, order=2)
            self._error = Message(gui, order=3)
            savers = {"edits": self._save_edits, "HTML": self._save_page}
            savers |= {suffix.upper(): partial(self._save_moment, suffix) for suffix in ("ply", "spz")}
            SaveButtons(gui, savers, order=4)
        self._slider.on_update(self._on_time_update)
        self._actors.refresh()

    def _open_browser(self, client: Any) -> RidePanel:
        handles = ActorHandles(client.scene, self._state, self._on_click, self._on_drag)
        panel = RidePanel(client, self._state, handles, self._changing)
        thread = RenderThread(self.viewer, client, self._render_lock, self._error.report)
        thread.browser_to_scene = lambda: panel.browser_to_start
        thread.replace_stock_thread()
        return panel

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """A drag ends before it, and every control follows after it, also if an edit is refused."""
        with self._changing():
            self._error.clear()
            self._end_drag()
            try:
                yield
            finally:
                self._actors.refresh()
                self._refresh_browsers()

    def _refresh_browsers(self) -> None:
        for panel in list(self._browsers.values()):
            panel.refresh()

    def _on_time_update(self, event: Any) -> None:
        """viser also calls it when we set a value ourselves, with no client."""
        if event.client_id is not None:
            self._advance(0)

    def _advance(self, seconds: float) -> None:
        with self._changing():
            self._end_drag()
            if seconds:
                self._slider.value = round((self._slider.value + seconds) % self._duration, 2)
            self._state.time = self._start + min(max(self._slider.value, 0), self._duration)
            self._refresh_browsers()

    def _on_click(self, track: str) -> None:
        self._play.value = False
        with self._editing():
            self._state.selected = track

    def _on_drag(self, track: str, box_to_world: Pose) -> None:
        """It takes no lock, since viser's threads would all be waiting for it."""
        if track == self._state.selected:
            self._play.value = False
            self._state.dragged, self._dragged_at = box_to_world, time.monotonic()
            self.viewer._trigger_rerender()

    def _end_drag(self) -> None:
        state = self._state
        pose, state.dragged = state.dragged, None
        if pose is None or state.selected is None:
            return
        try:
            state.editor.shift(state.selected, state.editor.offset_to(state.selected, state.time, pose))
            self._error.clear()
        except Exception as error:
            self._error.report(error)
        self._actors.refresh()

    def _playback(self) -> None:
        """In real time, unless a render takes longer than `_LONGEST_STEP`."""
        now = time.monotonic()
        while True:
            time.sleep(_TICK)
            before, now = now, time.monotonic()
            if self._play.value and self._browsers:
                self._advance(min(now - before, _LONGEST_STEP))
            elif self._state.dragged is not None and now > self._dragged_at + _DRAG_REST:
                self._advance(0)

    def _save_edits(self) -> Path:
        self._advance(0)
        with self._paused():
            edits = self._state.editor.edits()
        edits.write(path := free_path(self._exports, f"{self._stem}-edits", "yaml"))
        return path

    def _save_page(self) -> Path:
        save_page(self._state.editor.scene(), path := free_path(self._exports, self._stem, "html"))
        return path

    def _save_moment(self, suffix: str) -> Path:
        """Around the car, as a frame's scene is."""
        state, moment = self._state, self._state.time
        gaussians = state.editor.scene().at(moment).transformed(invert(state.recording.path.pose(moment)))
        path = free_path(self._exports, f"{self._stem}-{moment - self._start:.2f}s", suffix)
        (gaussians.in_viewer_axes() if suffix == "spz" else gaussians).save(path)
        return path
