"""Waymo's segments."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from tests.data.containers import tfrecord, write_segment
from tests.data.layouts import moved
from vggd_ns import VggdError, open_drives
from vggd_ns.data.containers.protobuf import Message
from vggd_ns.data.sources.waymo.range_images import read_sweep


@pytest.mark.parametrize("beams", ["listed", "even"])
def test_range_images_give_the_points_of_the_official_package(beams, tmp_path):
    """The file holds random frames that waymo-open-dataset 1.6.7 serialised, with what its function
    `convert_range_image_to_point_cloud` made of them, in the car's frame. Each pixel has another pose."""
    with np.load(Path(__file__).with_name("waymo_range_images.npz")) as stored:
        frame, truth, mounting = stored[f"{beams}_frame"].tobytes(), stored[f"{beams}_points"], stored["mounting"]
    (tmp_path / "one.tfrecord").write_bytes(frame)
    points = read_sweep(tmp_path / f"one.tfrecord/TOP/bytes-0-{len(frame)}")[:, :3]
    assert len(truth) > 80 and np.abs(moved(points, mounting) - truth).max() < 1e-4


def test_a_folder_of_segments_holds_the_drive_that_was_written(drive, tmp_path):
    write_segment(tmp_path / "training/segment-1_0_with_camera_labels.tfrecord", drive[:3])
    write_segment(tmp_path / "validation/segment-0_0_with_camera_labels.tfrecord", drive)
    drives = open_drives(tmp_path)
    assert list(drives) == ["1_0", "0_0"] and drives.source.val.scenes == ["0_0"] and drives.notes == []
    assert drives["0_0"].times.tolist() == drive.times.tolist()
    ours, theirs = drives["0_0"][4], drive[4]
    for view in range(len(theirs.shots)):
        assert ours.images[view].equal(theirs.images[view])
        assert (ours.cameras[view].camera_to_world - theirs.cameras[view].camera_to_world).abs().max() < 1e-3
        torch.testing.assert_close(ours.cameras[view].intrinsics, theirs.cameras[view].intrinsics)
    assert np.abs(moved(ours.points.numpy(), np.linalg.inv(theirs.sweep.ego_to_world))[:, 2]).max() < 1e-5
    ((box,), (truth,)) = ours.boxes, theirs.boxes
    assert (box.track, box.size, box.category) == (truth.track, truth.size, "TYPE_VEHICLE")
    assert (box.box_to_world - truth.box_to_world).abs().max() < 0.01


def test_damage_costs_only_its_frames(drive, tmp_path):
    path = write_segment(tmp_path / "a.tfrecord", drive)
    content = bytearray(path.read_bytes()[:-100])
    content[12:40] = bytes(28)
    path.write_bytes(content)
    drives = open_drives(path)
    assert drives["a"].times.tolist() == drive.times[1:-1].tolist()
    assert "cut off after 6 frames" in drives.notes[0] and "1 damaged frames" in drives.notes[1]


@pytest.mark.parametrize("content", [b"", b"<html>Sign in to download</html>", tfrecord([b"\x0a\x02hi"])])
def test_another_kind_of_file_is_named(content, tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(content)
    with pytest.raises(VggdError, match=r"a\.tfrecord holds no whole frame"):
        open_drives(tmp_path)


def test_real_boxes_land_where_waymo_projects_them(real_data):
    (path,) = (real_data / "native/waymo").glob("*.tfrecord")
    frame = open_drives(path).choose(None)[0]
    assert [tuple(image.shape[1:]) for image in frame.images] == [(1280, 1920)] * 3 + [(886, 1920)] * 2
    assert len(frame.boxes) == 75 and frame.sweep is None
    boxes = {box.track: box for box in frame.boxes}
    corners = np.mgrid[:2, :2, :2].reshape(3, -1).T - 0.5
    errors = {name: [] for name in frame.names}
    for of_camera in Message.of(path.read_bytes()[12:-4]).messages(9):  # projected_lidar_labels
        name = ("FRONT", "FRONT_LEFT", "FRONT_RIGHT", "SIDE_LEFT", "SIDE_RIGHT")[of_camera.integer(1) - 1]
        shot = frame.shots[frame.names.index(name)]
        for label in of_camera.messages(2):
            box = boxes[label.content(4).decode().removesuffix(f"_{name}")]
            to_camera = np.linalg.inv(shot.camera.camera_to_world[0]) @ box.box_to_world.numpy()
            matrix, distortion = shot.camera.intrinsics[0].numpy(), np.array(shot.lens.coefficients)
            points = moved(corners * box.size, to_camera)
            pixels = cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, distortion)[0][:, 0]
            pixels = (pixels - 0.5).clip(0, shot.camera.size[::-1])
            middle = [label.message(1).double(1), label.message(1).double(2)]
            errors[name].append(np.linalg.norm((pixels.min(0) + pixels.max(0)) / 2 - middle))
    assert all(np.median(values) < 0.2 for values in errors.values())
