"""The Save buttons."""

import itertools
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from vggd_ns.plugin.viewer.messages import Message


def free_path(folder: Path, stem: str, suffix: str) -> Path:
    paths = (folder.absolute() / f"{stem}-{number}.{suffix}" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


class SaveButtons:
    def __init__(self, gui: Any, savers: Mapping[str, Callable[[], Path]], order: float) -> None:
        """Each of `savers` gets a button, and returns the file that it wrote."""
        self._saving = threading.Lock()
        for name, save in savers.items():
            gui.add_button(f"Save {name}", order=order).on_click(partial(self._on_click, save))
        self._message = Message(gui, order + 0.5)

    def _on_click(self, save: Callable[[], Path], _: Any) -> None:
        with self._saving:
            self._message.say("Saving")
            try:
                self._message.say(f"Saved {save()}")
            except Exception as error:
                self._message.report(error)
