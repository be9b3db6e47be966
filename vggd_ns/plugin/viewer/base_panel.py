"""What our panels share: holding renders back while a control acts, and following browsers as they come and go."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from nerfstudio.viewer.viewer_elements import ViewerControl

from vggd_ns.plugin.viewer import stock_controls
from vggd_ns.plugin.viewer.messages import Message


class BasePanel(ViewerControl):
    """nerfstudio finds it on the model and calls `_setup`. Colour, depth or opacity is its own Output type."""

    _error: Message

    def __init__(self) -> None:
        self._render_lock = threading.Lock()
        """Keeps a render and what lies over it to one scene. It is taken before nerfstudio's `train_lock`."""
        self._browsers: dict[int, Any] = {}
        """Each one's own part of the panel."""

    def _setup(self, viewer: Any) -> None:
        super()._setup(viewer)
        stock_controls.adapt_controls(viewer)
        if viewer.trainer is None:
            stock_controls.hide_training_controls(viewer)
        self._open()
        self.viser_server.on_client_connect(self._on_connect)
        self.viser_server.on_client_disconnect(self._on_disconnect)
        threading.Thread(target=self._playback, daemon=True).start()

    def _open(self) -> None:
        """Add the controls that all browsers share."""
        raise NotImplementedError

    def _open_browser(self, client: Any) -> Any:
        """Start its render thread, and return its own part of the panel, which has a `refresh`."""
        raise NotImplementedError

    def _playback(self) -> None:
        """It runs for ever, in a thread of its own."""
        raise NotImplementedError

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
        with suppress(KeyError):  # From a browser that closes just now. It would end the playback thread.
            self.viewer._trigger_rerender()

    def _on_connect(self, client: Any) -> None:
        """viser holds a lock here that the other handlers need, so what takes ours goes to a thread."""
        panel = self._browsers[client.client_id] = self._open_browser(client)
        threading.Thread(target=self._changing()(panel.refresh), daemon=True).start()

    def _on_disconnect(self, client: Any) -> None:
        self._browsers.pop(client.client_id, None)
