"""Replays, as nuscenes-devkit reads them."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from nuscenes import NuScenes
from nuscenes.scripts.export_2d_annotations_as_json import post_process_coords
from nuscenes.utils.data_classes import LidarPointCloud
from nuscenes.utils.geometry_utils import points_in_box, transform_matrix, view_points
from PIL import Image
from pyquaternion import Quaternion

from tests.data.layouts import moved
from tests.export.detectors import car_ap, check_for_detectors
from tests.scenes import FACING_X, decibels
from tests.tiny import edit_table, vggd
from tests.videos import frames_in
from vggd_ns import open_drives
from vggd_ns.export.replay import job
from vggd_ns.geometry.paths import OPENGL_FLIP, motion
from vggd_ns.synthetic import Street, write_streets

FRONT = ("--cameras", "CAM_FRONT")


def matrix(row):
    return transform_matrix(row["translation"], Quaternion(row["rotation"]))


def poses(devkit, row):
    """The car's in the world, and the sensor's on the car."""
    return matrix(devkit.get("ego_pose", row["ego_pose_token"])), matrix(
        devkit.get("calibrated_sensor", row["calibrated_sensor_token"])
    )


def files(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_car_moves_the_cameras_rise_and_the_lidars_returns_stay(tiny_run, street, tmp_path):
    flags = ("--scene", "street-1", "--left", 1, "--forward", 0.5, "--yaw", 4, "--up", 0.3, "--no-neighbours")
    vggd("replay", "--model", tiny_run, "--data", street, "--output", tmp_path, *flags)
    old, new = (NuScenes("v1.0-mini", str(root), verbose=False) for root in (street, tmp_path))
    assert [scene["name"] for scene in new.scene] == ["scene-0103"] and len(new.sample_data) == 70
    assert all(sample["data"] == old.get("sample", sample["token"])["data"] for sample in new.sample)
    for row in new.sample_data:
        source = old.get("sample_data", row["token"])
        (old_car, old_mount), (car, mount) = poses(old, source), poses(new, row)
        assert row == source
        np.testing.assert_allclose(car, old_car @ motion(0.5, 1, 0, 4).numpy(), atol=1e-6)
        if row["channel"] == "LIDAR_TOP":
            ours, theirs = (np.fromfile(root / row["filename"], "<f4").reshape(-1, 5) for root in (tmp_path, street))
            np.testing.assert_allclose(mount, old_mount, atol=1e-6)
            np.testing.assert_allclose(
                moved(ours[:, :3], car @ mount), moved(theirs[:, :3], old_car @ mount), atol=1e-4
            )
        else:
            np.testing.assert_allclose(mount, motion(up=0.3).numpy() @ old_mount, atol=1e-6)
            assert Image.open(tmp_path / row["filename"]).size == (128, 72)
    assert len(frames_in(tmp_path / "surround.mp4")) == 10


def test_without_a_move_the_recorded_pictures_come_back(tiny_run, street, tmp_path):
    vggd("replay", "--model", tiny_run, "--data", street, "--output", tmp_path, "--key-frames")
    ours, recorded = open_drives(tmp_path), open_drives(street)
    assert list(ours) == ["scene-0061", "scene-0103"] and len(ours["street-0"]) == 2
    assert decibels(*(torch.stack(frame.images) / 255 for frame in (ours["street-0"][1], recorded["street-0"][6]))) > 36
    sweeps = [*street.glob("s*/LIDAR_TOP/*")]
    assert all((tmp_path / path.relative_to(street)).read_bytes() == path.read_bytes() for path in sweeps)
    check_for_detectors(tmp_path, sweep_gap=0.09)
    record = json.loads((tmp_path / "replay.json").read_text())
    assert record["psnr"] > 36 and record["unseen"] < 0.001 and record["frames_skipped"] == 0


def test_neighbouring_frames_fill_what_the_cars_body_hid(tmp_path):
    root = tmp_path / "street"
    write_streets(root, scenes=1, frames=13, size=(72, 128), seed=3)
    (root / "masks").mkdir()
    Image.fromarray(np.repeat([255, 0], [60, 12]).astype(np.uint8)[:, None].repeat(128, 1)).save(
        root / "masks/CAM_FRONT.png"
    )
    scores, unseen = [], []
    for name, flags in (("alone", ("--no-neighbours",)), ("helped", ())):
        vggd("replay", "--data", root, "--output", tmp_path / name, "--left", 0.5, "--key-frames", *FRONT, *flags)
        frame = open_drives(tmp_path / name).choose(None)[1]
        picture, depth = Street(3).see(frame.cameras[0])
        scores.append(decibels(frame.images[0][:, 60:] / 255, torch.from_numpy(picture).permute(2, 0, 1)[:, 60:] / 255))
        beside = frame.shots[0].path.with_suffix(".png").name
        unseen.append(np.array(Image.open(tmp_path / name / "unseen/CAM_FRONT" / beside))[63:].mean() / 255)
        stored = np.array(Image.open(tmp_path / name / "depth/CAM_FRONT" / beside)) / 256
        assert np.median(np.abs(stored / depth - 1)[(stored > 0) & (depth < 40)]) < 0.08
    assert scores[1] > scores[0] + 1 and unseen[0] > 0.9 and unseen[1] < 0.2


def test_a_lane_change_gains_from_the_neighbouring_frames(tmp_path):
    write_streets(tmp_path / "street", scenes=1, frames=13, size=(112, 200), seed=0)
    scores = []
    for name, flags in (("alone", ("--no-neighbours",)), ("helped", ())):
        flags = ("--left", 3.5, "--key-frames", "--output", tmp_path / name, *flags)
        vggd("replay", "--data", tmp_path / "street", *flags)
        frame = open_drives(tmp_path / name).choose(None)[1]
        truths = [torch.from_numpy(Street(0).see(camera)[0]).permute(2, 0, 1) for camera in frame.cameras]
        scores.append(np.mean([decibels(image / 255, truth / 255) for image, truth in zip(frame.images, truths)]))
    assert scores[0] > 20 and scores[1] > scores[0] + 2


def rig_file(path, cameras, **lens):
    lens |= {"fl_x": 50, "fl_y": 50, "cx": 32, "cy": 24, "w": 64, "h": 48}
    entries = [
        {"file_path": f"{name}.jpg", "transform_matrix": (pose @ FACING_X @ OPENGL_FLIP).tolist()}
        for name, pose in cameras.items()
    ]
    path.write_text(json.dumps(lens | {"frames": entries}))
    return path


def test_another_rig_has_its_own_heights_sizes_and_lens_in_any_order(street, tmp_path):
    mounts = {"behind": motion(-1, 0, 1.9, 180), "front": motion(2, 0, 1.8)}
    rig, output = rig_file(tmp_path / "rig.json", mounts, k1=-0.2), tmp_path / "out"
    vggd("replay", "--data", street, "--scene", "street-0", "--key-frames", "--rig", rig, "--output", output)
    devkit = NuScenes("v1.0-mini", str(output), verbose=False)
    data = devkit.sample[0]["data"]
    assert data.keys() == {"behind", "front", "LIDAR_TOP"}
    behind, front = (poses(devkit, devkit.get("sample_data", data[name]))[1] for name in mounts)
    assert (*behind[:3, 3], *front[:3, 3], front[0, 2]) == pytest.approx((-1, 0, 1.9, 2, 0, 1.8, 1), abs=1e-6)
    frame = open_drives(output).choose(None)[0]
    written, shown = np.array(Image.open(frame.shots[0].path), float), frames_in(output / "surround.mp4")[0]
    assert min(np.abs(shown[top : top + 48, :64] - written).mean() for top in range(40)) < 5
    picture = torch.from_numpy(Street(0).see(frame.cameras[0])[0]).permute(2, 0, 1) / 255
    assert frame.shots[0].lens.radial[0] == -0.2
    assert (
        decibels(frame.images[0] / 255, picture)
        > decibels(torch.from_numpy(np.array(Image.open(frame.shots[0].path))).permute(2, 0, 1) / 255, picture) + 1
    )


def test_a_move_that_sees_little_is_refused_before_anything_is_written(tiny_run, street, tmp_path):
    with pytest.raises(SystemExit, match="seen by no recorded camera"):
        vggd("replay", "--model", tiny_run, "--data", street, "--output", tmp_path / "out", "--yaw", 80, *FRONT)
    assert not (tmp_path / "out").exists()


def test_the_refusal_looks_at_every_drive(tiny_run, own_street, tmp_path):
    def zoom_in(rows):
        lenses = [row for row in rows if row["camera_intrinsic"]]
        for row in lenses:
            rows.append(
                row | {"token": f"{row['token']}-far", "camera_intrinsic": [[230, 0, 64], [0, 230, 39], [0, 0, 1]]}
            )

    def use_them(rows):
        for row in rows:
            row["calibrated_sensor_token"] += "-far" * ("street-1__CAM" in row["filename"])

    edit_table(own_street, "calibrated_sensor", zoom_in)
    edit_table(own_street, "sample_data", use_them)
    flags = ("--data", own_street, "--output", tmp_path / "out", "--yaw", 22, "--no-neighbours", *FRONT)
    with pytest.raises(SystemExit, match=r"in street-1 was seen by no recorded camera.*--scene"):
        vggd("replay", "--model", tiny_run, *flags)


@pytest.mark.parametrize(("frames", "numbers"), [("5:8", [5, 6, 7]), ("2:4", [2, 3])])
def test_a_part_of_a_drive_under_its_own_names(frames, numbers, tiny_run, street, tmp_path):
    flags = ("--scene", "street-1", "--frames", frames, "--keep-names", "--no-neighbours", *FRONT)
    vggd("replay", "--model", tiny_run, "--data", street, "--output", tmp_path, *flags)
    devkit, drive = NuScenes("v1.0-mini", str(tmp_path), verbose=False), open_drives(tmp_path)["street-1"]
    assert (drive.times == open_drives(street)["street-1"].times[numbers]).all()
    assert devkit.scene[0]["name"] == "street-1" and len(devkit.sample) == 1 and len(devkit.sample_data) <= 8


def test_missing_files_are_counted_never_listed_and_names_stay_inside(tiny_run, own_street, tmp_path, capsys):
    (own_street / "v1.0-mini" / "splits.json").unlink()
    edit_table(own_street, "scene", lambda rows: rows[1].update(name="../../../out"))
    for pattern in ("sweeps/CAM_FRONT/street-1*", "sweeps/LIDAR_TOP/street-1*"):
        for path in sorted(own_street.glob(pattern))[:3]:
            path.unlink()
    output = tmp_path / "deep" / "replay"
    command = ("replay", "--model", tiny_run, "--data", own_street, "--scene", "../../../out", *FRONT, "--output")
    vggd(*command, output)
    assert (
        "Wrote 7 frames" in (printed := capsys.readouterr().err) and "skipped 3" in printed and "GB of disk" in printed
    )
    devkit = NuScenes("v1.0-mini", str(output), verbose=False)
    assert len(devkit.sample_data) == 14 and all((output / row["filename"]).is_file() for row in devkit.sample_data)
    assert all(
        devkit.get("sample_data", row["next"])["prev"] == row["token"] for row in devkit.sample_data if row["next"]
    )
    assert {path.name for path in tmp_path.iterdir()} == {"deep", "own-street"}
    for place, cause in ((own_street, "being read"), (output, "exists")):
        with pytest.raises(SystemExit, match=cause):
            vggd(*command, place)
    with pytest.raises(SystemExit, match="not a replay"):
        vggd(*command, shutil.copytree(own_street, tmp_path / "other"), "--overwrite")


def test_a_failed_overwrite_keeps_the_earlier_replay_and_can_go_on(tiny_run, street, tmp_path, monkeypatch):
    command = ("replay", "--model", tiny_run, "--data", street, "--key-frames", *FRONT, "--output")
    vggd(*command, tmp_path / "out")
    before = files(tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space"):
        patch.setattr(job, "write_video", lambda *_: (_ for _ in ()).throw(OSError(28, "No space left on device")))
        vggd(*command, tmp_path / "out", "--left", 0.3, "--overwrite")
    assert before.items() <= files(tmp_path / "out").items()
    with pytest.raises(SystemExit, match=r"other settings \(left\)"):
        vggd(*command, tmp_path / "out", "--left", 0.4)
    vggd(*command, tmp_path / "out", "--left", 0.3)
    vggd(*command, tmp_path / "plain", "--left", 0.3)
    assert files(tmp_path / "out") == files(tmp_path / "plain")


def test_a_killed_replay_and_one_on_two_ranks_give_the_files_of_a_plain_one(tiny_run, street, tmp_path):
    flags = ["replay", "--model", str(tiny_run), "--data", str(street), "--left", "0.5", *FRONT, "CAM_BACK", "--output"]
    vggd(*flags, tmp_path / "plain")

    killed, wanted = tmp_path / "killed", random.Random(0).randint(3, 20)
    with subprocess.Popen([sys.executable, "-m", "vggd_ns.cli", *flags, killed]) as process:
        while process.poll() is None and len(list(killed.glob("s*/*/[!.]*.jpg"))) < wanted:
            time.sleep(0.01)
        process.kill()
    assert not (killed / "v1.0-mini").exists()
    vggd(*flags, killed)
    assert files(killed) == files(tmp_path / "plain")

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={port}", "-m", "vggd_ns.cli", *flags, tmp_path / "ranks"]
    printed = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert "Replaying on rank 1: 10 of 10" in printed.stderr, printed.stderr
    assert files(tmp_path / "ranks") == files(tmp_path / "plain")


def test_a_longer_drive_holds_no_more_frames(tiny_run, tmp_path, monkeypatch):
    import gc

    from vggd_ns.export.replay.drive import Reconstructed
    from vggd_ns.support.journal import Journal

    write_streets(tmp_path / "long", scenes=1, frames=36, size=(18, 32))
    alive, add = [], Journal.add

    def counting(journal, written):
        if written.number % 6 == 0:
            alive.append(sum(type(item) is Reconstructed for item in gc.get_objects()))
        add(journal, written)

    monkeypatch.setattr(Journal, "add", counting)
    gc.collect()
    vggd("replay", "--model", tiny_run, "--data", tmp_path / "long", "--output", tmp_path / "out", *FRONT)
    assert len(alive) == 6 and 0 < max(alive) < 18


def test_a_real_drive_keeps_its_samples_boxes_and_instances(tiny_run, real_data, tmp_path):
    flags = ("--left", 0.3, "--key-frames", "--scale", 0.1, "--boxes", "--no-neighbours", *FRONT)
    vggd("replay", "--model", tiny_run, "--data", real_data / "pandaset", "--output", tmp_path, *flags)
    old, new = (NuScenes("v1.0-mini", str(root), verbose=False) for root in (real_data / "pandaset", tmp_path))
    assert len(new.sample) == 16 and new.instance == old.instance
    kept = ("token", "translation", "size", "rotation", "prev", "next")
    for ours, theirs in zip(new.sample_annotation, old.sample_annotation, strict=True):
        assert [ours[name] for name in kept] == [theirs[name] for name in kept]
    assert car_ap(new, tmp_path) == pytest.approx(1)
    token = new.sample[12]["data"]["LIDAR_TOP"]
    path, boxes, _ = new.get_sample_data(token)
    counted = [int(points_in_box(box, LidarPointCloud.from_file(path).points[:3]).sum()) for box in boxes]
    listed = [new.get("sample_annotation", box.token)["num_lidar_pts"] for box in boxes]
    assert max(counted) > 100 and counted == pytest.approx(listed, abs=2)


def test_another_layout_comes_out_in_nuscenes_with_boxes_that_hold_their_returns(tiny_run, real_data, tmp_path):
    data = real_data / "native" / "pandaset"
    flags = ("--left", 0.3, "--scale", 0.05, "--no-neighbours", "--cameras", "front_camera")
    vggd("replay", "--model", tiny_run, "--data", data, "--output", tmp_path, *flags)
    devkit = NuScenes("v1.0-mini", str(tmp_path), verbose=False)
    path, boxes, _ = devkit.get_sample_data(devkit.sample[1]["data"]["LIDAR_TOP"])
    assert len(devkit.sample) == 3 and len(boxes) == len(open_drives(data).choose(None)[1].boxes) > 20
    points = LidarPointCloud.from_file(path).points[:3]
    counted = [int(points_in_box(box, points).sum()) for box in boxes]
    listed = [devkit.get("sample_annotation", box.token)["num_lidar_pts"] for box in boxes]
    assert max(counted) > 500 and counted == pytest.approx(listed, abs=2)
    assert any(np.isfinite(devkit.box_velocity(box.token)).all() for box in boxes)
    assert car_ap(devkit, tmp_path) == pytest.approx(1) and LidarPointCloud.from_file(path).points[3].max() == 255
    originals = json.loads((tmp_path / "v1.0-mini/originals.json").read_text())
    assert {("CAM_FRONT", "front_camera"), ("vehicle.truck", "Pickup Truck")} < {
        (row["name"], row["original"]) for row in originals
    }

    # The 2D boxes are the devkit's own, for boxes that lie wholly before the camera.
    image = devkit.get("sample_data", devkit.sample[1]["data"]["CAM_FRONT"])
    _, boxes, intrinsics = devkit.get_sample_data(image["token"])
    ours = {
        row["sample_annotation_token"]: row
        for row in json.loads((tmp_path / "v1.0-mini/image_annotations.json").read_text())
    }
    for box in boxes:
        theirs = post_process_coords(
            view_points(box.corners(), intrinsics, True)[:2].T, (image["width"], image["height"])
        )
        assert ours[box.token]["bbox_corners"] == pytest.approx(theirs, abs=0.02)
    assert len(boxes) > 10
