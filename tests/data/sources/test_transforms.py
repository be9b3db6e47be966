import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.layouts import OPTICAL, pose
from tests.scenes import decibels
from vggd_ns import VggdError, open_drives

LENS = {"fl_x": 90, "fl_y": 100, "cx": 62, "cy": 41, "w": 120, "h": 80}
ENTRY = {"file_path": "a.png", "transform_matrix": np.eye(4).tolist()}


def pattern(x, y):
    """A smooth grey scene, by the direction of a ray."""
    return (127 + 60 * np.sin(9 * x) + 60 * np.cos(11 * y)).round().astype(np.uint8)


def pinhole_rays():
    return np.meshgrid((np.arange(120) + 0.5 - 62) / 90, (np.arange(80) + 0.5 - 41) / 100)


def read(folder, content, encoding="utf-8"):
    (folder / "transforms.json").write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    return open_drives(folder).choose(None)[0].read((80, 120))


@pytest.fixture
def clean(tmp_path):
    Image.fromarray(pattern(*pinhole_rays())).convert("RGB").save(tmp_path / "a.png")
    return read(tmp_path, LENS | {"frames": [ENTRY]})


def test_opengl_axes_become_opencvs_and_entries_override_the_top(clean, tmp_path):
    assert clean.cameras.rotations[0].diagonal().tolist() == [1, -1, -1]
    Image.open(tmp_path / "a.png").resize((240, 160)).save(tmp_path / "b.png")
    larger = ENTRY | {key: 2 * value for key, value in LENS.items()} | {"file_path": ".\\b.png", "sharpness": 3}
    views = read(tmp_path, LENS | {"frames": [ENTRY, larger], "aabb_scale": 16}, "utf-8-sig")
    assert (
        views.cameras.intrinsics.equal(clean.cameras.intrinsics.expand(2, 3, 3))
        and decibels(views.images[1], clean.images[0]) > 45
    )


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16"])
def test_grey_rgba_palette_and_16_bit_images_read_as_rgb_does(clean, tmp_path, mode):
    grey = pattern(*pinhole_rays())
    image = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    image.save(tmp_path / "a.png")
    assert read(tmp_path, LENS | {"frames": [ENTRY]}).images.equal(clean.images)


@pytest.mark.parametrize(
    ("model", "terms"),
    [
        ("OPENCV", {"k1": -0.2, "k2": 0.05, "p1": 0.01, "p2": -0.02, "k3": 0.01}),
        ("OPENCV", {"k1": 0.2, "k2": 0, "p1": 0, "p2": 0, "k3": 0}),
        ("OPENCV_FISHEYE", {"k1": 0.05, "k2": -0.02, "k3": 0.01, "k4": 0.004}),
    ],
)
def test_distortion_made_by_opencv_is_undone(clean, tmp_path, model, terms):
    pixels = np.stack(np.meshgrid(np.arange(120.0), np.arange(80.0)), axis=-1).reshape(-1, 1, 2)
    undo = cv2.fisheye.undistortPoints if "FISHEYE" in model else cv2.undistortPoints
    rays = undo(pixels, np.array([[90, 0, 61.5], [0, 100, 40.5], [0, 0, 1]]), np.array([*terms.values()], float))
    Image.fromarray(pattern(*rays.reshape(80, 120, 2).transpose(2, 0, 1))).save(tmp_path / "a.png")
    views = read(tmp_path, LENS | terms | {"camera_model": model, "frames": [ENTRY]})
    assert decibels(views.images[:, 0][views.masks], clean.images[:, 0][views.masks]) > 42
    assert bool(views.masks.all()) == (terms["k1"] != 0.2)  # A pincushion lens never saw the corners.


def test_mask_path_is_honoured(clean, tmp_path):
    Image.fromarray(np.repeat([[255], [0]], 40, axis=0).astype(np.uint8)).resize((120, 80)).save(tmp_path / "m.png")
    masks = read(tmp_path, LENS | {"frames": [ENTRY | {"mask_path": "m.png"}]}).masks
    assert masks[0, :40].all() and not masks[0, 40:].any() and masks.dtype == torch.bool


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mask_pth": "m.png"}, "Did you mean 'mask_path'"),
        ({"K1": 0.1}, "Did you mean 'k1'"),
        ({"camera_model": "fisheye"}, "OPENCV_FISHEYE"),
        ({"fl_x": "1,5"}, "finite number"),
        ({"transform_matrix": [[1, 0], [0]]}, "four rows"),
        ({"transform_matrix": np.diag([1, -1, 1, 1]).tolist()}, "reflection"),
        ({"w": 140}, "calibrated as 140 x 80"),
        ({"w": 60, "h": 40}, "principal point"),
        ({"distortion": [0.1, 0, 0, 0]}, "describe the lens"),
        ({"camera_model": "OPENCV_FISHEYE", "p1": 0.1}, "k1 to k4 alone"),
        ({"w": 10**6}, "16384"),
        ({"file_path": "absent.png"}, "absent.png"),
    ],
)
def test_mistakes_are_named(clean, tmp_path, change, cause):
    with pytest.raises(VggdError, match=cause):
        read(tmp_path, LENS | {"frames": [ENTRY | change]})


def test_a_whole_capture_is_refused_at_once(tmp_path):
    with pytest.raises(VggdError, match="limit is 12"):
        read(tmp_path, LENS | {"frames": [ENTRY] * 300})


def test_a_path_may_lack_its_extension_and_unused_files_are_named(clean, tmp_path):
    entry = ENTRY | {"file_path": "./a", "depth_file_path": "a.npy"}
    assert read(tmp_path, LENS | {"frames": [entry]}).images.equal(clean.images)
    assert "depth_file_path" in open_drives(tmp_path).notes[0]


def test_one_camera_with_opencvs_axes_is_refused_unless_z_is_said_to_point_down(clean, tmp_path):
    read(tmp_path, LENS | {"frames": [ENTRY | {"transform_matrix": OPTICAL.tolist()}]})
    frame = open_drives(tmp_path).choose(None)[0]
    frame.check(up=[0, 0, -1])
    with pytest.raises(VggdError, match=r"upside down.*OpenGL axes"):
        frame.check()


def test_colmaps_poses_must_span_a_car(clean, tmp_path):
    def pair(metres):
        other = ENTRY | {"transform_matrix": pose(metres).tolist(), "colmap_im_id": 2}
        return read(tmp_path, LENS | {"frames": [ENTRY, other]})

    assert len(pair(0.5)) == 2 and "span 0.50 m" in open_drives(tmp_path).notes[0]
    with pytest.raises(VggdError, match="no scale"):
        pair(6)
