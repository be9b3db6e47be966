"""Holding one browser's view at one of the rig's cameras, until the user moves away."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from viser.transforms import SO3

from vggd_ns.geometry import Cameras

UNITS = 10.0
"""The viewer's units in a metre."""
_TOLERANCE = 0.02
"""Metres, and radians."""
_PIVOT = 5.0
"""Metres ahead of the camera. A drag turns the view about this point."""


def field_of_view(camera: Cameras) -> float:
    return 2 * math.atan(camera.height / 2 / float(camera.focal[0, 1]))


class CameraLock:
    def __init__(self, client: Any, on_change: Callable[[], None]) -> None:
        """`on_change` is called when the browser leaves the camera or comes back, and must call `sync`.

        The caller keeps `sync` and `lock` from running at the same time.
        """
        self.is_locked = True
        self._client = client
        self._on_change = on_change
        self._camera: Cameras | None = None
        self._has_arrived = False
        """Whether the browser has reported the camera's pose. Its earlier reports are from before we moved it."""
        self._moved_at = 0.0
        """When we last set the pose. viser shows that pose at once, before the browser has it."""
        self._notifying = threading.Lock()
        client.camera.on_update(self._on_report)

    def lock(self, camera: Cameras) -> None:
        was_reported = self._has_reported()
        self._moved_at = math.inf
        self._camera = camera
        self.is_locked = True
        self._has_arrived = self._has_arrived and was_reported and self._is_at_camera()
        position = camera.positions[0].numpy() * UNITS
        _, down, forward = camera.rotations[0].numpy().T
        view = self._client.camera
        with self._client.atomic():
            view.position = position
            view.look_at = position + _PIVOT * UNITS * forward
            view.up_direction = -down
            view.fov = field_of_view(camera)
        self._moved_at = view.update_timestamp

    def sync(self) -> bool:
        """Unlock if the browser has left the camera, and lock if it is back. Returns whether either happened."""
        has_changed = self._has_changed()
        self.is_locked ^= has_changed
        return has_changed

    def _is_at_camera(self) -> bool:
        if self._camera is None:
            return False
        position = np.asarray(self._client.camera.position)
        heading = SO3(np.asarray(self._client.camera.wxyz)).as_matrix()[:, 2]
        distance = np.linalg.norm(position / UNITS - self._camera.positions[0].numpy())
        angle = np.linalg.norm(heading - self._camera.rotations[0, :, 2].numpy())
        return bool(distance < _TOLERANCE and angle < _TOLERANCE)

    def _has_reported(self) -> bool:
        return self._client.camera.update_timestamp > self._moved_at

    def _has_changed(self) -> bool:
        return self._has_arrived and self._has_reported() and self._is_at_camera() != self.is_locked

    def _on_report(self, _: Any) -> None:
        """viser handles reports in many threads, of which only one waits for `on_change`."""
        if self._is_at_camera() and self._has_reported():
            self._has_arrived = True
        while self._has_changed() and self._notifying.acquire(blocking=False):
            try:
                self._on_change()
            finally:
                self._notifying.release()
