"""The viewer. Chromium is costly, so the tests share one, and each does many things."""

import json
import math
import re
import shutil
import sys
from contextlib import suppress
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.cameras.cameras import CameraType

from tests.plugin.browser import WINDOW, chromium, opened, serving, vggd_view, wait_for
from tests.runs.stored import unpack
from tests.tiny import ns_train, open_data
from vggd_ns import Cameras, Gaussians, Reconstructor, VggdError, open_drives
from vggd_ns.data.config import DataConfig
from vggd_ns.plugin.viewer import lenses
from vggd_ns.plugin.viewer.overlays import Overlays
from vggd_ns.plugin.viewer.photo import Photo
from vggd_ns.plugin.viewer.sequences import open_sequences, sequences_of_bins
from vggd_ns.plugin.viewer.standalone import open_viewer
from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState


@pytest.fixture(scope="module")
def launched():
    with chromium() as browser:
        yield browser


def test_vggd_view_shows_a_real_drive(launched, real_data, tmp_path):
    view = partial(vggd_view, "--data", real_data / "pandaset", "--no-detail", "--frames", "1:3", "--output", tmp_path)
    with serving(view) as (address, _), opened(launched, address) as page:
        page.shows("Gaussians, fitted to LiDAR")
        assert "_frame001:" in page.text() and page.control("Frame").input_value() == "1"
        page.shows("an input view")
        assert not re.search("Pause Training|Train Speed|Train Cams|Export", page.text())
        wait_for(lambda: page.picture().std() > 20, "the street")
        start = page.settled()
        red, _, blue = start[15:].transpose(2, 0, 1)
        assert (blue > red + 100).mean() < 0.002, "a frustum crosses the road"

        page.changes(lambda: page.drag(120), "a drag", least=10)
        page.camera_is("(free)")
        page.choose("Camera", "CAM_FRONT-input")
        page.returns_to(start, "the same camera again")

        page.changes(lambda: page.enter("Photo", 100), "the photo", least=1)
        assert np.abs(page.settled() - start).mean() < 20 and page.page.get_by_alt_text("photo").is_visible()
        page.enter("Photo", 0)
        page.changes(lambda: page.toggle("Show boxes"), "the boxes", least=0.3)
        page.changes(lambda: page.toggle("Show LiDAR"), "the returns", least=0.5)
        page.toggle("Show boxes"), page.toggle("Show LiDAR"), page.toggle("Fit to LiDAR")
        wait_for(lambda: re.search(r"Gaussians\n", page.text()), "the cameras alone")

        page.changes(lambda: page.toggle("Enable"), "Split Screen", least=10)
        split = page.settled()
        assert np.abs(split - start)[:, :18].mean() < 8 < np.abs(split - start)[:, 22:].mean()
        page.toggle("Enable")
        page.changes(lambda: page.toggle("Enable", 1), "the crop")
        assert np.abs(page.settled() - start)[-4:].mean() < 15, "the road lies within the box"
        page.toggle("Enable", 1)

        page.page.set_viewport_size({"width": 400, "height": WINDOW["height"]})
        above_panel = (0, 60, 400, 180)
        wait_for(lambda: page.picture(above_panel).mean() > 60, "the scene in a narrow window")


def ns_viewer(*arguments):
    """The command, up to its wait for Ctrl-C."""
    from nerfstudio.scripts.viewer import run_viewer

    with mock.patch.object(sys, "argv", ["ns-viewer", *map(str, arguments)]), mock.patch.object(run_viewer, "time"):
        run_viewer.time.sleep.side_effect = InterruptedError
        with suppress(InterruptedError):
            run_viewer.entrypoint()


def test_ns_viewer_opens_a_run_of_the_first_release(launched, tiny_dino, tmp_path, monkeypatch):
    stored = unpack(tmp_path / "a {folder} <b>", tiny_dino, monkeypatch)
    run = stored / "run"
    open_data(stored / "street").splits["train"].frames_of(0)[1].shots[0].path.write_bytes(b"damaged")
    data = set((stored / "street").rglob("*"))
    with (
        serving(partial(ns_viewer, "--load-config", run / "config.yml")) as (address, _),
        opened(launched, address) as page,
    ):
        page.shows("with detail")
        assert "street-1_bin000" in page.text() and not re.search("Pause Training|Train Speed", page.text())
        page.choose("Camera", "CAM_BACK-end")
        page.shows("a novel view")
        page.choose("Split", "train")
        page.shows("Error:")
        page.enter("Bin", 1)
        page.shows("trained on this scene")
        wait_for(lambda: "Error:" not in page.text(), "the error to go")
        page.camera_is("CAM_BACK-end")
        wait_for(lambda: page.picture().mean() > 40, "the bin after the damaged one")

        page.toggle("Detail")
        wait_for(lambda: re.search(r"fitted to LiDAR\n", page.text()), "the scene without detail")
        page.press("Save PLY")
        saved = run / "exports" / "street-0_bin001-all-1.ply"
        page.shows(f"Saved {saved}")
        box = page.page.get_by_text("Saved ").bounding_box()
        assert box["x"] + box["width"] <= WINDOW["width"] and len(Gaussians.load(saved)) > 500

        page.open_tab("Export")
        page.press("Generate Command")
        page.shows("VGGD_BIN=street-0_bin001 VGGD_DETAIL=0 ns-export gaussian-splat")
        page.press("Close")
        page.open_tab("Render")
        page.press("Add Keyframe")
        page.choose("Camera", "CAM_FRONT-input")
        page.shows("an input view")
        page.press("Add Keyframe")
        page.changes(lambda: page.drag(40), "a drag", least=0.5)
        page.press("Add Keyframe")
        page.choose("Camera type", "Equirectangular")
        page.changes(lambda: page.press("Preview Render"), "a panorama")
        assert page.settled()[12:18].mean() > 40
        page.press("Exit Render Preview")
        page.press("Generate Command")
        page.shows("VGGD_BIN=street-0_bin001 VGGD_DETAIL=0 ns-render camera-path")
        assert "Error" not in page.page.text_content("body")
    (path,) = run.glob("camera_paths/*.json")
    written = json.loads(path.read_text())
    frame = open_data(stored / "street").splits["train"].frames_of(1)[1]
    front, back = (frame.cameras[frame.names.index(name)] for name in ("CAM_FRONT", "CAM_BACK"))
    degrees = [math.degrees(2 * math.atan(camera.height / 2 / camera.focal[0, 1])) for camera in (back, front, front)]
    assert [keyframe["fov"] for keyframe in written["keyframes"]] == pytest.approx(degrees, abs=0.02)
    assert written["camera_path"][0]["fov"] == pytest.approx(degrees[0], abs=0.02) and degrees[0] > degrees[1] + 5
    assert set((stored / "street").rglob("*")) == data


def test_a_training_run_is_shown_without_detail_and_followed(launched, street, tiny_dino, tmp_path):
    train = partial(ns_train, street, tiny_dino, tmp_path, 2, "--vis", "viewer", "--pipeline.eval-bins", 0)
    with serving(train) as (address, viewer), opened(launched, address) as page:
        assert not viewer.pause_train.visible
        before = page.psnr()
        page.shows("Gaussians, fitted to LiDAR\n")

        # What the trainer does around a step, with a larger change than a few real steps would make.
        with viewer.train_lock, torch.no_grad():
            for weight in viewer.pipeline.model.network.parameters():
                weight += 0.3 * weight.requires_grad * torch.randn(weight.shape, generator=torch.manual_seed(0))
        viewer.trainer.training_state = "training"
        with mock.patch.object(ViewerState, "describe", return_value="another count"):  # This network's is constant.
            viewer.pipeline.model.forget_scene()
            viewer.update_scene(10**9, num_rays_per_batch=1000)
            page.shows("another count")
        wait_for(lambda: page.psnr() != before, "the score to follow")


@pytest.fixture(scope="module")
def served(tiny_run, street, tmp_path_factory):
    """`vggd view` in this process, on a drive with one unreadable photo. Yields its address and output folder."""
    folder = tmp_path_factory.mktemp("view")
    sequences, first = open_sequences(DataConfig(shutil.copytree(street, folder / "street")), "street-1", 0)
    frame = first.sample_at(7).context
    frame.shots[frame.names.index("CAM_BACK")].path.write_bytes(b"damaged")
    state = ViewerState(Reconstructor.load(tiny_run), sequences, DisplayOptions(detail=False))
    state.select(first, 8)
    with serving(partial(open_viewer, state, folder / "exports", "127.0.0.1", None)) as (address, _):
        yield address, folder / "exports"


@pytest.fixture(scope="module")
def page(launched, served):
    with opened(launched, served[0]) as page:
        page.shows("an input view")
        yield page


def test_a_camera_is_kept_over_the_last_frame_and_a_second_browser(launched, served, page):
    page.choose("Camera", "CAM_BACK-previous")
    page.shows("Error:")
    assert "PSNR" not in page.text() and not page.page.get_by_alt_text("photo").is_visible()
    page.choose("Camera", "CAM_BACK-next")
    page.shows("a novel view")
    assert "Error:" not in page.text()
    page.enter("Frame", 9)
    page.camera_is("CAM_BACK-input")
    page.enter("Frame", 8)
    page.camera_is("CAM_BACK-next")

    page.settled()
    page.drag(60)
    page.camera_is("(free)")
    roamed = page.settled()
    with opened(launched, served[0]) as second:
        second.shows("an input view")
        second.camera_is("CAM_FRONT-input")
    page.returns_to(roamed, "the first browser's own view")
    assert page.control("Camera").input_value() == "(free)"


def test_the_photo_stays_while_playing_and_switches_that_can_do_nothing_are_off(page):
    page.choose("Camera", "CAM_FRONT-next")
    page.shows("a novel view")
    page.enter("Photo", 50)
    page.enter("Frame", 0)
    page.shows("frame000:")
    with (
        mock.patch.object(Photo, "over", autospec=True, side_effect=Photo.over) as over,
        mock.patch.object(lenses, "draw", side_effect=lenses.draw) as draw,
    ):
        page.toggle("Play")
        wait_for(lambda: len({id(call.args[0]) for call in draw.call_args_list}) > 3, "four frames")
    assert over.call_count >= draw.call_count - 1, "a render went without the photo"
    wait_for(lambda: page.control("Detail").is_disabled(), "Detail to be off")
    page.toggle("Play")
    wait_for(lambda: page.control("Detail").is_enabled(), "Detail to be back")
    page.enter("Frame", 1)
    page.choose("Gaussians", "pixel")
    wait_for(lambda: page.control("Detail").is_disabled(), "Detail to be off")
    page.choose("Gaussians", "all")
    page.enter("Photo", 0)
    wait_for(lambda: re.search(r"frame001: [\d,]+ Gaussians", page.text()), "the whole scene")


def test_a_save_holds_what_is_on_screen_and_its_result_stands_by_the_button(served, page):
    _, exports = served
    page.page.set_viewport_size({"width": 1280, "height": 800})
    page.press("Save PLY")
    page.shows("Saved ")
    box = page.page.get_by_text("Saved ").bounding_box()
    assert box["y"] + box["height"] < 800
    page.page.set_viewport_size(WINDOW)
    whole = Gaussians.load(next(exports.iterdir()))

    shutil.rmtree(exports)
    exports.write_text("a file in the folder's way")
    page.press("Save PLY")
    page.shows("Error: Cannot write")
    assert "Saved " not in page.text()
    exports.unlink()
    page.toggle("Enable", 1)
    page.shows("Crop center")
    page.press("Save SPZ")
    page.shows("Saved ")
    page.toggle("Enable", 1)
    assert "Error" not in page.text()

    inside = whole.means[((whole.means - torch.tensor([0, 0, 1])).abs() < torch.tensor([20, 10, 4])).all(1)]
    upright = torch.stack([-inside[:, 1], -inside[:, 2], inside[:, 0]], dim=1)
    assert 0 < len(inside) < len(whole)
    torch.testing.assert_close(Gaussians.load(next(exports.iterdir())).means, upright, atol=0.5, rtol=0)


@pytest.mark.parametrize(("flags", "expected"), [([], "127.0.0.1"), (["--viewer.websocket-host=0.0.0.0"], "0.0.0.0")])
def test_ns_viewer_serves_every_address_only_on_purpose(tiny_run, flags, expected):
    from nerfstudio.scripts.viewer import run_viewer

    command = ["ns-viewer", "--load-config", str(tiny_run / "config.yml"), *flags]
    with mock.patch.object(sys, "argv", command), mock.patch.object(run_viewer, "_start_viewer") as start:
        run_viewer.entrypoint()
    assert start.call_args.args[0].viewer.websocket_host == expected


@pytest.mark.filterwarnings("ignore:Using a non-tuple")
@pytest.mark.parametrize("kind", [CameraType.FISHEYE, CameraType.EQUIRECTANGULAR])
def test_a_wide_lens_shows_each_direction_where_nerfstudios_rays_point(kind):
    """Inside a sphere whose colour is its direction."""
    torch.manual_seed(0)
    directions = torch.nn.functional.normalize(torch.randn(6000, 3), dim=1)
    centre, count = torch.tensor([3.0, -2, 1]), len(directions)
    quats, scales = torch.eye(4)[:1].expand(count, 4), torch.full((count, 3), 0.45)
    sphere = Gaussians(centre + 10 * directions, quats, scales, torch.full((count,), 0.9), (directions + 1) / 2)
    pose = torch.cat([torch.linalg.qr(torch.randn(3, 3))[0], centre[:, None]], dim=1)
    pose[:, 0] *= torch.linalg.det(pose[:, :3])
    camera = HostCameras(pose[None], 32.0, 32.0, 32.0, 16.0, 64, 32, camera_type=kind)
    drawn, rays = lenses.draw(sphere, camera), camera.generate_rays(0).directions
    assert ((2 * drawn.rgb[0] / drawn.alpha - 1).permute(1, 2, 0) - rays).norm(dim=-1).mean() < 0.1
    assert float((drawn.depth / drawn.alpha).median()) == pytest.approx(10, rel=0.1)  # Camera z would give 8.


def test_the_photo_is_wiped_over_the_render_in_line_with_it(tiny_run, street):
    state = ViewerState(
        Reconstructor.load(tiny_run), sequences_of_bins(open_data(street)), DisplayOptions(lidar=False, detail=False)
    )
    view = state.sample.views()["CAM_BACK-end"]
    photo, truth = Photo.of(state, view), view.frame.images[view.number].permute(1, 2, 0) / 255
    wiped = photo.over(torch.zeros_like(truth), state.camera_of(view), share=0.25)
    torch.testing.assert_close(wiped[:, :32], truth[:, :32], atol=0.01, rtol=0)
    assert not wiped[:, 32:].any() and "a novel view" in photo.description and "trained" not in photo.description

    intrinsics = photo.camera.intrinsics[0] + torch.tensor([[0, 0, 20], [0, 0, 10], [0, 0, 0]])
    wider = Cameras(intrinsics, photo.camera.camera_to_world, 92, 168)
    wiped = photo.over(torch.ones(92, 168, 3), wider, share=1)
    torch.testing.assert_close(wiped[10:82, 20:148], truth, atol=0.01, rtol=0)
    assert wiped[:10].eq(1).all() and wiped[:, :20].eq(1).all(), "the render shows around the photo"


def test_lidar_points_cover_little_of_the_street(tiny_run, real_data):
    """Not in a browser: on software WebGL, viser lowers its resolution until each point is several pixels wide."""
    sequences, first = open_sequences(DataConfig(real_data / "nuscenes"), "scene-0061", 0)
    state = ViewerState(Reconstructor.load(tiny_run), sequences, DisplayOptions(lidar=False, detail=False))
    state.select(first, 0)
    scene = mock.Mock()
    Overlays(scene, state, print).draw_points()
    clouds = [(call.args[1], call.kwargs["point_size"]) for call in scene.add_point_cloud.call_args_list]
    ranges = np.concatenate([np.linalg.norm(points, axis=1) for points, _ in clouds])
    sizes = np.concatenate([np.full(len(points), 2 * size) for points, size in clouds])  # viser's size is a radius.
    steradians = np.square(sizes / ranges)[ranges > 10].sum()  # Beyond a metre.
    assert len(ranges) > 10_000 and steradians < 0.03 * 2 * math.pi * math.radians(40)  # Of a band 40 degrees high.


def test_one_frame_is_a_sequence_and_a_frame_past_the_end_is_refused(real_data):
    data = DataConfig(real_data / "rig" / "transforms.json")
    (sequence,), first = open_sequences(data, None, 0)
    assert first is sequence and sequence.length == 1 and len(sequence.sample_at(0).views()) == 6
    with pytest.raises(VggdError, match="frames 0 to 0"):
        open_sequences(data, None, 1)


def test_a_part_of_a_drive_keeps_its_frames_numbers(street):
    (sequence,), first = open_sequences(DataConfig(street), "street-0", 5, slice(4, 7))
    assert first is sequence and sequence.length == 3 and sequence.name_at(first.position_of(5)) == "street-0_frame005"
    assert sequence.sample_at(1).context.time == open_drives(street)["street-0"][5].time
    with pytest.raises(VggdError, match="frames 4 to 6"):
        open_sequences(DataConfig(street), "street-0", 0, slice(4, 7))
