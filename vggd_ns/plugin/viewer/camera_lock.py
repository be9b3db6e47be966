"""Holding one browser's view at one of the rig's cameras, until the user moves away."""

import itertools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from viser.transforms import SO3

from vggd_ns.geometry import Cameras

FREE = "(free)"
"""The camera's name once the user has moved away. Choosing the same one again is then a change."""
UNITS = 10.0
"""The viewer's units in a metre."""
_TOLERANCE = 0.02
"""Metres, and radians."""
_PIVOT = 5.0
"""Metres ahead of the camera. A drag turns the view about this point."""
_TAG = 1e-9
"""Radians. Multiples of it are added to the field of view, which no drag changes, to number our messages."""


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
        """Whether the browser has taken the camera's pose. Its earlier reports are from before we moved it."""
        self._tags = itertools.cycle(range(1, 10_000))
        self._tagged_fov = math.nan
        self._is_asked_again = False
        self._moved_at = 0.0
        """When we last set the pose. viser shows that pose at once, before the browser has it."""
        self._notifying = threading.Lock()
        client.camera.on_update(self._on_report)

    def lock(self, camera: Cameras) -> None:
        position = camera.positions[0].numpy() * UNITS
        _, down, forward = camera.rotations[0].numpy().T
        view = self._client.camera
        with self._client.atomic():  # No report is taken in meanwhile.
            was_reported, self._moved_at = self._has_reported(), math.inf
            self._camera = camera
            self.is_locked = True
            self._has_arrived = self._has_arrived and was_reported and self._is_at_camera()
            self._is_asked_again = False
            view.position = position
            view.look_at = position + _PIVOT * UNITS * forward
            view.up_direction = -down
            self._ask_for_report(camera)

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

    def _ask_for_report(self, camera: Cameras) -> None:
        """The browser answers a new field of view with a report, which repeats it."""
        self._tagged_fov = self._client.camera.fov = field_of_view(camera) + _TAG * next(self._tags)
        self._moved_at = self._client.camera.update_timestamp

    def _check_arrival(self) -> None:
        """A user who drags at once may never be reported at the camera, so an answer to our message counts too.

        We ask twice. The first answer holds the pose from before the move, which the browser applies a frame later,
        and viser's threads may take it in after the report that follows it.
        """
        if self._camera is None or not self._has_reported():
            return
        is_answer = abs(self._client.camera.fov - self._tagged_fov) < _TAG / 2
        self._has_arrived |= self._is_at_camera() or (is_answer and self._is_asked_again)
        if is_answer and not self._is_asked_again:
            self._is_asked_again = True
            self._ask_for_report(self._camera)

    def _on_report(self, _: Any) -> None:
        """viser handles reports in many threads, of which only one waits for `on_change`."""
        with self._client.atomic():
            self._check_arrival()
        while self._has_changed() and self._notifying.acquire(blocking=False):
            try:
                self._on_change()
            finally:
                self._notifying.release()
