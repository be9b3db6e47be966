"""Real downloads, against the same drives in nuScenes' layout and against their makers' devkits."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial import KDTree

from tests.data.layouts import OPTICAL, pose
from vggd_ns import open_drives
from vggd_ns.data.config import DataConfig
from vggd_ns.data.recordings.heading import Heading
from vggd_ns.data.recordings.poses import matrices
from vggd_ns.data.recordings.streams import CameraStream, Recording

DEVKIT = {
    "ring_front_center": (315966265249927212, 32516, (137.74, 1282.26)),
    "ring_side_left": (315966265272412938, 651, (18.09, 726.36)),
    "ring_rear_right": (315966265262451241, 20311, (128.99, 811.25)),
}
"""For each camera: an image's time, a point of the first sweep, and its pixel."""


def in_camera(frame, points):
    camera = frame.cameras[0]
    return (points - camera.positions[0]) @ camera.rotations[0]


@pytest.mark.parametrize(
    ("native", "converted", "numbers"), [("kitti-raw", "kitti", range(5)), ("pandaset", "pandaset", (60, 64, 68))]
)
def test_a_download_agrees_with_its_conversion(native, converted, numbers, real_data):
    ours = open_drives(real_data / "native" / native).choose(None)
    theirs = open_drives(real_data / converted).choose(None)
    worlds = theirs[numbers[0]].cameras[0].camera_to_world[0] @ ours[0].cameras[0].world_to_camera[0]
    assert ours.segment.overlaps(theirs.segment)
    for frame, number in zip(ours, numbers):
        for camera, other in zip(frame.cameras, theirs[number].cameras):
            assert (camera.transformed(worlds).positions - other.positions).norm() < 0.005

    frame, other = ours[-1], theirs[numbers[-1]]
    expected, depth = (part[0] for part in other.cameras[0].project(other.points))
    seen = (depth > 3) & (expected > 0).all(1) & (expected < torch.tensor(other.cameras[0].size[::-1])).all(1)
    gaps, partners = KDTree(in_camera(frame, frame.points)).query(in_camera(other, other.points)[seen])
    same = gaps < 0.03  # Each was thinned in its own way.
    pixels = frame.cameras[0].resized(*other.cameras[0].size).project(frame.points[partners[same]])[0][0]
    assert same.sum() > 500 and (pixels - expected[seen][same]).norm(dim=1).median() < 0.5


def test_pandasets_cuboids_are_the_converted_boxes(real_data):
    ours = open_drives(real_data / "native" / "pandaset")["002"]
    theirs = open_drives(real_data / "pandaset").choose(None)

    def errors(boxes, others):
        table = np.array([[*box.box_to_world.flatten(), *box.size] for box in boxes])
        return KDTree(table).query([[*box.box_to_world.flatten(), *box.size] for box in others])[0]

    assert len(theirs[60].boxes) == 71 and errors(ours[0].boxes, theirs[60].boxes).max() < 0.01
    assert not theirs[64].key and np.median(errors(ours[1].boxes, theirs[64].boxes)) < 0.05


def test_argoverse_projects_as_its_devkit_does(real_data, tmp_path):
    """The pixels are av2 0.3.6's project_ego_to_img_motion_compensated, whose centres are on integers."""
    source = next((real_data / "native" / "argoverse2" / "val").iterdir())
    log = shutil.copytree(source, tmp_path / "log", copy_function=shutil.copyfile)
    (log / "sensors").chmod(0o755)
    for name, (time, _, _) in DEVKIT.items():
        (log / "sensors" / "cameras" / name).mkdir(parents=True)
        Image.new("L", (8, 8)).save(log / "sensors" / "cameras" / name / f"{time}.jpg")
    frame = open_drives(log)["log"][0]
    assert frame.names == list(DEVKIT) and len(frame.boxes) > 50
    for camera, (_, point, pixel) in zip(frame.cameras, DEVKIT.values()):
        assert camera.project(frame.points[[point]])[0][0, 0].tolist() == pytest.approx(np.add(pixel, 0.5), abs=0.05)


def test_real_journeys_are_plausible_and_keep_their_front_camera(real_data):
    """Turns, stops and a car that creeps, with the car's poses and with only the cameras'."""
    for journey in json.loads((real_data / "trajectories" / "mini-ego.json").read_text()).values():
        car = matrices(np.hstack([journey["translation"], journey["rotation"]]))
        for ego_to_world in (car, None):
            shared = {"folder": real_data, "files": [], "times": np.array(journey["timestamp"]), "optics": []}
            cameras = [
                CameraStream(name=name, to_world=car @ pose(*mount) @ OPTICAL, ego_to_world=ego_to_world, **shared)
                for name, mount in {"a": (1.7, 0, 1.5, 0), "b": (1.5, 0.5, 1.5, 55)}.items()
            ]
            heading = Heading(Recording(cameras), DataConfig())
            heading.check()
            assert heading.forward_first(["b", "a"]) == ["a", "b"]
            assert heading.seen_from("a") is None or heading.seen_from("a")[2] > np.cos(np.radians(2))


def test_intensity_is_the_files_own_from_0_to_255(real_data):
    kitti, pandaset = real_data / "native/kitti-raw", real_data / "native/pandaset"
    frame = open_drives(kitti).choose(None)[0]
    np.testing.assert_allclose(frame.intensity, 255 * np.fromfile(frame.sweep.path, "<f4")[3::4])
    frame = open_drives(pandaset).choose(None)[0]
    assert frame.intensity.shape == (len(frame.points),) and frame.intensity.max() == 255
