import json
import re

import numpy as np
import pytest
import torch
from PIL import Image

from tests.ply import read_ply
from tests.scenes import FACING_X, decibels
from tests.tiny import vggd
from tests.videos import frames_in
from vggd_ns import Reconstructor, open_drives, render
from vggd_ns.cli.scenes.reconstruct import OUTPUTS
from vggd_ns.geometry.paths import OPENGL_FLIP, motion
from vggd_ns.pictures import preview


@pytest.fixture(autouse=True)
def short_video(monkeypatch):
    monkeypatch.setattr(preview, "_VIDEO_FRAMES", 4)


def test_a_dataset_needs_no_model_and_its_lidar_is_used_unless_told_not_to(street, tmp_path, capsys):
    frame = open_drives(street).choose(None)[2]
    camera = frame.cameras[0]
    (pixels,), (depth,) = camera.project(frame.points)
    seen = (depth > 1) & (pixels >= 0).all(1) & (pixels < torch.tensor([128, 72])).all(1)
    errors = []
    for name, flags in (("fitted", ()), ("alone", ("--no-lidar",))):
        vggd(
            "reconstruct", "--data", street, "--frame", 2, "--cameras", "CAM_FRONT", "--output", tmp_path / name, *flags
        )
        assert ("LiDAR" in capsys.readouterr().err) == (name == "fitted")
        drawn = render(read_ply(tmp_path / name / "scene.ply"), camera)
        assert decibels(drawn.rgb[0], frame.images[0] / 255) > 30
        columns, rows = pixels[seen].long().T
        errors.append((drawn.depth[0, rows, columns] / depth[seen] - 1).abs().median())
    assert errors[0] < min(errors[1], 0.08)
    assert sorted(path.name for path in (tmp_path / "fitted").iterdir()) == sorted(OUTPUTS)
    assert Image.open(tmp_path / "fitted" / "preview.png").width >= 1280
    assert min(picture.std() for picture in frames_in(tmp_path / "fitted" / "flythrough.mp4")) > 10


def one_camera(folder, east=0.0):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (18, 32, 3), np.uint8)).save(folder / "a.png")
    pose = motion(east, 0, 1.5) @ FACING_X @ OPENGL_FLIP
    entry = {"file_path": "a.png", "transform_matrix": pose.tolist(), "fl_x": 26, "fl_y": 26, "cx": 16, "cy": 9}
    (folder / "transforms.json").write_text(json.dumps({"frames": [entry]}))
    return folder / "transforms.json"


def test_the_offset_of_a_far_ply_is_printed(tiny_run, tmp_path, capsys):
    data = one_camera(tmp_path, east=500_000)
    vggd("reconstruct", "--model", tiny_run, "--data", data, "--output", tmp_path / "out", "--no-detail")
    offset = [float(value) for value in re.search(r"offset \((.*?)\)", capsys.readouterr().err)[1].split(",")]
    assert 500_000 < read_ply(tmp_path / "out" / "scene.ply").means[:512, 0].median() + offset[0] < 500_200


def test_a_failed_overwrite_keeps_the_earlier_output(tiny_run, tmp_path, monkeypatch):
    output = tmp_path / "out"
    command = ("reconstruct", "--model", tiny_run, "--data", one_camera(tmp_path), "--output", output, "--no-detail")
    vggd(*command)
    before = {path: path.read_bytes() for path in output.iterdir()}
    with pytest.raises(SystemExit, match="exists"):
        vggd(*command)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("vggd_ns.export.one_frame.write_fly_through", full_disk)
    with pytest.raises(SystemExit, match="No space left"):
        vggd(*command, "--rig-frame", "--overwrite")
    assert {path: path.read_bytes() for path in output.iterdir()} == before


def test_transforms_json_and_nuscenes_give_the_same_scene(real_data):
    reconstructor = Reconstructor.load(device="cpu")
    frames = [open_drives(real_data / name).choose(None)[0] for name in ("rig/transforms.json", "nuscenes")]
    camera = frames[0].cameras[1].resized(112, 200)
    first, second = (render(reconstructor(frame, lidar=False, detail=False), camera).rgb for frame in frames)
    assert decibels(first, second) > 45
