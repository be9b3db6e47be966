"""The three commands that users come for, as real processes, with the viewer in headless Chromium."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from tests.ply import read_ply
from tests.tiny import network_flags

BROWSER_FLAGS = (
    "--disable-gpu --enable-unsafe-swiftshader --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def program(name):
    return str(Path(sys.executable).with_name(name))


@pytest.fixture(scope="module")
def run(street, tiny_vggt, tmp_path_factory):
    """The literal `ns-train vggd --data nuscenes`, then moved, so that the viewer opens a moved run."""
    folder = tmp_path_factory.mktemp("user")
    shutil.copytree(street, folder / "nuscenes")
    small = [
        "--max-num-iterations",
        "2",
        "--pipeline.datamanager.resolution",
        "32",
        "56",
        "--training.bins-per-step",
        "1",
    ]
    command = [program("ns-train"), "vggd", "--data", "nuscenes", *network_flags(tiny_vggt), *small]
    trained = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert trained.returncode == 0, trained.stderr
    assert torch.cuda.is_available() or "`ns-train vggd-lite` is made for a CPU" in trained.stderr
    (run,) = folder.glob("outputs/nuscenes/vggd/*")
    return run.rename(folder / "moved")


def test_ns_eval_opens_the_run_whose_checkpoint_holds_no_frozen_weights(run, tmp_path):
    subprocess.run([program("ns-eval"), "--load-config", run / "config.yml"], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > 8
    saved = torch.load(next(run.glob("nerfstudio_models/*.ckpt")), weights_only=True)["pipeline"]["weights"]
    assert {name.split(".")[0] for name in saved} == {"neck", "pixel_head", "volume_head"}


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return result


@contextmanager
def viewer(run):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--viewer.websocket-host", "127.0.0.1", "--viewer.websocket-port", str(port)]
    with subprocess.Popen([program("ns-viewer"), "--load-config", run / "config.yml", *flags]) as process:
        try:
            listening = wait_for(
                lambda: [c.laddr for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"],
                "ns-viewer",
            )
            assert listening == [("127.0.0.1", port)]
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@contextmanager
def browser(address):
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        flags = [*BROWSER_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        chromium = playwright.chromium.launch(
            executable_path=executable, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        page = chromium.new_page(viewport={"width": 900, "height": 700})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(address)
        yield page
        chromium.close()


def test_the_viewers_controls_change_the_picture(run):
    with viewer(run) as address, browser(address) as page:

        def control(label):
            return page.locator(f"xpath=//label[text()='{label}']/ancestor::div[.//input][1]//input").first

        def choose(label, option):
            control(label).click()
            page.get_by_role("option", name=option, exact=True).click()

        def picture():
            shot = page.screenshot(clip={"x": 20, "y": 100, "width": 500, "height": 550})
            return np.array(Image.open(io.BytesIO(shot)).convert("RGB").reduce(10), float)

        def settled():
            def still():
                before = picture()
                page.wait_for_timeout(700)
                return np.abs(picture() - before).mean() < 0.1

            wait_for(still, "the picture to settle")
            return picture()

        def changes(action, what, least=2):
            before = settled()
            action()
            wait_for(lambda: np.abs(picture() - before).mean() > least, f"{what} to change the picture", 30)

        def shows(text):
            wait_for(lambda: text in control("Status").input_value(), text, 30)

        shows("street-1_bin000")
        # From the driver's seat, the sky is above and the grey road below.
        wait_for(lambda: (seen := picture())[:15, 35:].mean() > seen[-10:, 35:].mean() + 30, "the driver's view", 30)
        changes(lambda: page.get_by_role("slider").first.press("End"), "the slider")
        changes(lambda: choose("Split", "train"), "the split")
        shows("street-0_bin000")
        assert control("Scene").input_value() == "street-0"
        changes(lambda: choose("Camera", "CAM_BACK-end"), "the camera")
        changes(lambda: control("Show cameras").click(), "hiding the frustums", least=0.3)
        changes(lambda: choose("Gaussians", "volume"), "the volume alone")
        changes(lambda: choose("Gaussians", "pixel"), "the pixels alone")
        changes(lambda: choose("Output type", "depth"), "depth")
        changes(lambda: choose("Output type", "accumulation"), "opacity")
        page.get_by_role("button", name="Save PLY").click()
        shows("Saved")
        assert len(read_ply(run / "exports" / "street-0_bin000-pixel-1.ply")) == 6 * 32 * 56
        control("Play").click()
        shows("street-0_bin003")
