"""drives.json, as people write it, and a rig's transforms.json."""

import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.layouts import OPTICAL, Trip, pose
from vggd_ns import VggdError, open_drives
from vggd_ns.data.sources.own.rig import read_rig

FLIP = np.diag([1.0, -1, -1, 1])


def posed(change, keep=("front", "left", "rear")):
    def edit(frame):
        del frame["lidar"]
        frame["cameras"] = {name: frame["cameras"][name] for name in keep}
        for entry in frame["cameras"].values():
            entry["camera_to_world"] = change(np.array(entry["camera_to_world"])).tolist()

    return edit


def in_centimetres(matrix):
    matrix[:3, 3] *= 100
    return matrix


@pytest.mark.parametrize(("factor", "start"), [(1e3, 0), (1e6, 0), (1e9, 0), (1, 1.7e9), (1e6, 1.7e9), (1e9, 1.7e9)])
def test_times_in_any_unit_give_the_same_frames(factor, start, edited):
    drive = open_drives(edited(lambda frame: frame.update(time=(start + frame["time"]) * factor)))["drive-0"]
    assert [frame.time - start for frame in drive] == pytest.approx(Trip().times, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.pop("time"), r"drive-0\[0\]: 'time' is missing"),
        (lambda frame: frame.update(time=round(frame["time"])), "timestamp of the one before"),
        (lambda frame: frame.update(Lidar=frame.pop("lidar")), "Did you mean 'lidar'"),
        (lambda frame: frame["cameras"]["left"].pop("intrinsics"), "left: 'intrinsics' is missing"),
        (lambda frame: frame["cameras"]["left"].update(dist_coeffs=[0.1, 0, 0, 0]), "describe the lens"),
        (lambda frame: frame["cameras"]["left"].update(distortion=[0.1, 0, 0]), "3 numbers"),
        (lambda frame: frame["cameras"]["left"].update(time=frame["time"] + 50), "over 1 s"),
        (lambda frame: frame["lidar"].update(lidar_to_world=np.eye(4).tolist()), "LiDAR's returns"),
        (posed(np.transpose), "transposed"),
        (posed(lambda matrix: matrix @ FLIP), "OpenCV axes"),
        (posed(lambda matrix: matrix @ FLIP, ["front"]), "No camera looks the way"),
        (posed(np.linalg.inv), "not their inverses"),
        (posed(np.linalg.inv, ["front"]), "not their inverses"),
        (posed(in_centimetres, ["front"]), "m a second"),
    ],
)
def test_mistakes_are_named(change, cause, edited):
    with pytest.raises(VggdError, match=cause):
        open_drives(edited(change))


def test_an_odd_rig_is_taken_on_the_users_word(edited):
    drive = open_drives(edited(posed(lambda matrix: matrix @ FLIP)), odd_rig=True)["drive-0"]
    drive[0].check()
    assert len(drive) == 7


@pytest.mark.parametrize("keep", [("rear", "left", "front"), ("rear",)])
def test_the_heading_is_the_way_that_the_car_goes(keep, edited):
    frame = open_drives(edited(posed(lambda matrix: matrix, keep)))["drive-0"][3]
    assert frame.names[0] == keep[-1]
    assert frame.rig_frame().rig_to_world[:3, 0].numpy() @ Trip().ego(0.3)[:3, 0] > 0.995


def test_distortion_masks_and_the_cars_pose_are_used_and_other_keys_named(edited, tmp_path):
    trip = Trip()
    distortion = [-0.2, 0.03, 0.004, -0.003, 0.0, 0.05, 0, 0]

    def change(frame):
        frame["cameras"]["front"].update(distortion=distortion, image="bent", exposure=3)
        frame["cameras"]["rear"]["mask"] = "masks\\all-frames.png"
        frame["ego_to_world"] = trip.ego(frame["time"]).tolist()

    path = edited(change)
    path.write_text(json.dumps({"drive-0": json.loads(path.read_text())["drive-0"]}), "utf-8-sig")
    pixels = np.stack(np.meshgrid(np.arange(64.0), np.arange(36.0)), axis=-1).reshape(-1, 1, 2)
    slopes = cv2.undistortPoints(pixels, trip.intrinsics(), np.array(distortion))[..., 0].reshape(36, 64)
    Image.fromarray((128 + 120 * slopes).round().astype(np.uint8)).save(path.parent / "bent.png")
    (path.parent / "masks").mkdir()
    Image.fromarray(np.arange(36)[:, None] < 30).save(path.parent / "masks" / "all-frames.png")

    drives = open_drives(path.parent)
    frame = drives["drive-0"][2]
    (focal, _, centre), *_ = trip.intrinsics()
    assert np.abs(frame.images[0][0].numpy() - (128 + 120 * (np.arange(64) - centre) / focal)).max() < 1.5
    assert frame.masks[2].sum() == 30 * 64 and np.allclose(frame.ego_to_world, trip.ego(0.2))
    assert drives.notes == ["Did not use these keys of drives.json: exposure."]


def write_rig(folder, mounts, world):
    entries = [
        {"file_path": f"absent/{name}.jpg", "transform_matrix": (world @ pose(*mount) @ OPTICAL @ FLIP).tolist()}
        for name, mount in mounts.items()
    ]
    lens = {"w": 160, "h": 90, "fl_x": 120, "fl_y": 120, "cx": 80, "cy": 45}
    (folder / "rig.json").write_text(json.dumps(lens | {"frames": entries}))
    return folder / "rig.json"


@pytest.mark.parametrize(
    ("names", "world", "has_heights"),
    [
        (("CAM_BACK", "CAM_FRONT_LEFT", "CAM_FRONT"), pose(600, 1600, yaw=70), True),
        (("a", "b", "c"), pose(), True),
        (("rear", "left", "front"), pose(600, 1600, 80, yaw=70), False),
    ],
)
def test_a_rig_needs_no_images_or_order_and_keeps_its_heights(names, world, has_heights, tmp_path):
    mounts = dict(zip(names, [(-1, 0, 2.0, 180), (1, 0.6, 2.4, 60), (3, 0, 2.8, 0)]))
    rig = read_rig(write_rig(tmp_path, mounts, world))
    assert rig.names[0] == names[2] and rig.has_heights == has_heights
    x, y = (3, 0) if np.array_equal(world, pose()) else (2, -0.2)  # Poses in the car's frame stay as given.
    expected = pose(x, y, 2.8 if has_heights else 0.4) @ OPTICAL
    torch.testing.assert_close(rig.cameras[0].camera_to_world[0], torch.from_numpy(expected))


def test_a_file_is_found_however_its_accents_are_stored(edited):
    path = edited(lambda frame: frame["cameras"]["left"].update(image="e\u0301te\u0301.png"))
    Image.new("L", (64, 36), 77).save(path.with_name("\xe9t\xe9.png"))
    assert (open_drives(path)["drive-0"][0].images[1] == 77).all()


def listed_box(time, **changes):
    return {"track": 7, "category": "car", "box_to_world": Trip().box(time).tolist(), "size": [4.5, 1.8, 1.5]} | changes


def test_boxes_follow_their_tracks_through_frames_that_list_none(edited):
    def annotate(frame):
        listed = {0: [listed_box(0)], 3: [listed_box(0.3)], 6: []}
        frame["boxes"] = listed.get(round(10 * frame["time"]))

    drives = open_drives(edited(annotate))
    drive = drives["drive-0"]
    assert drives.notes == [] and drive[6].boxes == []
    for number in range(4):
        (box,) = drive[number].boxes
        assert (box.track, box.category, box.size) == ("7", "car", (4.5, 1.8, 1.5))
        assert np.abs(box.box_to_world.numpy() - Trip().box(number / 10)).max() < 1e-6


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ({"track": 7}, "'boxes' must be a list"),
        ([listed_box(0, track=None)], r"boxes\[0\]: 'track' is missing"),
        ([listed_box(0, size=[4, 0, 1])], "'size' must be"),
        ([listed_box(0, box_to_world=np.diag([2, 2, 2, 1]).tolist())], "scaled"),
        ([listed_box(0), listed_box(1)], r"boxes\[1\]: The track '7' has two boxes"),
    ],
)
def test_a_wrong_box_is_named(boxes, cause, edited):
    with pytest.raises(VggdError, match=cause):
        open_drives(edited(lambda frame: frame.update(boxes=boxes)))
