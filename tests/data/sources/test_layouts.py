"""Every layout, against the street that it was written from."""

import gzip
import pickle
import shutil

import numpy as np
import pytest
import torch

from tests.data.layouts import BOX_SIZE, WRITERS, Trip, moved
from tests.export.detectors import car_ap, check_for_detectors
from tests.tiny import ns_eval, ns_train, open_data, vggd
from vggd_ns import Reconstructor, VggdError, open_drives
from vggd_ns.data.sensors.pickles import read_table
from vggd_ns.plugin.viewer.sequences import sequences_of_bins
from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState

TRIP = Trip(1)


def to_street(drive):
    """From the layout's own world to the street's."""
    first = drive[0]
    if first.ego_to_world is None:
        return np.eye(4)
    return TRIP.ego(0) @ np.linalg.inv(first.sweep.ego_to_world.numpy())


@pytest.mark.parametrize("layout", WRITERS)
def test_images_points_and_boxes_are_where_the_street_has_them(layout, written):
    drives = open_drives(written(layout))
    drive = drives[drives.default]
    frame = drive[drive.keys[3]]
    world = to_street(drive)
    assert len(drives) == 2 and drives.notes == [] and drive.left_out == 0
    for image, camera in zip(frame.images, frame.cameras):
        truth = TRIP.street.see(camera.transformed(torch.from_numpy(world)))[0]
        assert np.abs(image.permute(1, 2, 0).numpy().astype(int) - truth).mean() < 2.5
    assert np.abs(moved(frame.points.numpy(), world) - TRIP.points(0.3)).max() < 0.04
    assert (world[:3, :3] @ frame.cameras[0].rotations[0, :, 2].numpy()) @ TRIP.ego(0.3)[:3, 0] > 0.99
    if layout in ("kitti-raw", "pandaset", "argoverse"):
        (box,) = frame.boxes
        assert box.size == BOX_SIZE and np.abs(world @ box.box_to_world.numpy() - TRIP.box(0.3)).max() < 0.01


@pytest.mark.parametrize("layout", WRITERS)
def test_every_command_runs(layout, written, tiny_dino, tmp_path):
    data = written(layout)
    run = ns_train(data, tiny_dino, tmp_path / "runs", 1)
    scores = ns_eval(run, tmp_path / "scores.json")
    assert scores["bins"] == len(open_data(data).source.val.bin_names) and scores["psnr"] > 5
    state = ViewerState(Reconstructor.load(run), sequences_of_bins(open_data(data)), DisplayOptions(detail=False))
    assert len(state.scene().gaussians) > 500 and not state.is_training_sample()
    vggd("reconstruct", "--model", run, "--data", data, "--output", tmp_path / "scene", "--no-detail")
    assert (tmp_path / "scene" / "scene.ply").stat().st_size > 10_000
    source = open_drives(data).choose(None)
    vggd("replay", "--model", run, "--data", data, "--output", tmp_path / "replay", "--scene", source.name)
    replayed = open_drives(tmp_path / "replay").choose(None)
    assert len(replayed) == len(source) and len(replayed[0].shots) == len(source[0].shots)
    devkit = check_for_detectors(tmp_path / "replay", sweep_gap=0.11)
    if source[0].boxes:
        assert car_ap(devkit, tmp_path) == pytest.approx(1)
    torch.testing.assert_close(replayed[2].cameras[0].positions, source[2].cameras[0].positions, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("layout", "part", "scenes"),
    [
        ("kitti-raw", "2020_09_13", 2),
        ("kitti-raw", "2020_09_13/2020_09_13_drive_0001_sync", 1),
        ("kitti-odometry", "sequences", 2),
        ("kitti-odometry", "sequences/01", 1),
        ("pandaset", "001", 1),
        ("argoverse", "val", 1),
        ("argoverse", "val/log-1", 1),
    ],
)
def test_a_part_of_a_dataset_opens_as_it_does_in_the_whole(layout, part, scenes, written):
    whole = open_drives(written(layout))
    drives = open_drives(written(layout) / part)
    assert len(drives) == scenes
    assert drives[whole.default][2].cameras[0].camera_to_world.equal(whole.choose(None)[2].cameras[0].camera_to_world)


@pytest.mark.parametrize(
    ("layout", "removed", "lacking"),
    [
        ("kitti-raw", "*/calib_velo_to_cam.txt", "KITTI raw.*lacks ../calib_velo_to_cam.txt"),
        ("kitti-odometry", "sequences/*/times.txt", "KITTI odometry.*lacks times.txt"),
        ("kitti-odometry", "poses/*", "has no poses/00.txt"),
        ("argoverse", "*/*/calibration/intrinsics.feather", "PandaSet, Argoverse.*nearest is Argoverse.*intrinsics"),
    ],
)
def test_an_incomplete_download_is_told_what_it_lacks(layout, removed, lacking, copied):
    root = copied(layout)
    for path in root.glob(removed):
        path.unlink()
    with pytest.raises(VggdError, match=lacking):
        open_drives(root)


def test_a_damaged_scene_and_missing_frames_are_left_out_and_named(copied):
    root = copied("pandaset")
    assert len(open_drives(root)) == 2
    (root / "000/camera/left_camera/poses.json").write_text("[{")
    (root / "001/camera/back_camera/03.jpg").unlink()
    drives = open_drives(root)
    assert [(name, len(drive), drive.left_out) for name, drive in drives.items()] == [("001", 6, 1)]
    assert "back_camera/03.jpg" in drives.notes[0] and "left_camera/poses.json" in drives.notes[1]
    with pytest.raises(KeyError, match="Did you mean '001'"):
        drives["01"]


def test_kitti_goes_on_over_a_dropped_sweep_and_names_grey_cameras(copied):
    drive = next(copied("kitti-raw").glob("*/*0001_sync"))
    before = open_drives(drive).choose(None)[3].cameras[0].positions
    stamps = drive / "velodyne_points" / "timestamps.txt"
    stamps.write_text("\n".join("" if n == 3 else line for n, line in enumerate(stamps.read_text().splitlines())))
    shutil.copytree(drive / "image_03", drive / "image_01")
    calibration = drive.parent / "calib_cam_to_cam.txt"
    calibration.write_text(calibration.read_text() + "\n" + calibration.read_text().replace("P_rect_03", "P_rect_01"))
    drives = open_drives(drive)
    frames = drives.choose(None)
    assert [frame.points is None for frame in frames[2:5]] == [False, True, False]
    torch.testing.assert_close(frames[3].cameras[0].positions, before)
    assert drives.channels == ["image_02", "image_03"] and "Left out image_01" in drives.notes[0]
    assert open_drives(drive, cameras=["image_01"]).choose(None)[0].names == ["image_01"]


@pytest.mark.parametrize(("layout", "camera"), [("pandaset", "left_camera"), ("drives.json", "left")])
def test_a_side_camera_alone_keeps_the_cars_heading(layout, camera, written):
    bin = open_data(written(layout), cameras=(camera,)).for_training().load(0)
    step = bin.end.cameras.positions[0] - bin.start.cameras.positions[0]
    assert len(bin.context) == 1 and step[0] > 0.99 * step.norm() and bin.context.cameras.rotations[0, 1, 2] > 0.95
    with pytest.raises(VggdError, match=f"Did you mean '{camera}'"):
        open_drives(written(layout), cameras=[camera[:-1]])


def test_argoverses_upright_camera_is_fitted_unstretched(written):
    dataset = open_data(written("argoverse"), size=(36, 64))
    assert dataset.source.val.scenes == ["log-1"] and dataset.source.split_rule == "the official lists"
    views = dataset.for_scoring().load(0).context
    assert views.masks.sum((1, 2)).tolist() == [36 * 20, 36 * 64, 36 * 64]
    assert abs(views.cameras.focal[0, 0] / views.cameras.focal[0, 1] - 1) < 0.02
    frame = dataset.source.val.frames_of(0)[1]
    colors, depth = TRIP.street.see(frame.read((36, 64)).cameras[0])
    valid = views.masks[0].numpy()
    returns = views.lidar[0].numpy()
    assert np.abs(255 * views.images[0].permute(1, 2, 0).numpy() - colors)[valid].mean() < 8
    assert np.median(np.abs(returns / depth - 1)[returns > 0]) < 0.05 and not returns[~valid].any()


def test_between_argoverses_sweeps_boxes_move_on_and_the_nearest_sweep_serves(written):
    drive = open_drives(written("argoverse"))["log-1"]
    assert list(drive.keys) == list(range(0, 13, 2)) and not drive[3].key and drive[3].points is not None
    assert np.abs(drive[3].boxes[0].box_to_world.numpy() - TRIP.box(0.152)).max() < 1e-3


def test_a_pickle_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "00.pkl.gz").write_bytes(gzip.compress(pickle.dumps(Touch())))
    with pytest.raises(VggdError, match="not allowed"):
        read_table(tmp_path / "00.pkl.gz")
    assert not (tmp_path / "touched").exists()


def test_a_frame_prints_as_a_line_shows_as_a_picture_and_reads_reduced(written):
    frame = open_drives(written("kitti-raw")).choose(None)[0]
    assert repr(frame) == "Frame(at 1600001000.01 s: image_02, image_03 of 36 x 64, LiDAR)"
    assert frame._repr_png_().startswith(b"\x89PNG")
    half = frame.reduced(32)
    assert half.images[0].shape == (3, 18, 32) and half.cameras[0].focal.equal(frame.cameras[0].focal / 2)
