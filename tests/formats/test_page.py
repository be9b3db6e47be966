"""The web page, offline. All tests share one Chromium, and most share one open page."""

import base64
import io
import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.drives import START, bend
from tests.formats.test_files import UTM, scattered
from tests.plugin.browser import chromium
from vggd_ns import Cameras, Gaussians, Reconstructor, open_drives, render
from vggd_ns.formats import page as pages
from vggd_ns.formats.ground import estimate_ground
from vggd_ns.formats.page_content import Layer, PageContent, PageStretch
from vggd_ns.formats.thinning import thinned
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.reconstruction.drive.page import save_page

NAMES = ["front", "</script><img src=x onerror=\"document.title='run'\"> $title"]
NAMES += ["CAM_FRONT_LEFT", "CAM_BACK_RIGHT", "CAM_BACK_LEFT", "CAM_BACK"]
WINDOW = {"width": 320, "height": 240}
PHONE = {"width": 390, "height": 720}
INTRINSICS = [[300, 0, 150], [0, 290, 130], [0, 0, 1]]
ROAD = -1.5


def camera_at(*pose, intrinsics=INTRINSICS, size=(240, 320), **turn):
    return Cameras(intrinsics, motion(*pose, **turn) @ FACING_FORWARD, *size).shifted(UTM)


def flat_gaussians(means, scales, colors):
    count = len(means)
    quats, opacities = torch.eye(4)[:1].expand(count, 4), torch.full((count,), 0.95)
    return Gaussians(means, quats, torch.tensor(scales).expand(count, 3), opacities, colors)


@pytest.fixture(scope="module")
def scene():
    """On a map: small Gaussians over a road, a backdrop at 900 m, colours up to 3, and cameras of unlike exposure."""
    random = torch.Generator().manual_seed(0)
    x, y = torch.cartesian_prod(torch.arange(-9.0, 12), torch.arange(-9.0, 10)).T
    road = torch.stack([x, y, torch.full_like(x, ROAD)], dim=1)
    backdrop = torch.tensor([[900.0, 300, 200], [900, -250, 250]])
    things = scattered(300)
    gaussians = Gaussians.cat(
        [
            things[things.means[:, 2] > ROAD],
            flat_gaussians(road, [0.1, 0.1, 0.01], torch.rand(len(road), 3, generator=random)),
            flat_gaussians(backdrop, [1.0, 60, 60], torch.tensor([[0.2, 0.5, 1], [1, 0.5, 0.2]])),
        ]
    )
    cameras = [camera_at(), camera_at(2, -3, 0.3, yaw=35), *(camera_at(yaw=yaw) for yaw in (50, 130, 180, 250))]
    gains = torch.tensor([[0.3, 0.3, 0.3], [0.1, 0.2, 0.3], [0.1, 0.15, 0.1], [1, 1, 1], [1, 1, 1], [1, 1, 1]])
    gaussians = replace(gaussians, colors=3 * gaussians.colors, origin=UTM, exposure=Exposure.of(cameras, gains))
    return gaussians.seen_by(cameras, NAMES)


@pytest.fixture(scope="module")
def saved(scene, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "a<b.html"
    scene.save(path)
    return path


@pytest.fixture(scope="module")
def context():
    with chromium() as launched:
        context = launched.new_context(offline=True, has_touch=True, viewport=WINDOW)
        context.set_default_timeout(180_000)
        yield context


def open_page(context, path):
    page = context.new_page()
    page.add_init_script("window.now = 0; performance.now = () => window.now")  # The tests say how time passes.
    page.goto(path.as_uri())
    page.wait_for_selector("nav button")
    return page


@pytest.fixture(scope="module")
def opened(context, saved):
    return open_page(context, saved)


@pytest.fixture
def page(opened):
    opened.set_viewport_size(WINDOW)
    opened.get_by_role("button", name="Reset").click()
    return opened


def picture(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    canvas = page.wait_for_selector("canvas[aria-busy=false]")
    png = base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").partition(",")[2])
    return np.array(Image.open(io.BytesIO(png)).convert("RGB")) / 255


def description_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])


def decibels(shown, truth):
    return -10 * math.log10(np.square(shown - truth.clamp(0, 1).permute(1, 2, 0).numpy()).mean())


def assert_shows(page, scene, camera):
    assert decibels(picture(page), render(scene, camera).rgb[0]) > 30


def swipe(page, start, end):
    session = page.context.new_cdp_session(page)
    for kind, places in (("touchStart", start), ("touchMove", end), ("touchEnd", [])):
        fingers = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(places)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})


def hold(page, keys, quarter_seconds):
    """Without key repeat. `keys` maps each key's place to its letter."""
    page.evaluate(
        """async ([keys, steps]) => {
            const send = (type) => Object.entries(keys).forEach(
                ([code, key]) => dispatchEvent(new KeyboardEvent(type, { code, key })));
            send("keydown");
            for (let step = 0; step < steps; step++) {
                window.now += 250;
                await new Promise(requestAnimationFrame);
            }
            send("keyup");
        }""",
        [keys, quarter_seconds],
    )


def test_every_button_shows_its_photo_on_a_rig_whose_exposures_differ(context, street, tmp_path):
    frame = open_drives(street)["street-1"][0].reduced(80)
    photos = [image / 255 * gain for image, gain in zip(frame.images, (0.3, 0.5, 1, 0.7, 1, 0.4), strict=True)]
    Reconstructor.load()(photos, frame.cameras, points=frame.points).save(tmp_path / "street.html")
    page = context.new_page()
    page.set_viewport_size({"width": 80, "height": 45})
    page.goto((tmp_path / "street.html").as_uri())
    for number, photo in enumerate(photos):
        page.locator("nav button").nth(number).dispatch_event("click")
        assert decibels(picture(page), photo) > 22, frame.names[number]
    page.close()


def test_names_stay_text_and_the_map_position_stays_out(page, saved):
    assert page.locator("nav button").all_text_contents() == NAMES and page.title() == "a<b"
    assert np.abs([view["camera_to_world"] for view in description_of(saved)["viewpoints"]]).max() < 100
    assert not page.get_by_role("slider").is_visible()


def test_the_page_draws_as_render_does_at_the_cameras_and_between_them(page, scene):
    assert_shows(page, scene, camera_at())
    page.locator("nav button").nth(1).tap()
    assert_shows(page, scene, camera_at(2, -3, 0.3, yaw=35))
    page.keyboard.press("Home")
    swipe(page, [(100, 80)], [(200, 80)])
    between = camera_at(yaw=math.degrees(100 / 300))
    assert 0.12 < scene.exposure.gains_for(between)[0, 0] < 0.27
    assert decibels(picture(page), render(scene, between).rgb[0]) > 38


def test_a_phone_shows_the_whole_photo_and_every_button_and_follows_fingers(page, scene):
    def on_phone(*pose, zoom=1, **turn):
        scale = zoom * 390 / 320
        intrinsics = [[300 * scale, 0, 195 - 10 * scale], [0, 290 * scale, 360 + 10 * scale], [0, 0, 1]]
        return camera_at(*pose, intrinsics=intrinsics, size=(720, 390), **turn)

    page.set_viewport_size(PHONE)
    assert_shows(page, scene, on_phone())
    for button in page.locator("header button, nav button").all():
        box = button.bounding_box()
        assert 0 <= box["x"] <= 390 - box["width"] and 0 <= box["y"] <= 720 - box["height"]

    swipe(page, [(155, 300), (235, 300)], [(135, 300), (255, 300)])
    assert_shows(page, scene, on_phone(zoom=1.5))
    page.get_by_role("button", name="Reset").tap()
    swipe(page, [(0, 300)], [(389, 300)])
    assert_shows(page, scene, on_phone(yaw=61))  # The photo's own width is 56 degrees.


def test_help_can_be_called_back(page):
    text, button = page.get_by_text("Drag to look").first.locator(".."), page.get_by_role("button", name="Help")
    swipe(page, [(100, 80)], [(130, 80)])
    assert not text.is_visible()
    button.click()
    swipe(page, [(100, 80)], [(130, 80)])
    assert text.is_visible()
    button.click()
    assert not text.is_visible()


def test_keys_combine_on_any_layout_and_stop_above_the_road(page, scene):
    hold(page, {"KeyW": "z", "KeyA": "q"}, 2)  # AZERTY
    along = 1.5 / math.sqrt(2)
    assert_shows(page, scene, camera_at(along, along))
    hold(page, {"KeyQ": "a"}, 4)
    assert_shows(page, scene, camera_at(along, along, ROAD + 0.5))


def test_a_lost_webgl_context_is_replaced_and_a_second_loss_is_told(page, scene):
    lose = "canvas => canvas.getContext('webgl2').getExtension('WEBGL_lose_context').loseContext()"
    page.locator("nav button").nth(1).click()
    picture(page)
    lost = page.wait_for_selector("canvas")
    lost.evaluate(lose)
    page.wait_for_function("canvas => !canvas.isConnected", arg=lost)
    assert_shows(page, scene, camera_at(2, -3, 0.3, yaw=35))
    page.locator("canvas").evaluate(lose)
    page.get_by_text("keeps losing").wait_for()
    page.reload()


@pytest.mark.parametrize("count", [0, 300])
def test_gaussians_without_cameras_open_though_one_is_a_stray(context, tmp_path, count):
    gaussians = scattered(count)
    gaussians.means[:1] = 1e9
    gaussians.save(tmp_path / "scene.html")
    page = context.new_page()
    page.goto((tmp_path / "scene.html").as_uri())
    page.get_by_role("button", name="Start").wait_for()
    assert (picture(page).mean() > 0.02) == (count > 0)
    page.close()


@pytest.mark.parametrize("length", [2000, 500_000, -3000])
def test_a_file_that_was_cut_short_says_so(context, saved, tmp_path, length):
    (tmp_path / "cut.html").write_bytes(saved.read_bytes()[:length])
    page = context.new_page()
    page.goto((tmp_path / "cut.html").as_uri())
    assert "cut short" in page.inner_text("body") and "Loading" not in page.inner_text("body")
    page.close()


def test_the_ground_follows_a_slope_under_cars_and_trees():
    random = np.random.default_rng(0)
    points = random.uniform(-40, 40, (60_000, 3))
    x, y, z = points.T
    z[:] = 0.08 * x - 1.5 + random.normal(0, 0.02, len(x))
    z[(np.abs(x - 10) < 2.5) & (np.abs(y) < 1.5)] += 1.5  # A car hides the road.
    z[np.hypot(x + 10, y - 10) < 8] += 9  # So does a tree top.
    ground = estimate_ground(points[np.hypot(x, y) > 3], np.zeros(3), np.array([0.0, 0, 1]))
    for ahead, left in ((0, 0), (10, 0), (-10, 10), (30, -20)):
        row, column, height, _ = ground.to_grid @ np.array([ahead, left, 0.08 * ahead - 1.5, 1])
        assert ground.heights[round(row)][round(column)] == pytest.approx(height, abs=0.7 if left == 10 else 0.3)


def test_a_scene_that_is_too_large_is_thinned_and_that_is_said(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pages, "MAX_BYTES", 1_800_000)
    scattered(40_000).save(tmp_path / "scene.html")
    count = description_of(tmp_path / "scene.html")["layers"][0]["count"]
    assert (tmp_path / "scene.html").stat().st_size <= 1_800_000 and 5000 < count < 40_000
    assert f"{count:,} of the 40,000" in " ".join("".join(capsys.readouterr()).split())


def test_a_drive_plays_as_render_draws_it_whether_one_rides_or_roams(context, tmp_path):
    """Not a real drive: that takes minutes to reconstruct, and software WebGL a minute to draw once."""
    drive = bend()
    save_page(drive, tmp_path / "drive.html")
    page = open_page(context, tmp_path / "drive.html")
    slider, ride = page.get_by_role("slider", name="Time"), page.get_by_role("button", name="Ride")

    def assert_shows_at(seconds, camera=0, from_second=None):
        pose = drive.recording.cameras(START + (seconds if from_second is None else from_second))[camera]
        assert decibels(picture(page), drive.render(pose, START + seconds).rgb[0]) > 36
        assert page.inner_text("#clock") == f"{seconds:.1f} / 4.0 s"

    assert_shows_at(0)
    slider.fill("1.2")  # Between frames, and the blue car has come.
    assert_shows_at(1.2)
    ride.click()
    slider.fill("3.3")
    assert_shows_at(3.3, from_second=1.2)
    ride.click()
    assert_shows_at(3.3)  # In the second stretch.

    page.locator("nav button").nth(1).click()
    page.keyboard.press("Space")
    hold(page, {}, 4)
    page.get_by_role("button", name="Pause").click()
    hold(page, {}, 1)
    assert_shows_at(0.3, camera=1)  # It has started over.
    page.keyboard.press("Home")
    assert_shows_at(0)

    assert page.title() == drive.name and page.locator("nav button").all_text_contents() == [*drive.recording.names]
    numbers = re.findall(r"[\d.]+", json.dumps(description_of(tmp_path / "drive.html")))
    assert max(map(float, numbers)) <= 20_000, "it tells where or when the drive was"
    page.set_viewport_size(PHONE)
    assert slider.bounding_box()["width"] > 120 and sum(map(ride.bounding_box().get, ("x", "width"))) <= 390
    page.close()


def test_a_long_drive_is_thinned_and_one_that_is_too_long_ends_early(tmp_path, monkeypatch, capsys):
    drive, path = bend(density=100), tmp_path / "drive.html"
    save_page(drive, path)
    whole, library = path.stat().st_size, 1_490_000
    for share, seconds in ((0.5, 4), (0.16, 1)):
        monkeypatch.setattr(pages, "MAX_BYTES", library + share * (whole - library))
        save_page(drive, path)
        description, said = description_of(path), " ".join("".join(capsys.readouterr()).split())
        assert path.stat().st_size <= pages.MAX_BYTES and description["path"][-1][0] == seconds
        assert ("ends after 1.0 of the drive's 4.0 s" in said) == (seconds == 1) and "enlarged" in said
        assert {layer["count"] for layer in description["layers"] if layer["isSky"]} == {2000}


def test_thinning_keeps_what_looks_large_and_covers_the_same_area():
    random = np.random.default_rng(0)
    splats = scattered(20_000).splats()
    log_scales = np.log(random.choice([0.002, 0.004, 2], (len(splats), 1), p=[0.5, 0.45, 0.05]) * [1, 1, 0.1])
    content = PageContent([Layer(replace(splats, log_scales=log_scales))], [PageStretch(np.eye(4)[None], [])], [])
    kept = thinned(content, 0.3).layers[0].splats
    before, after = np.exp(2 * log_scales[:, 0]), np.exp(2 * kept.log_scales[:, 0])
    assert len(kept) == pytest.approx(6000, rel=0.03) and np.array_equal(after[after > 1], before[before > 1])
    assert after[after < 1].sum() == pytest.approx(before[before < 1].sum(), rel=0.05)
