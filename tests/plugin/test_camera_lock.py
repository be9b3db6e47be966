"""The camera lock on viser's own camera handle, with the browser's reports in orders that a real one seldom gives."""

from contextlib import nullcontext
from itertools import count
from unittest import mock

import numpy as np
import pytest
from viser import CameraHandle
from viser.transforms import SO3

from vggd_ns import Cameras
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.plugin.viewer.camera_lock import UNITS, CameraLock

ELSEWHERE, AT_CAMERA, DRAGGED = (pose @ FACING_FORWARD for pose in (motion(-3), motion(1), motion(1, 2, yaw=-20)))
CAMERA = Cameras([[50, 0, 32], [0, 50, 24], [0, 0, 1]], AT_CAMERA, 48, 64)


class Browser:
    def __init__(self, clock):
        self.client, self.clock, self.fov = mock.Mock(atomic=nullcontext), clock, 1.3
        self.client.camera = CameraHandle(self.client)
        self.report(ELSEWHERE)
        self.lock = CameraLock(self.client, lambda: self.lock.sync())
        self.lock.lock(CAMERA)

    def receive(self):
        messages = [call.args[0] for call in self.client._websock_connection.queue_message.call_args_list]
        self.fov = [message.fov for message in messages if hasattr(message, "fov")][-1]

    def report(self, pose):
        state, pose = self.client.camera._state, pose.numpy()
        state.wxyz, state.position = SO3.from_matrix(pose[:3, :3]).wxyz, UNITS * pose[:3, 3]
        state.look_at, state.up_direction = state.position + pose[:3, 2], np.array([0.0, 0, 1])
        state.fov, state.update_timestamp = self.fov, next(self.clock)
        for callback in state.camera_cb:
            callback(self.client.camera)


@pytest.fixture
def browser():
    clock = count(1.0)
    with mock.patch("viser._viser.time", time=clock.__next__):
        yield Browser(clock)


def test_reports_from_before_the_move_do_not_free_the_camera(browser):
    for _ in range(3):
        browser.report(ELSEWHERE)
    browser.receive()
    browser.report(ELSEWHERE)  # It answers before it has applied the pose.
    assert browser.lock.is_locked
    browser.report(AT_CAMERA)
    assert browser.lock.is_locked
    browser.report(DRAGGED)
    assert not browser.lock.is_locked


def test_a_drag_frees_the_camera_though_the_browser_was_never_reported_at_it(browser):
    for _ in range(2):
        browser.receive()
        browser.report(DRAGGED)
    assert not browser.lock.is_locked
    browser.report(AT_CAMERA)
    assert browser.lock.is_locked
