"""A viewer in this process, and its page in headless Chromium."""

import io
import os
import re
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from PIL import Image

from vggd_ns.cli.main import main

BROWSER_FLAGS = (
    "--disable-gpu --enable-unsafe-swiftshader --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
WINDOW = {"width": 800, "height": 480}
CANVAS = (0, 60, 480, 420)
MAX_RES = 128
# viser draws all the time, which without a GPU takes the cores that the viewer needs. Here it draws only for a picture.
_FEWER_FRAMES = """
    window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 100);
    for (const name of ["clear", "drawArrays", "drawElements", "drawElementsInstanced"]) {
        const draw = WebGL2RenderingContext.prototype[name];
        WebGL2RenderingContext.prototype[name] = function (...values) {
            if (window.isDrawing) draw.apply(this, values);
        };
    }
"""


def program(name):
    return str(Path(sys.executable).with_name(name))


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.3)
    return result


@contextmanager
def serving(start):
    """Calls `start`, which opens a viewer in this process. Yields the address, which must be this machine's own."""
    from vggd_ns.plugin.viewer.base_panel import BasePanel

    with mock.patch.object(BasePanel, "_setup", autospec=True, side_effect=BasePanel._setup) as setup:
        start()
    _, viewer = setup.call_args.args
    viewer.control_panel._max_res.value = MAX_RES
    port = viewer.viser_server.get_port()
    try:
        links = [link.laddr for link in psutil.Process().net_connections() if link.status == "LISTEN"]
        assert [link for link in links if link.port == port] == [("127.0.0.1", port)]
        yield f"http://127.0.0.1:{port}", viewer
    finally:
        viewer.viser_server.stop()


def vggd_view(*arguments):
    """The command, without its wait for Ctrl-C."""
    with mock.patch("vggd_ns.cli.scenes.view.threading"):
        main(["view", *map(str, arguments)])


@contextmanager
def chromium():
    """It reaches no other machine."""
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        flags = [*BROWSER_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        launched = playwright.chromium.launch(
            executable_path=executable, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        yield launched
        launched.close()


@contextmanager
def opened(launched, address):
    page = launched.new_page(viewport=WINDOW)
    page.set_default_timeout(120_000)
    page.route(lambda url: not url.startswith(address), lambda route: route.abort())
    page.add_init_script(_FEWER_FRAMES)
    page.goto(address)
    try:
        yield Page(page)
    finally:
        page.close()


class Page:
    def __init__(self, page):
        self.page = page

    def control(self, label, which=0):
        row = f"//label[normalize-space()='{label}']/ancestor::div[.//input][1]"
        return self.page.locator(f"xpath={row}//input[not(@type='hidden')]").nth(which)

    def toggle(self, label, which=0):
        self.control(label, which).click(force=True)

    def choose(self, label, option):
        self.control(label).click()
        self.page.get_by_role("option", name=option, exact=True).dispatch_event("click")  # A long list overflows.

    def enter(self, label, value):
        self.control(label).fill(str(value))

    def press(self, button):
        self.page.get_by_role("button", name=button, exact=True).dispatch_event("click")

    def open_tab(self, name):
        self.page.get_by_role("tab", name=name).dispatch_event("click")

    def text(self):
        return self.page.inner_text("body")

    def shows(self, text):
        try:
            wait_for(lambda: text in self.text(), repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error}. The page says: {self.text()!r}") from None

    def psnr(self):
        return float(wait_for(lambda: re.search(r"PSNR (\S+) dB", self.text()), "a score")[1])

    def camera_is(self, name):
        wait_for(lambda: self.control("Camera").input_value() == name, f"the camera {name}")

    def drag(self, across, start=(200, 250)):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(start[0] + across, start[1], steps=3)
        self.page.mouse.up()

    def picture(self, box=CANVAS):
        """Coarse, since the viewer draws at a low resolution before a high one."""
        self.page.evaluate("window.isDrawing = true; new Promise(requestAnimationFrame)")
        shot = Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")
        self.page.evaluate("window.isDrawing = false")
        return np.array(shot.crop(box).reduce(12), float)

    def settled(self):
        def still():
            before = self.picture()
            self.page.wait_for_timeout(700)
            return np.abs((after := self.picture()) - before).mean() < 0.1 and [after]

        return wait_for(still, "the picture to settle")[0]

    def changes(self, action, what, least=2):
        before = self.settled()
        action()
        wait_for(lambda: np.abs(self.picture() - before).mean() > least, f"{what} to change the picture")

    def returns_to(self, picture, what):
        wait_for(lambda: np.abs(self.picture() - picture).mean() < 4, what)
