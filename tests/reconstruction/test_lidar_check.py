from dataclasses import replace

import pytest
import torch

from vggd_ns import Reconstructor, VggdError, open_drives
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.depth.lidar_timing import LidarTiming
from vggd_ns.reconstruction.drive_check import check_drive_lidar
from vggd_ns.reconstruction.inputs import FrameInputs

MOUNT, IDENTITY = motion(0.8, 0, 1.8), motion()
FAULTS = {
    "mirrored": (lambda points, pose: (points * torch.tensor([1, -1, 1]), pose), "mirrored"),
    "turned": (lambda points, pose: (transformed_points(motion(yaw=90), points), pose), "turned by about 90"),
    "car's frame": (lambda points, pose: (transformed_points(MOUNT, points), pose), "car's frame"),
    "camera axes": (lambda points, pose: (points[:, [1, 2, 0]] * torch.tensor([-1, -1, 1]), pose), "camera's axes"),
    "posed twice": (lambda points, pose: (transformed_points(pose, points), pose), "posed twice"),
    "identity pose": (lambda points, pose: (points, IDENTITY), "no pose|too (high|low)|car's frame"),
    "inverse pose": (lambda points, pose: (points, invert(pose)), "inverse"),
    "feet": (lambda points, pose: (points / 0.3048, pose), "in feet"),
}


def with_fault(frame, fault):
    """The frame with a LiDAR on its roof, whose points and pose went through `fault`."""
    pose = frame.ego_to_world @ MOUNT
    points, pose = fault(transformed_points(invert(pose), frame.points), pose)
    sweep = replace(frame.sweep, lidar_to_world=pose, ego_to_world=frame.ego_to_world, read=lambda _: points.numpy())
    return replace(frame, sweep=sweep)


@pytest.fixture(scope="module")
def reconstructor():
    return Reconstructor.load(device="cpu")


@pytest.fixture(scope="module", params=[("pandaset", 70), ("native/kitti-raw", 2)], ids=["pandaset", "kitti"])
def sound(request, reconstructor, real_data):
    frame = open_drives(real_data / request.param[0]).choose(None)[request.param[1]]
    inputs = FrameInputs.of_frame(frame, reconstructor.working_size(frame.cameras))
    predicted = reconstructor.predict(inputs, pixel_only=True)
    reconstructor.rgbd(inputs, predicted)
    return frame, inputs, predicted


@pytest.mark.parametrize("name", FAULTS)
def test_misframed_lidar_is_refused_with_its_file_and_its_cause(reconstructor, sound, name):
    frame, inputs, predicted = sound
    wrong = with_fault(frame, FAULTS[name][0])
    inputs = replace(inputs, points=wrong.points, sweep=wrong.sweep)
    with pytest.raises(VggdError, match=f"{frame.sweep.path.name} disagree.*({FAULTS[name][1]}).*--no-lidar"):
        reconstructor.rgbd(inputs, predicted)
    assert reconstructor.rgbd(replace(inputs, odd_rig=True), predicted).disparity.isfinite().all()


def test_an_open_road_hides_a_mirror_from_one_frame_but_not_from_the_drive(reconstructor, real_data):
    drive = open_drives(real_data / "kitti")["kitti-0926-0001"]
    assert check_drive_lidar(reconstructor, drive) is None
    with pytest.raises(VggdError, match="mirrored"):
        check_drive_lidar(reconstructor, replace(drive, frame=lambda n: with_fault(drive[n], FAULTS["mirrored"][0])))


@pytest.mark.parametrize(
    ("data", "scene", "offset", "word"),
    [
        *(("pandaset", None, *case) for case in ((0, None), (1, "late"), (-1, "early"))),
        *(("kitti", "kitti-0926-0013", *case) for case in ((0, None), (1, "late"))),
        *(("native/kitti-raw", None, *case) for case in ((0, None), (1, "late"))),
    ],
)
def test_sweeps_that_are_a_frame_out_of_step_are_named(real_data, data, scene, offset, word):
    drive = open_drives(real_data / data).choose(scene)

    def shifted(number):
        frame, other = drive[number], drive[min(max(number + offset, 0), len(drive) - 1)]
        if frame.sweep is None or other.sweep is None:
            return replace(frame, sweep=None)
        return replace(frame, sweep=replace(other.sweep, lidar_to_world=frame.sweep.lidar_to_world))

    note = LidarTiming().note(replace(drive, frame=shifted))
    assert note is None if word is None else f"a frame {word}" in note


def test_a_short_clip_that_fits_its_mirror_image_better_by_chance_is_not_refused(reconstructor, real_data):
    drive = open_drives(real_data / "kitti")["kitti-0926-0001"]
    clip = replace(drive, times=drive.times[44:70], positions=drive.positions[44:70], frame=lambda n: drive[44 + n])
    check_drive_lidar(reconstructor, clip)
