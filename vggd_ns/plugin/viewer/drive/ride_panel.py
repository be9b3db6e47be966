"""The part of a drive's panel that each browser has to itself: its camera, and whether it rides with the car."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from vggd_ns.plugin.viewer.camera_lock import FREE, CameraLock
from vggd_ns.plugin.viewer.drive.handles import ActorHandles
from vggd_ns.plugin.viewer.drive.state import DriveState


class RidePanel:
    """The browser's coordinates are the car's, so that riding never has to move its camera."""

    def __init__(
        self, client: Any, state: DriveState, handles: ActorHandles, changing: Callable[[], AbstractContextManager]
    ) -> None:
        """Controls act within `changing`, which holds renders back, and asks for one at its end."""
        self.browser_to_start = state.car_to_start()
        """The car's pose, now or when the ride was left."""
        self._state = state
        self._handles = handles
        self._changing = changing
        self._chosen = state.recording.names[0]
        self._is_jump_due = True
        self._lock = CameraLock(client, self._on_leave_or_return)

        gui = client.gui
        with gui.add_folder("This browser", order=-3):
            self._camera: Any = gui.add_dropdown("Camera", [*state.recording.names, FREE])
            self._ride = gui.add_checkbox("Ride", True, hint="Move with the car. Switch it off to roam.")
        self._camera.on_update(self._on_camera_update)
        self._ride.on_update(self._on_ride_update)

    def refresh(self) -> None:
        """Follow the state's time and actors."""
        recording = self._state.recording
        if self._is_jump_due:
            self._is_jump_due = False
            self._lock.lock(recording.rig[recording.names.index(self._chosen)])
        if self._ride.value:
            self.browser_to_start = self._state.car_to_start()
        name = self._chosen if self._ride.value and self._lock.is_locked else FREE
        if self._camera.value != name:
            self._camera.value = name
        self._handles.refresh(self.browser_to_start)

    def _on_camera_update(self, event: Any) -> None:
        """viser also calls it when we set a value ourselves, with no client."""
        if event.client_id is not None:
            self._choose(self._camera.value)

    def _on_ride_update(self, event: Any) -> None:
        if event.client_id is not None:
            self._choose(self._chosen if self._ride.value else FREE)

    def _choose(self, name: str) -> None:
        with self._changing():
            self._ride.value = self._is_jump_due = name != FREE
            self._chosen = self._chosen if name == FREE else name
            self.refresh()

    def _on_leave_or_return(self) -> None:
        with self._changing():
            self._lock.sync()
            self.refresh()
