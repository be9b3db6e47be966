import json
from dataclasses import replace

import pytest
import torch

from tests.simulation.scenes import GAINS, START, WALL, WORLD, car_pose, street
from vggd_ns import DriveScene, Lidar, Simulator, Trajectory, VggdError
from vggd_ns.data.frames import Frame
from vggd_ns.geometry.paths import FACING_FORWARD, OPENGL_FLIP, motion
from vggd_ns.geometry.rotations import invert
from vggd_ns.simulation.trajectory import Waypoint


def test_a_frame_reads_as_a_recorded_one_and_shows_the_scene_from_its_pose():
    pose = car_pose(1) @ motion(2, -0.5)
    frame = Simulator(street()).observe(START + 0.55, pose.numpy())
    assert isinstance(frame, Frame) and frame.names == ["front", "back"] and frame.points is None
    assert frame.time == pytest.approx(START + 0.55, abs=1e-6) and frame.ego_to_world.equal(pose)
    frame.check()
    assert frame.images[0].dtype == torch.uint8 and frame.read((18, 32)).images.shape == (2, 3, 18, 32)
    assert frame.reduced(48).images[0].shape == (3, 27, 48)
    assert frame.depth[0][22, 48] == pytest.approx(WALL - 7, abs=0.01)
    for image, gain in zip(frame.images, GAINS.values()):
        assert image[0, -1, 48] / 255 == pytest.approx(0.4 * gain, abs=0.02)

    for box in frame.boxes:
        x, y = frame.cameras[0].project((box.box_to_world @ motion(-2))[None, :3, 3])[0][0, 0].long().clamp(0, 95)
        assert frame.tracks[frame.instances[0][y, x]] == box.track and not frame.unseen[0][y, x]


def test_cameras_fire_in_turn_while_the_car_moves():
    simulator, slower = Simulator(street()), Trajectory((Waypoint(0), Waypoint(2, 4)), "start")
    for given, speed in [(None, 5), (car_pose(0.5), 5), (slower, 2), (lambda time: car_pose(0.5), 0)]:
        front, back = simulator.observe(START + 1, given).shots
        assert back.timestamp - front.timestamp == 40_000
        assert (invert(front.ego_to_world) @ back.ego_to_world)[0, 3] == pytest.approx(0.04 * speed, abs=1e-3)
    assert len({shot.timestamp for shot in Simulator(street(), synchronous=True).observe(START).shots}) == 1


def test_static_pixels_stay_the_same_while_the_car_stands():
    first, second = (Simulator(street()).observe(START + time, car_pose(0.23)) for time in (0.1, 1.77))
    assert first.images[1].equal(second.images[1]) and not first.images[0].equal(second.images[0])
    assert first.images[0][..., 48:].equal(second.images[0][..., 48:])


def test_a_stored_scene_keeps_its_rig(tmp_path):
    from vggd_ns.data.sensors.lens import Lens

    lens = Lens.from_opencv([-0.2, 0.05, 0, 0])
    replace(street(), recording=replace(street().recording, lenses={"back": lens})).save(tmp_path / "a.vggd")
    shots = Simulator(DriveScene.load(tmp_path / "a.vggd")).observe(START).shots
    assert [shot.lens for shot in shots] == [None, lens] and shots[1].timestamp - shots[0].timestamp == 40_000


def test_a_fisheye_of_another_rig_sees_the_parked_car_where_its_model_says(tmp_path):
    pose = motion(0, 0, 1.5) @ FACING_FORWARD @ OPENGL_FLIP
    optics = {"fl_x": 30, "fl_y": 30, "cx": 48, "cy": 32, "w": 96, "h": 64, "camera_model": "OPENCV_FISHEYE"}
    (tmp_path / "rig.json").write_text(
        json.dumps(optics | {"frames": [{"file_path": "wide.png", "transform_matrix": pose.tolist()}]})
    )
    frame = Simulator(street(), rig=tmp_path / "rig.json").observe(START, WORLD @ motion(12.5))
    ray = torch.tensor([3.0, 0.75, 1.5])  # To the middle of its left side: 64 degrees off the axis.
    x, y = (torch.tensor([48, 32]) + 30 * torch.atan2(ray[:2].norm(), ray[2]) * ray[:2] / ray[:2].norm()).long()
    (raw,) = frame.raw
    assert frame.tracks[raw.instances[y, x]] == "parked" and raw.depth[y, x] == pytest.approx(1.5, abs=0.15)
    assert raw.rgb[:, y, x].tolist() == pytest.approx([0.8, 0.1, 0.1], abs=0.03)
    assert frame.images[0].shape == raw.image.shape and not frame.images[0].equal(raw.image)


@pytest.mark.parametrize(
    ("time", "pose", "message"),
    [
        (1.0, car_pose(0), "runs from 1600000000.00 to 1600000002.00"),
        (START, torch.eye(4), r"runs from \(400000.0, 5000000.0, 20.0\)"),
        (START, car_pose(0) @ FACING_FORWARD, "on its side"),
        (START, torch.full((4, 4), torch.nan), "not a rigid"),
    ],
)
def test_what_lies_outside_the_drive_is_refused(time, pose, message):
    with pytest.raises(VggdError, match=message):
        Simulator(street(), lidar=Lidar.preset("nuscenes")).observe(time, pose)
