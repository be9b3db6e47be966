"""The Save buttons."""

import itertools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from vggd_ns.plugin.viewer.messages import Message
from vggd_ns.plugin.viewer.state import ViewerState
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import safe_name


class SaveButtons:
    def __init__(
        self,
        viewer: Any,
        state: ViewerState,
        folder: Path,
        paused: Callable[[], AbstractContextManager],
        order: float,
    ) -> None:
        self._controls = viewer.control_panel
        self._state = state
        self._folder = folder
        self._paused = paused
        self._saving = threading.Lock()
        gui = viewer.viser_server.gui
        for suffix in ("ply", "spz", "html"):
            gui.add_button(f"Save {suffix.upper()}", order=order).on_click(partial(self._on_click, suffix))
        self._message = Message(gui, order + 0.5)

    def _on_click(self, suffix: str, _: Any) -> None:
        with self._saving:
            self._message.say("Saving")
            try:
                self._message.say(f"Saved {self._save(suffix)}")
            except Exception as error:
                self._message.report(error)

    def _save(self, suffix: str) -> Path:
        """What is on screen, under a name that is still free."""
        with self._paused():
            sample, scene, part = self._state.sample, self._state.scene(), self._state.options.part
        gaussians = scene.gaussians.seen_by(scene.cameras, sample.context.names)
        if self._controls.crop_viewport:
            gaussians = gaussians[self._controls.crop_obb.within(gaussians.means)]
            if not len(gaussians):
                raise VggdError("The crop box holds no Gaussians. Move or enlarge it.")
        if suffix == "spz":
            gaussians = gaussians.in_viewer_axes()
        stem = f"{safe_name(sample.name)}-{part}"
        paths = (self._folder.absolute() / f"{stem}-{number}.{suffix}" for number in itertools.count(1))
        path = next(path for path in paths if not path.exists())
        gaussians.save(path, title=sample.name)
        return path
