"""ROS bags, against the drives that they were written from."""

import io
import json
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.containers import Messages, write_bag, write_segment
from tests.data.layouts import pose
from tests.tiny import ns_train, vggd
from vggd_ns import VggdError, open_drives
from vggd_ns.data.containers.ros_images import image_file
from vggd_ns.data.labels.store import LabelStore
from vggd_ns.data.sources.ros import index


def assert_same(ours, theirs):
    assert ours.names[0] == theirs.names[0] and sorted(ours.names) == sorted(theirs.names)
    for view, name in enumerate(theirs.names):
        place = ours.names.index(name)
        assert ours.images[place].equal(theirs.images[view])
        assert ours.shots[place].timestamp == theirs.shots[view].timestamp
        assert (ours.cameras[place].camera_to_world - theirs.cameras[view].camera_to_world).abs().max() < 1e-3
        torch.testing.assert_close(ours.cameras[place].intrinsics, theirs.cameras[view].intrinsics)
    assert ours.points is theirs.points or (ours.points - theirs.points).abs().max() < 1e-3


def without(*words):
    return lambda messages: (entry for entry in messages if not entry[1].endswith(words))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.bag", {"compressed": True, "body_frames": True}),
        ("a.mcap", {"raw": True, "base_height": 0.9}),
        ("a.db3", {"compressed": True, "odometry": True}),
    ],
)
def test_a_bag_holds_the_drive_that_was_written(name, options, drive, tmp_path):
    write_bag(tmp_path / name, drive, **options)
    drives = open_drives(tmp_path)
    assert list(drives) == ["a"] and len(drives["a"]) == len(drive)
    assert all("the camera's body" in note for note in drives.notes) and bool(drives.notes) == (name == "a.bag")
    assert_same(drives["a"][4], drive[4])
    assert (drives["a"][4].ego_to_world - drive[4].ego_to_world).abs().max() < 0.03


def test_the_second_opening_does_not_pass_through_the_bag(drive, tmp_path, monkeypatch):
    path = write_bag(tmp_path / "a.bag", drive)
    open_drives(path)
    monkeypatch.setattr(index, "_scan", None)
    assert_same(open_drives(path)["a"][1], drive[1])
    monkeypatch.undo()
    path.unlink()
    assert len(open_drives(write_bag(path, drive[:5]))["a"]) == 5


@pytest.mark.parametrize("name", ["a.bag", "a.mcap"])
def test_a_recording_that_was_cut_off_is_read_up_to_there(name, drive, tmp_path):
    def padded(messages):  # An MCAP chunk holds a megabyte.
        for time, topic, message in messages:
            yield time, topic, message
            if topic == "/points":
                yield time, "/log", Messages(name == "a.bag")("std_msgs/String", "x" * 600_000)

    write_bag(tmp_path / name, drive, padded)
    (path,) = tmp_path.rglob(name)
    path.write_bytes(path.read_bytes()[: int(0.7 * path.stat().st_size)])
    drives = open_drives(tmp_path)
    assert 4 <= len(drives["a"]) < 7 and any("cut off" in note for note in drives.notes)
    assert_same(drives["a"][2], drive[2])


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3"])
@pytest.mark.parametrize("content", [b"", b"\xff\xfe not a bag at all" * 20])
def test_a_file_that_is_no_bag_is_named(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(VggdError, match=f"Cannot read the bag .*{name}"):
        open_drives(tmp_path / name)


@pytest.mark.parametrize(
    ("dropped", "odometry", "cause"),
    [
        ("/tf", False, "no poses"),
        ("/tf_static", False, "no calibration of where.*/tf_static"),
        ("/tf_static", True, "no calibration of where.*/tf_static"),
        ("camera_info", False, "no calibration.*CameraInfo"),
        ("compressed", False, "no sensor_msgs/Image"),
    ],
)
def test_what_a_bag_lacks_is_named(dropped, odometry, cause, drive, tmp_path):
    with pytest.raises(VggdError, match=f"a.bag: It has {cause}"):
        open_drives(write_bag(tmp_path / "a.bag", drive[:3], without(dropped), odometry=odometry))


def test_choices_are_listed_with_their_flags(drive, tmp_path):
    def doubled(messages):
        for time, topic, message in messages:
            yield time, topic, message
            if topic == "/odom":
                yield time, "/gnss/odom", Messages(True).odometry(time, pose(x=(time % 10**7) / 1e6))
            elif topic == "/points":
                yield time, "/few", replace(message, width=500)
            elif topic.endswith("compressed"):
                yield time, topic.replace("raw", "rect"), message
                yield time, f"{topic}Depth", replace(message, format="16UC1; compressedDepth png")

    path = write_bag(tmp_path / "a.bag", drive, doubled, odometry=True)
    with pytest.raises(VggdError, match=r"/odom, /gnss/odom\. Choose one with --pose-source"):
        open_drives(path)
    drives = open_drives(path, pose_source="odom")
    assert_same(drives["a"][2], drive[2])
    notes = " ".join(drives.notes)
    assert "--lidar-topic chooses from /few, /points" in notes and "image_rect_compressed" in notes
    assert len(open_drives(path, pose_source="/odom", lidar_topic="/few")["a"][2].points) == 500
    with pytest.raises(VggdError, match="Did you mean '/points'"):
        open_drives(path, pose_source="/odom", lidar_topic="/point")


def test_without_lidar_or_base_footprint_the_road_is_not_guessed(drive, tmp_path):
    frame = open_drives(write_bag(tmp_path / "a.bag", drive, without("/points"), base_height=0.9))["a"][0]
    assert frame.ego_to_world is None and frame.names[0] == drive[0].names[0]


def test_rectified_images_take_the_projection_and_a_stereo_baseline(drive, tmp_path):
    front = drive[0].names[0]

    def stereo(messages):
        for time, topic, message in messages:
            if topic == f"/{front}/camera_info":
                message = replace(message, K=1.1 * message.K, D=np.array([-0.2, 0, 0, 0, 0]))
                right = message.P.copy()
                right[3] = -0.5 * right[0]
                yield time, "/right/camera_info", replace(message, P=right)
            elif topic.startswith(f"/{front}/"):
                topic = f"/{front}/image_rect_color/compressed"
                yield time, "/right/image_rect_color/compressed", message
            yield time, topic, message

    frame = open_drives(write_bag(tmp_path / "a.bag", drive[:3], stereo))["a"][1]
    left, right = (frame.shots[frame.names.index(name)] for name in (front, "right"))
    assert left.lens is None and torch.allclose(left.camera.intrinsics, drive[1].cameras[0].intrinsics)
    offset = (right.camera.positions - left.camera.positions) @ left.camera.rotations[0]
    assert offset[0].tolist() == pytest.approx([0.5, 0, 0], abs=1e-6)


COLOR = (200, 120, 40)


def mosaic(pattern):
    return np.tile(np.array([COLOR["rgb".index(letter)] for letter in pattern], np.uint8).reshape(2, 2), (4, 4))


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("rgb8", np.full((8, 8, 3), COLOR, np.uint8)),
        ("bgra8", np.full((8, 8, 4), (*COLOR[::-1], 0), np.uint8)),
        ("rgb16", np.full((8, 8, 3), 256 * np.array(COLOR), ">u2")),
        ("yuv422", np.full((8, 4, 4), (81, 132, 169, 132), np.uint8)),  # BT.601's U, Y, V and Y.
        *((f"bayer_{pattern}8", mosaic(pattern)) for pattern in ("rggb", "bggr", "gbrg", "grbg")),
    ],
)
def test_every_encoding_gives_the_same_color(encoding, pixels):
    rows = np.pad(np.frombuffer(pixels.tobytes(), np.uint8).reshape(8, -1), ((0, 0), (0, 6)))
    layout = {"height": 8, "width": 8, "step": rows.shape[1], "is_bigendian": 1}
    messages = [SimpleNamespace(encoding=encoding, data=rows.ravel(), **layout)]
    if "bayer" in encoding:
        messages.append(SimpleNamespace(format=f"{encoding}; png compressed ", data=cv2.imencode(".png", pixels)[1]))
    for message in messages:
        image = np.array(Image.open(io.BytesIO(image_file(message))), int)
        assert np.abs(image - COLOR).max() <= (1 if encoding == "yuv422" else 0)


@pytest.mark.parametrize("name", ["a.mcap", "a.tfrecord"])
def test_commands_read_photos_inside_a_container(name, drive, tiny_dino, tmp_path):
    (tmp_path / "data").mkdir()
    data = (write_bag if name == "a.mcap" else write_segment)(tmp_path / "data" / name, drive)
    run = ns_train(data, tiny_dino, tmp_path / "runs", 1)
    vggd("export", "--model", run, "--data", data, "--output", tmp_path / "export", "--every", "3")
    first = json.loads((tmp_path / "export/transforms.json").read_text())["frames"][0]["file_path"]
    assert (tmp_path / "export" / first).read_bytes() == drive[0].shots[0].path.read_bytes()
    vggd("replay", "--model", run, "--data", data, "--output", tmp_path / "replay")
    replayed = open_drives(tmp_path / "replay").choose(None)
    assert len(replayed) == len(drive)
    torch.testing.assert_close(replayed[2].cameras[0].positions, drive[2].cameras[0].positions, atol=1e-3, rtol=0)
    shots = [frame.shots[0] for frame in open_drives(data)["a"]]
    store = LabelStore(tmp_path / "labels")
    store.write(shots[0], np.ones((2, 2), np.float32))
    assert store.holds(shots[0]) and not store.holds(shots[1])


@pytest.mark.parametrize("name", ["a.bag", "a.mcap"])
def test_pandaset_comes_back_from_a_bag(name, real_data, tmp_path):
    source = open_drives(real_data / "pandaset", find_masks=False).choose(None)[55:62]
    drives = open_drives(write_bag(tmp_path / name, source), masks=real_data / "pandaset/masks", find_masks=False)
    assert len(drives["a"]) == len(source) and drives.channels == source[0].names
    for number in (0, 2, 5):
        assert_same(drives["a"][number], source[number])
