"""The part of the panel that each browser has to itself: its camera, that camera's photo, and the overlays."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.plugin.viewer.camera_lock import FREE, CameraLock
from vggd_ns.plugin.viewer.messages import Message
from vggd_ns.plugin.viewer.overlays import Overlays
from vggd_ns.plugin.viewer.photo import Photo
from vggd_ns.plugin.viewer.sequences import View
from vggd_ns.plugin.viewer.state import ViewerState
from vggd_ns.support.errors import VggdError


class CameraPanel:
    def __init__(
        self, client: Any, state: ViewerState, changing: Callable[[], AbstractContextManager], order: float
    ) -> None:
        """Controls act within `changing`, which holds renders back, and asks for one at its end."""
        self._state = state
        self._changing = changing
        self._chosen = ""
        """The user's last choice of camera. It is remembered while they roam, and over samples that lack it."""
        self._photo: Photo | None = None
        self._lock = CameraLock(client, partial(self._act, self._follow_lock))
        self._overlays = Overlays(client.scene, state, partial(self._act, self._choose))

        gui = client.gui
        with gui.add_folder("This browser", order=order):
            self._camera: Any = gui.add_dropdown("Camera", ["", FREE], order=0)
            self._caption = Message(gui, order=1)
            self._thumbnail = gui.add_markdown("", image_root=Path(), visible=False, order=2)
            self._share = gui.add_slider("Photo", 0, 100, 1, 0, hint="Lay the photo over this % of the view", order=3)
            self._cameras = gui.add_checkbox("Show cameras", False, order=4)
            self._points = gui.add_checkbox("Show LiDAR", False, order=5)
            self._boxes = gui.add_checkbox("Show boxes", False, order=6)
        self._camera.on_update(self._on_camera_update)
        self._share.on_update(self._handler(lambda: None))
        for handle in (self._cameras, self._points, self._boxes):
            handle.on_update(self._handler(self._draw_overlays))

    def refresh(self) -> None:
        """Follow the state's sample."""
        self._camera.options = [*self._state.sample.views(), FREE]
        self._lock.sync()
        self._show_camera()

    def clear(self) -> None:
        """For a sample that cannot be shown."""
        self._hide_photo()
        self._overlays.clear()

    def score(self) -> None:
        if self._photo is not None:
            self._caption.say(self._photo.caption(self._state.scene().gaussians))

    def overlay_photo(self, rgb: Tensor, camera: Cameras) -> Tensor:
        share = self._share.value / 100
        return self._photo.over(rgb, camera, share) if self._photo is not None and share else rgb

    def _handler(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """viser also calls it when we set a value ourselves, with no client."""
        return lambda event: None if event.client_id is None else self._act(action)

    def _on_camera_update(self, event: Any) -> None:
        """The name is read at once, since Play may set it again while this waits."""
        if event.client_id is not None:
            self._act(self._choose, self._camera.value)

    def _act(self, action: Callable[..., None], *arguments: str) -> None:
        with self._changing():
            action(*arguments)

    def _choose(self, name: str) -> None:
        self._lock.is_locked = name != FREE
        self._chosen = self._chosen if name == FREE else name
        self._show_camera()

    def _follow_lock(self) -> None:
        if self._lock.sync():
            self._show_camera()

    def _show_camera(self) -> None:
        if self._lock.is_locked:
            self._camera.value, view = self._state.sample.closest_view(self._chosen)
            self._lock.lock(self._state.camera_of(view))
            self._show_photo(view)
        else:
            self._camera.value = FREE
            self._hide_photo()
        self._draw_overlays()

    def _show_photo(self, view: View) -> None:
        try:
            self._photo = Photo.of(self._state, view)
        except VggdError as error:
            self._hide_photo()
            self._caption.report(error)
            return
        self._thumbnail.content = self._photo.thumbnail()
        self._thumbnail.visible = self._share.visible = True
        self.score()

    def _hide_photo(self) -> None:
        self._photo = None
        self._thumbnail.visible = self._share.visible = False
        self._caption.clear()

    def _draw_overlays(self) -> None:
        self._overlays.clear()
        self._points.disabled = not self._state.sample.has_points
        self._boxes.disabled = not self._state.sample.has_boxes
        if self._cameras.value:
            self._overlays.draw_cameras(self._camera.value)
        if self._points.value:
            self._overlays.draw_points()
        if self._boxes.value:
            self._overlays.draw_boxes()
