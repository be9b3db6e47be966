import io
import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.formats.test_files import UTM, scattered
from tests.plugin.browser import BROWSER_FLAGS
from vggd_ns import Cameras, render
from vggd_ns.formats import page as pages
from vggd_ns.geometry.paths import FACING_FORWARD, motion

NAMES = ["front", "</script><img src=x onerror=\"document.title='run'\"> $title"]
SHOWN = slice(50, 180)
"""The rows between the hint and the buttons."""


@pytest.fixture
def offline():
    from playwright.sync_api import sync_playwright

    if (executable := shutil.which("chromium")) is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        flags = [*BROWSER_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
        chromium = playwright.chromium.launch(
            executable_path=executable, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        page = chromium.new_context(offline=True, has_touch=True, viewport={"width": 320, "height": 240}).new_page()
        page.set_default_timeout(180_000)
        yield page
        chromium.close()


def picture(page):
    page.wait_for_selector("canvas[aria-busy=false]")
    return np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))[SHOWN] / 255


def test_the_page_shows_what_each_camera_sees_and_follows_fingers(offline, tmp_path):
    gaussians = replace(scattered(), origin=UTM)
    poses = torch.stack([motion(0.5, 0.2), motion(2, -3, 0.3, yaw=35)]) @ FACING_FORWARD
    cameras = Cameras([[300, 0, 150], [0, 290, 130], [0, 0, 1]], poses, 240, 320).shifted(UTM)
    truths = render(gaussians, cameras).rgb.permute(0, 2, 3, 1).numpy()[:, SHOWN]
    gaussians.save(tmp_path / "a<b.html", cameras, NAMES)

    offline.goto((tmp_path / "a<b.html").as_uri())
    assert np.abs(picture(offline) - truths[0]).mean() < 0.02
    assert offline.locator("button").all_text_contents() == NAMES and offline.title() == "a<b"
    offline.locator("button").nth(1).tap()
    before = picture(offline)
    assert np.abs(before - truths[1]).mean() < 0.02

    session = offline.context.new_cdp_session(offline)
    for start, end in (([150], [190]), ([140, 180], [110, 210])):
        for kind, places in (("touchStart", start), ("touchMove", end), ("touchEnd", [])):
            fingers = [{"x": x, "y": 100, "id": number} for number, x in enumerate(places)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        after = picture(offline)
        assert np.abs(after - before).mean() > 0.04
        before = after


def test_a_scene_that_is_too_large_is_thinned_and_that_is_said(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pages, "MAX_BYTES", 1_800_000)
    scattered(40_000).save(tmp_path / "scene.html")
    page = (tmp_path / "scene.html").read_text()
    count = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["count"]
    assert len(page) <= 1_800_000 and 5000 < count < 40_000
    assert f"{count:,} of the 40,000" in " ".join("".join(capsys.readouterr()).split())
