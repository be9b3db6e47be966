"""Up, forward and heights, against rigs and roads in closed form."""

import itertools
import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.data.layouts import OPTICAL, Trip, moved, pose
from tests.tiny import edit_table, open_data
from vggd_ns import open_drives
from vggd_ns.data.heights import heights_from_pitch
from vggd_ns.data.sources.own.rig import read_rig

CAR = pose(500_000, 4_400_000, 30, yaw=70)
RING = [(2, 0, 0), (1.5, 0.5, 55), (1.5, -0.5, -55), (0, 0, 180)]


def pitched(degrees):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("y", degrees, degrees=True).as_matrix()
    return matrix


def listing(folder, mounts, metres, with_car=False):
    """A car that drives these metres in each of four frames. No image is read."""
    (folder / "a.png").write_bytes(b"unread")
    frames = []
    for number in range(4):
        car = CAR @ pose(metres * number)
        shared = {"image": "a.png", "width": 64, "height": 36, "intrinsics": Trip().intrinsics().tolist()}
        cameras = {name: shared | {"camera_to_world": (car @ mount @ OPTICAL).tolist()} for name, mount in mounts}
        frames.append({"time": number / 10, "cameras": cameras, "ego_to_world": car.tolist() if with_car else None})
    path = folder / f"{len(list(folder.iterdir()))}.json"
    path.write_text(json.dumps({"drive": frames}))
    return path


def transforms(folder, mounts, world):
    lens = {"w": 160, "h": 90, "fl_x": 120, "fl_y": 120, "cx": 80, "cy": 45}
    entries = [
        {"file_path": f"{name}.jpg", "transform_matrix": (world @ mount @ OPTICAL * [1, -1, -1, 1]).tolist()}
        for name, mount in mounts
    ]
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": entries}))
    return folder / "transforms.json"


def assert_axes(frame, car):
    assert np.abs(frame.rig_frame().rig_to_world[:3, :3].numpy() - car[:3, :3]).max() < np.radians(0.3)


@pytest.mark.parametrize(("metres", "with_car"), [(0, True), (1, True), (1, False)])
def test_a_pitched_and_turned_camera_stands_in_a_level_frame(metres, with_car, tmp_path):
    path = listing(tmp_path, [("camera", pose(2, 0, 2.5, yaw=15) @ pitched(20))], metres, with_car)
    assert_axes(open_drives(path)["drive"][1], CAR)


def test_a_stored_run_keeps_the_cameras_axes(tmp_path):
    path = listing(tmp_path, [("camera", pose(2, 0, 2.5, yaw=15) @ pitched(20))], 1)
    assert_axes(open_data(path, rig_axes="cameras").source.frame(1), CAR @ pose(yaw=15) @ pitched(20))


@pytest.mark.parametrize(
    ("names", "metres"),
    [("dcba", 1), ("dcba", 0), (("Front", "front_left", "front_right", "back"), 0), (("front", *"abc"), -0.4)],
)
def test_the_order_of_keys_does_not_turn_the_car(names, metres, tmp_path):
    mounts = [(name, pose(x, y, 1.5, yaw)) for name, (x, y, yaw) in zip(names, RING)]
    for order in list(itertools.permutations(mounts))[::7]:
        frame = open_drives(listing(tmp_path, order, metres))["drive"][1]
        assert frame.names[0] == names[0]
        assert_axes(frame, CAR)


@pytest.mark.parametrize(("names", "world"), [("dcba", np.eye(4)), (("forward", *"abc"), CAR)])
def test_one_frame_and_a_rig_follow_the_same_rule(names, world, tmp_path):
    mounts = [(name, pose(x, y, 1.5, yaw) @ pitched(15)) for name, (x, y, yaw) in zip(names, RING)]
    path = transforms(tmp_path, mounts[::-1], world)
    frame = open_drives(path).choose(None)[0]
    assert frame.names[0] == read_rig(path).names[0] == names[0]
    assert_axes(frame, world)


def test_points_in_the_map_are_given_from_the_car(edited):
    trip = Trip()

    def in_the_map(frame):
        frame["lidar"] = {"points": "map.npy", "lidar_to_world": np.eye(4).tolist()}
        for camera in frame["cameras"].values():
            camera["camera_to_world"] = (CAR @ camera["camera_to_world"]).tolist()

    path = edited(in_the_map)
    path.write_text(json.dumps({"drive": json.loads(path.read_text())["drive-0"]}))
    points = moved(trip.points(0.3), CAR)
    np.save(path.parent / "map.npy", points)
    frame = open_drives(path)["drive"][3]
    written = frame.sweep.points().astype(np.float32)
    assert np.abs(moved(written.astype(float), frame.sweep.lidar_to_world.numpy()) - points).max() < 1e-4


def test_pitch_gives_the_heights_of_a_hill():
    along = np.linspace(0, 60, 80)
    heights = 2 * np.sin(along / 20)
    slopes = np.degrees(np.arctan(np.cos(along / 20) / 10))
    poses = np.stack([pose(yaw=40) @ pose(x) @ pitched(-slope) for x, slope in zip(along, slopes)])
    assert np.abs(heights_from_pitch(poses) - heights).max() < 1e-3
    poses[:, 2, 3] = heights
    assert heights_from_pitch(poses) is None


def test_flat_tables_are_lifted_with_their_boxes_but_not_for_the_benchmark(own_street):
    def uphill(row):
        rotation = Rotation.from_quat(np.roll(row["rotation"], -1)) * Rotation.from_euler("y", -3, degrees=True)
        return row | {"rotation": np.roll(rotation.as_quat(), 1).tolist(), "translation": [*row["translation"][:2], 0]}

    edit_table(own_street, "ego_pose", lambda rows: [uphill(row) for row in rows])
    sample = json.loads((own_street / "v1.0-mini/sample.json").read_text())[1]["token"]
    box = {"token": "b", "sample_token": sample, "instance_token": "i", "size": [2, 4, 2], "rotation": [1, 0, 0, 0]}
    edit_table(own_street, "sample_annotation", lambda _: [box | {"translation": [5, 5, 1]}])
    edit_table(own_street, "instance", lambda _: [{"token": "i", "category_token": "c"}])

    drive = open_drives(own_street)["street-0"]
    frame, recorded = drive[6], open_data(own_street).source.frame(6)
    assert recorded.ego_to_world[2, 3] == 0 and drive.positions[6, 2] == frame.ego_to_world[2, 3]
    for record in (*frame.shots, frame.sweep):
        step = record.ego_to_world[:3, 3] - drive[0].ego_to_world[:3, 3]
        assert float(step[2] / step[:2].norm()) == pytest.approx(np.tan(np.radians(3)), rel=0.01)
    lift = frame.sweep.ego_to_world[2, 3]
    torch.testing.assert_close(frame.points[:, 2], recorded.points[:, 2] + lift)
    assert frame.boxes[0].box_to_world[2, 3] == 1 + lift
    torch.testing.assert_close(frame.as_recorded().cameras[3].positions, recorded.cameras[3].positions)


def test_nuscenes_drops_as_its_photos_show(real_data):
    """Feature matches between these two frames fit a drop of 9 to 10 cm."""
    heights = open_drives(real_data / "nuscenes")["scene-0103"].positions[:, 2]
    assert heights[0] - heights[1] == pytest.approx(0.09, abs=0.025)
