"""The viewer. Chromium is costly, so each of its two sessions does many things."""

import json
import re
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.cameras.cameras import CameraType

from tests.plugin.browser import WINDOW, browser, serving, wait_for
from tests.runs.stored import unpack
from tests.tiny import ns_train, open_data
from vggd_ns import Gaussians, Reconstructor, VggdError
from vggd_ns.data.config import DataConfig
from vggd_ns.plugin.viewer import lenses
from vggd_ns.plugin.viewer.panel import Panel
from vggd_ns.plugin.viewer.photo import Photo
from vggd_ns.plugin.viewer.sequences import open_sequences, sequences_of_bins
from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState


def test_vggd_view_shows_a_real_drive(real_data, tmp_path):
    command = ["vggd", "view", "--data", real_data / "pandaset", "--no-detail", "--frame", 1]
    with serving(command, "--port", tmp_path) as address, browser(address) as page:
        page.shows("Gaussians, fitted to LiDAR")
        page.shows("an input view")
        assert not re.search("Pause Training|Train Speed|Train Cams|Export", page.text())
        wait_for(lambda: page.picture().std() > 20, "the street")
        seated = page.settled()
        red, _, blue = seated[15:].transpose(2, 0, 1)
        assert (blue > red + 100).mean() < 0.002, "a frustum crosses the road"

        page.changes(lambda: page.drag(120), "a drag", least=10)
        wait_for(lambda: page.control("Camera").input_value() == "(free)", "the camera to be left")
        page.choose("Camera", "CAM_FRONT-input")
        page.returns_to(seated, "the same camera again")

        page.changes(lambda: page.enter("Photo", 100), "the photo", least=1)
        assert np.abs(page.settled() - seated).mean() < 20 and page.page.get_by_alt_text("photo").is_visible()
        page.enter("Photo", 0)
        page.changes(lambda: page.toggle("Show boxes"), "the boxes", least=0.3)
        page.changes(lambda: page.toggle("Show LiDAR"), "the returns", least=0.5)
        page.toggle("Show boxes"), page.toggle("Show LiDAR"), page.toggle("Fit to LiDAR")
        wait_for(lambda: re.search(r"Gaussians\n", page.text()), "the cameras alone")

        page.changes(lambda: page.toggle("Enable"), "Split Screen", least=10)
        split = page.settled()
        assert np.abs(split - seated)[:, :18].mean() < 8 < np.abs(split - seated)[:, 22:].mean()
        page.toggle("Enable")
        page.changes(lambda: page.toggle("Enable", 1), "the crop")
        assert np.abs(page.settled() - seated)[-4:].mean() < 15, "the road lies within the box"
        page.toggle("Enable", 1)

        page.page.set_viewport_size({"width": 400, "height": WINDOW["height"]})
        above_panel = (0, 60, 400, 180)
        wait_for(lambda: page.picture(above_panel).mean() > 60, "the scene in a narrow window")


def test_ns_viewer_opens_a_run_of_the_first_release(tiny_dino, tmp_path, monkeypatch):
    stored = unpack(tmp_path / "a {folder} <b>", tiny_dino, monkeypatch)
    run = stored / "run"
    open_data(stored / "street").splits["train"].frames_of(0)[1].shots[0].path.write_bytes(b"damaged")
    data = set((stored / "street").rglob("*"))
    command = ["ns-viewer", "--load-config", run / "config.yml"]
    with serving(command, "--viewer.websocket-port", tmp_path) as address, browser(address) as page:
        page.shows("with detail")
        assert "street-1_bin000" in page.text() and not re.search("Pause Training|Train Speed", page.text())
        page.choose("Camera", "CAM_BACK-end")
        page.shows("a novel view")
        page.choose("Split", "train")
        page.shows("Error:")
        page.enter("Bin", 1)
        page.shows("trained on this scene")
        wait_for(lambda: "Error:" not in page.text(), "the error to go")
        wait_for(lambda: page.control("Camera").input_value() == "CAM_BACK-end", "the same camera in the new bin")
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
    assert json.loads(path.read_text())["camera_path"] and set((stored / "street").rglob("*")) == data


@pytest.mark.parametrize(("flags", "expected"), [([], "127.0.0.1"), (["--viewer.websocket-host=0.0.0.0"], "0.0.0.0")])
def test_ns_viewer_serves_every_address_only_on_purpose(tiny_run, flags, expected):
    from nerfstudio.scripts.viewer import run_viewer

    command = ["ns-viewer", "--load-config", str(tiny_run / "config.yml"), *flags]
    with mock.patch.object(sys, "argv", command), mock.patch.object(run_viewer, "_start_viewer") as start:
        run_viewer.entrypoint()
    assert start.call_args.args[0].viewer.websocket_host == expected


def test_a_training_run_is_shown_without_detail_and_loses_its_training_controls(street, tiny_dino, tmp_path):
    with mock.patch.object(Panel, "_setup", autospec=True, side_effect=Panel._setup) as setup:
        ns_train(street, tiny_dino, tmp_path, 2, "--vis", "viewer", "--pipeline.eval-bins", 0)
    panel, viewer = setup.call_args.args
    viewer.viser_server.stop()
    assert "fitted to LiDAR" in panel._status.content and "detail" not in panel._status.content
    assert viewer.config.websocket_host == "127.0.0.1" and not viewer.pause_train.visible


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


def test_one_frame_is_a_sequence_and_a_frame_past_the_end_is_refused(real_data):
    data = DataConfig(real_data / "rig" / "transforms.json")
    (sequence,), first = open_sequences(data, None, 0)
    assert first is sequence and sequence.length == 1 and len(sequence.sample_at(0).views()) == 6
    with pytest.raises(VggdError, match="frames 0 to 0"):
        open_sequences(data, None, 1)
