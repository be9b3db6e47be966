"""Names, visibility and CAN bus messages, against closed forms."""

import math
import random

import numpy as np
import pytest
import torch
from nuscenes.eval.detection.utils import category_to_detection_name
from nuscenes.utils import splits as official

from vggd_ns.data.records import Box
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sources.nuscenes.writer import pose_fields
from vggd_ns.export.replay.can_bus import pose_messages
from vggd_ns.export.replay.categories import nuscenes_category
from vggd_ns.export.replay.labels import Labeller
from vggd_ns.export.replay.names import nuscenes_names
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import FACING_FORWARD, motion

CAMERA = Cameras([[100, 0, 100], [0, 100, 50], [0, 0, 1]], FACING_FORWARD, 100, 200)


@pytest.mark.parametrize(
    ("names", "detected_as"),
    [
        (("Car", "Van", "REGULAR_VEHICLE", "TYPE_VEHICLE", "car", "vehicle.car"), "car"),
        (("Pedestrian with Object", "Person (sitting)", "Person_sitting", "pedestrian.adult"), "pedestrian"),
        (("Medium-sized Truck", "BOX_TRUCK", "Pickup Truck"), "truck"),
        (("Cones", "CONSTRUCTION_CONE", "traffic_cone", "movable_object.traffic_cone"), "traffic_cone"),
        (("SCHOOL_BUS", "vehicle.bus"), "bus"),
        (("Tram", "TYPE_SIGN", "BICYCLIST", "vehicle.ego", ""), None),
    ],
)
def test_a_category_has_its_detection_class(names, detected_as):
    assert {category_to_detection_name(nuscenes_category(name)) for name in names} == {detected_as}


def test_cameras_take_the_names_of_those_that_look_their_way():
    def names(bearings):
        return nuscenes_names(None, [], {"train": [], "val": []}, bearings, add_blanks=True)

    assert names({"image_02": 0.4, "image_03": 0.1}).cameras == {"image_02": "CAM_FRONT"}
    waymo = names({"FRONT": 0, "FRONT_RIGHT": -45, "FRONT_LEFT": 45, "SIDE_RIGHT": -90, "SIDE_LEFT": 90})
    assert waymo.cameras["SIDE_LEFT"] == "CAM_BACK_LEFT" and waymo.cameras["FRONT_RIGHT"] == "CAM_FRONT_RIGHT"
    assert waymo.blank_cameras == ["CAM_BACK"] and any("CAM_BACK." in note for note in waymo.notes)
    ring = names({"centre": 0, "a": -45, "b": 45, "c": -99, "d": 99, "e": -153, "f": 153})
    assert ring.cameras["e"] == "CAM_BACK" and not ring.blank_cameras and any(" f," in note for note in ring.notes)


@pytest.mark.parametrize("seed", range(12))
def test_a_scene_stays_in_its_split_under_a_name_of_its_own(seed):
    draw = random.Random(seed)
    train, val = ([f"{kind}-{n}" for n in range(draw.choice([1, 2, 8, 9, 150]))] for kind in "tv")
    scenes = draw.sample([*train, *val, "scene-0061"], len(train) + len(val) + 1)
    names = nuscenes_names(None, scenes, {"train": train, "val": val}, {}, add_blanks=False)
    is_mini = len(train) <= 7 and len(val) <= 2
    lists = (official.mini_train, official.mini_val) if is_mini else (official.train, official.val)
    assert names.version == ("v1.0-mini" if is_mini else "v1.0-trainval") and names.scenes["scene-0061"] == "scene-0061"
    assert len(set(names.scenes.values())) == len(scenes)
    assert all(names.scenes[scene] in known for split, known in zip((train, val), lists) for scene in split)


def label_of(box, depth, lens=None):
    labeller = Labeller([box])
    labeller.add_view("front", CAMERA, lens, depth)
    return labeller.labels(None)[0]


def test_a_box_is_as_visible_as_a_wall_and_the_images_border_leave_it():
    ahead, at_the_border = (Box("a", "car", motion(20, left), (0.5, 4, 2)) for left in (0, 20))
    depth = torch.full((100, 200), 19.9)
    assert label_of(ahead, depth).visible == 1 and label_of(at_the_border, depth).visible == 0.5
    assert label_of(ahead, depth).images["front"].corners == pytest.approx([89.37, 44.44, 109.63, 54.56], abs=0.01)
    depth[:, :100] = 10
    assert label_of(ahead, depth).visible == 0.5
    depth[:, 100:] = 0
    assert (label_of(ahead, depth).visible, label_of(ahead, depth).returns) == (0, 0)


def test_a_fisheye_bends_a_box_and_does_not_show_one_behind_it():
    lens = Lens(True, (0, 0, 0, 0))
    depth = 30 * torch.from_numpy(lens.directions(CAMERA)[..., 2])
    label = label_of(Box("a", "car", motion(10, -10), (0.01, 0.01, 0.01)), depth, lens)
    assert label.visible == 1 and label.images["front"].corners[0] == pytest.approx(99.5 + 25 * math.pi, abs=0.1)
    assert not label_of(Box("a", "car", motion(-5), (4, 2, 2)), depth, lens).images


def test_the_can_bus_of_a_car_on_a_circle():
    poses = [motion(yaw=math.degrees(0.02 * step)) @ motion(left=-50) for step in range(9)]
    message = pose_messages([{"timestamp": 100_000 * step} | pose_fields(pose) for step, pose in enumerate(poses)])[4]
    found = [message[name] for name in ("vel", "accel", "rotation_rate")]
    np.testing.assert_allclose(found, [[10, 0, 0], [0, 2, 9.81], [0, 0, 0.2]], atol=0.01)
