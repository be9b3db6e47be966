"""Looking through one of the rig's cameras, until the user moves away."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from viser.transforms import SO3

from vggd_ns.geometry import Cameras

UNITS = 10.0
"""The viewer's units in a metre."""
_NEAR_ENOUGH = 0.02
"""Metres, and radians."""
_PIVOT = 5.0
"""Metres ahead of the camera. A drag turns the view about this point."""


def field_of_view(camera: Cameras) -> float:
    return 2 * math.atan(camera.height / 2 / float(camera.focal[0, 1]))


class CameraLock:
    def __init__(self, server: Any, on_change: Callable[[Any], None]) -> None:
        """`on_change` hears of a client that has left the camera, or is back at it."""
        self._server = server
        self._on_change = on_change
        self._camera: Cameras | None = None
        self._arrived: set[int] = set()
        """The clients that have told of being at the camera. Until then their poses are old news."""
        self._moved_at: dict[int, float] = {}
        """When we last set each client's camera. viser shows that pose at once, before the client has it."""
        self.is_taken = True

    def take(self, camera: Cameras) -> None:
        self._camera = camera
        self.is_taken = True
        for client in self._server.get_clients().values():
            self._move(client, camera)

    def welcome(self, client: Any) -> None:
        client.camera.on_update(lambda _: self._follow(client))
        if self._camera is not None:
            self._move(client, self._camera)

    def holds(self, client: Any) -> bool:
        if self._camera is None:
            return False
        position = np.asarray(client.camera.position)
        heading = SO3(np.asarray(client.camera.wxyz)).as_matrix()[:, 2]
        distance = np.linalg.norm(position / UNITS - self._camera.positions[0].numpy())
        angle = np.linalg.norm(heading - self._camera.rotations[0, :, 2].numpy())
        return bool(distance < _NEAR_ENOUGH and angle < _NEAR_ENOUGH)

    def _move(self, client: Any, camera: Cameras) -> None:
        if not self.holds(client) or not self._has_reported(client):
            self._arrived.discard(client.client_id)
        self._moved_at[client.client_id] = math.inf
        position = camera.positions[0].numpy() * UNITS
        _, down, forward = camera.rotations[0].numpy().T
        with client.atomic():
            client.camera.position = position
            client.camera.look_at = position + _PIVOT * UNITS * forward
            client.camera.up_direction = -down
            client.camera.fov = field_of_view(camera)
        self._moved_at[client.client_id] = client.camera.update_timestamp

    def _has_reported(self, client: Any) -> bool:
        return client.camera.update_timestamp > self._moved_at.get(client.client_id, 0)

    def _follow(self, client: Any) -> None:
        if not self._has_reported(client):
            return
        if self.holds(client):
            self._arrived.add(client.client_id)
        for _ in range(2):  # viser handles reports in many threads, so one may overtake the change.
            if client.client_id in self._arrived and self.holds(client) != self.is_taken:
                self._on_change(client)
