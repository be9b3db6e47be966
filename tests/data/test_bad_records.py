"""One bad record costs at most its frame, and is named. The other frames stay as they were."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.layouts import pose
from tests.tiny import edit_table, vggd
from vggd_ns import VggdError, open_drives
from vggd_ns.data.labels.store import LabelStore
from vggd_ns.data.recordings.outliers import in_order, pose_jumps
from vggd_ns.data.recordings.poses import matrices
from vggd_ns.data.sensors.damage import check_cloud, check_image
from vggd_ns.support.errors import BadFileError


def edit_lines(path, change):
    lines = path.read_text().splitlines()
    change(lines)
    path.write_text("\n".join(lines) + "\n")


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def assert_unmoved(drive, truth, lost):
    """By each frame's first image."""
    places = {frame.shots[0].path.name: frame.cameras[0].positions for frame in truth}
    assert len(drive) == len(truth) - lost
    for frame in drive:
        torch.testing.assert_close(frame.cameras[0].positions, places[frame.shots[0].path.name], atol=0.03, rtol=0)


@pytest.fixture
def kitti(copied):
    return next(copied("kitti-raw").glob("*/*0001_sync"))


@pytest.mark.parametrize(("sensor", "lost"), [("velodyne_points", 0), ("oxts", 0), ("image_02", 1), ("image_03", 1)])
@pytest.mark.parametrize("line", [None, "2020-09", "garbage", "2031-01-01 00:00:00.0"])
def test_a_missing_or_damaged_timestamp_shifts_no_pose(sensor, lost, line, kitti, written):
    edit_lines(
        kitti / sensor / "timestamps.txt", lambda lines: lines.pop(3) if line is None else lines.__setitem__(3, line)
    )
    drives = open_drives(kitti)
    assert_unmoved(drives[kitti.name], open_drives(written("kitti-raw"))[kitti.name], lost)
    assert f"{sensor}/timestamps.txt" in " ".join(drives.notes)


def test_a_frame_that_every_sensor_lacks_shifts_no_pose(kitti, written):
    for sensor in ("velodyne_points", "oxts", "image_02", "image_03"):
        edit_lines(kitti / sensor / "timestamps.txt", lambda lines: lines.pop(3))
        next((kitti / sensor / "data").glob("*3.*")).unlink()
    assert_unmoved(open_drives(kitti)[kitti.name], open_drives(written("kitti-raw"))[kitti.name], 1)


@pytest.mark.parametrize("content", ["", "0 " * 30])
def test_a_lost_gps_fix_is_bridged(content, kitti, written):
    assert open_drives(kitti).notes == []
    (kitti / "oxts/data/0000000003.txt").write_text(content)
    drives = open_drives(kitti)
    assert_unmoved(drives[kitti.name], open_drives(written("kitti-raw"))[kitti.name], 0)
    assert "0000000003.txt" in drives.notes[0]


def test_a_sweep_that_is_cut_at_the_end_of_a_row_is_named(kitti, capsys):
    sweeps = sorted(kitti.glob("velodyne_points/data/*"))
    sweeps[3].write_bytes(sweeps[3].read_bytes()[:4096])
    drive = open_drives(kitti)[kitti.name]
    assert len(drive[2].points) > 500
    check_cloud(sweeps, 2)
    for read in (lambda: drive[3].points, lambda: check_cloud(sweeps, 3)):
        with pytest.raises(BadFileError, match=r"0000000003\.bin seems cut short"):
            read()
    image = kitti / "image_03/data/0000000005.png"
    image.write_bytes(image.read_bytes()[:-200])
    with pytest.raises(BadFileError, match=image.name):
        check_image(image)
    vggd("inspect", "--data", kitti)
    printed = capsys.readouterr().out
    assert sweeps[3].name in printed and image.name in printed


@pytest.mark.parametrize("value", [np.nan, 0])
def test_a_sweep_without_returns_is_named_and_is_no_lidar(value, copied, capsys):
    path = copied("drives.json")
    np.save(path.parent / "1/3.npy", np.full((500, 3), value, np.float32))
    assert open_drives(path)["drive-1"][3].points is None and "3.npy has no usable returns" in capsys.readouterr().err


def test_kitti_opens_as_jpeg(kitti, written):
    for path in list(kitti.rglob("*.png")):
        Image.open(path).save(path.with_suffix(".jpg"), quality=98, subsampling=0)
        path.unlink()
    ours, theirs = (open_drives(root)[kitti.name][4] for root in (kitti, written("kitti-raw")))
    assert (ours.images[1].float() - theirs.images[1]).abs().mean() < 2


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("poses.json", lambda poses: poses[3]["position"].update(x=poses[3]["position"]["x"] + 4)),
        ("poses.json", lambda poses: poses[3].update(heading=dict(w=1, x=0, y=0, z=0))),
        ("poses.json", lambda poses: poses[3].pop("heading")),
        ("timestamps.json", lambda times: times.__setitem__(3, 0)),
    ],
)
def test_a_bad_pose_or_time_in_pandaset_costs_its_frame(file, change, copied, written):
    root = copied("pandaset")
    edit_json(root / "001/camera/left_camera" / file, change)
    drives = open_drives(root)
    assert_unmoved(drives["001"], open_drives(written("pandaset"))["001"], 1)
    assert "left_camera/03.jpg" in " ".join(drives.notes)


def test_a_missing_cuboid_file_is_not_an_empty_street(copied):
    root = copied("pandaset")
    (root / "001/annotations/cuboids/03.pkl.gz").unlink()
    drives = open_drives(root)
    assert "03.pkl.gz" in drives.notes[0] and len(drives["001"][2].boxes) == 1
    with pytest.raises(BadFileError, match=r"03\.pkl\.gz"):
        _ = drives["001"][3].boxes


@pytest.mark.parametrize(
    "change",
    [
        lambda camera: camera.pop("intrinsics"),
        lambda camera: camera.update(camera_to_world=np.eye(4).tolist()),
        lambda camera: camera.update(time=77),
    ],
)
def test_a_bad_entry_of_a_listing_costs_its_frame(change, copied, written):
    path = copied("drives.json")
    edit_json(path, lambda scenes: change(scenes["drive-1"][3]["cameras"]["left"]))
    drives = open_drives(path)
    assert_unmoved(drives["drive-1"], open_drives(written("drives.json"))["drive-1"], 1)
    assert "left/3.png" in drives.notes[0] or "drive-1[3]: left" in drives.notes[0]


@pytest.mark.parametrize("translation", [None, [np.nan] * 3, [0, 0, 0]])
def test_a_bad_row_of_a_table_costs_its_frame(translation, street, own_street):
    edit_table(own_street, "ego_pose", lambda rows: [*rows[:29], rows[29] | {"translation": translation}, *rows[30:]])
    drives = open_drives(own_street)
    assert_unmoved(drives["street-0"], open_drives(street)["street-0"], 1)
    assert "Left out 1 of 20 frames" in " ".join(drives.notes)


def test_the_devkits_custom_splits_are_passed_over_and_a_slip_in_ours_is_not(own_street):
    path = own_street / "v1.0-mini" / "splits.json"
    path.write_text(json.dumps({"my_val": ["street-0"]}))
    assert open_drives(own_street).default == "street-1"
    path.write_text(json.dumps({"my_val": [], "train": ["street-1"], "val": ["street-0"]}))
    assert open_drives(own_street).default == "street-0"
    path.write_text(json.dumps({"train": ["street-1"], "vall": ["street-0"]}))
    with pytest.raises(VggdError, match="Did you mean 'val'"):
        open_drives(own_street)


def test_a_label_is_of_one_image_and_those_of_earlier_releases_stay(copied, tmp_path):
    shot = open_drives(copied("drives.json"))["drive-0"][0].shots[0]
    store = LabelStore(tmp_path / "labels")
    store.write(shot, np.ones((4, 4), np.float32))
    assert store.holds(shot) and store.read(shot).sum() == 16
    shot.path.write_bytes(shot.path.read_bytes()[::-1])
    assert not store.holds(shot) and store.read(shot) is None
    np.savez_compressed(store.path(shot), values=np.ones((4, 4), np.float16))
    assert store.holds(shot) and store.read(shot).sum() == 16


@pytest.mark.parametrize("seed", range(10))
def test_only_the_stray_record_stands_out(seed):
    random = np.random.default_rng(seed)
    times = (1e5 * (np.arange(30) + random.uniform(-0.1, 0.1, 30))).astype(np.int64)
    speed, yaw_rate = random.uniform(0, 30), random.uniform(-10, 10)
    poses = np.stack([pose(yaw=yaw_rate * time) @ pose(speed * time) for time in np.arange(30) / 10])
    poses[15:, 1, 3] += 3 * (seed % 2)  # A loop closure.
    assert not pose_jumps(times, poses).any()
    stray = random.integers(30)
    poses[stray, 2, 3] += 5
    assert np.flatnonzero(pose_jumps(times, poses)).tolist() == [stray]
    times[stray] += 10**8 if stray < 15 else -(10**8)
    assert np.flatnonzero(~in_order(times)).tolist() == [stray]


def test_no_real_pose_stands_out(real_data):
    for journey in json.loads((real_data / "trajectories" / "mini-ego.json").read_text()).values():
        times, poses = (
            np.array(journey["timestamp"]),
            matrices(np.hstack([journey["translation"], journey["rotation"]])),
        )
        assert not any(pose_jumps(times[::step], poses[::step]).any() for step in (1, 6, 24))
