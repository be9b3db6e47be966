import math

import pytest
import torch

from tests.simulation.scenes import RED, SIZE, START, WORLD, box_pose, car_pose, street
from vggd_ns import Actor, Edits, Lidar, Simulator, VggdError
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert


def seen(scene, time=START + 1, pose=None):
    return Simulator(scene, lidar=Lidar.preset("nuscenes", columns=360)).observe(time, pose)


def counts(frame):
    """Of each box's pixels and returns."""
    numbers = {box.track: frame.tracks.index(box.track) for box in frame.boxes}
    return {
        track: (int((frame.instances[0] == number).sum()), int((frame.returns.actor == number).sum()))
        for track, number in numbers.items()
    }


def test_boxes_masks_and_lidar_follow_a_file_of_edits(tmp_path):
    street().actors["parked"].save(tmp_path / "car.vggd")
    (tmp_path / "edits.yaml").write_text("""
        remove: [parked]
        place:
          - {track: ahead, frame: own, waypoints: [{time: 0}, {time: 0.8, y: -3.5}]}
          - {track: new, file: car.vggd, frame: start, waypoints: [{time: 0, x: 18, y: 5, yaw: 90}]}
    """)
    frame = seen(Edits.read(tmp_path / "edits.yaml").apply(street()))
    boxes = {box.track: box.box_to_world for box in frame.boxes}
    assert list(boxes) == ["ahead", "new"] and all(min(count) > 20 for count in counts(frame).values())
    assert torch.allclose(boxes["ahead"], box_pose(14, 0), atol=0.01, rtol=0)
    assert torch.allclose(boxes["new"], box_pose(18, 5, 90), atol=0.01, rtol=0)
    assert frame.depth[0][33, 48] == pytest.approx(14 - 2 - 5, abs=0.02)
    assert (frame.images[0][0, :, 62:] - frame.images[0][1, :, 62:].int()).max() < 10  # No red is left on the right.
    assert list(street().actors) == ["parked", "ahead"]


def test_an_inserted_actor_stands_on_a_sloping_road_wherever_its_poses_put_it():
    scene = street(camber=0.06)
    poses = {START: box_pose(5, -4) @ motion(up=3), START + 2: box_pose(20, 4) @ motion(up=-1)}
    actor = scene.with_actor("new", scene.actors["parked"], poses).actors["new"]
    for seconds in (0, 0.73, 2):
        pose = invert(WORLD) @ actor.pose(START + seconds)
        assert pose[:2, 3].tolist() == pytest.approx([5 + 7.5 * seconds, -4 + 4 * seconds], abs=1e-3)
        assert pose[2, 3] == pytest.approx(0.06 * float(pose[1, 3]) + SIZE[2] / 2, abs=0.01)
        assert pose[1, 2] == pytest.approx(-math.sin(math.atan(0.06)), abs=2e-3)
    assert scene.with_actor("new", actor, poses, on_road=False).actors["new"].pose(START).allclose(poses[START])


def test_an_actor_from_another_drive_takes_its_light_and_darkens_the_road(tmp_path):
    street().actors["parked"].save(tmp_path / "car.vggd", exact=True)
    dusk = street(tint=(0.5, 0.4, 0.6)).without("parked", "ahead")
    frame = seen(dusk.with_actor("new", Actor.load(tmp_path / "car.vggd"), {START: box_pose(11, 0)}))
    rgb, empty = frame.pictures[0].rgb, seen(dusk).pictures[0].rgb
    assert rgb[:, 38, 48].tolist() == pytest.approx([0.5 * RED[0], 0.4 * RED[1], 0.6 * RED[2]], rel=0.15)
    under = 48  # Just below its body, which ends 15 cm above the road and 4 m ahead.
    assert (rgb[:, under, 48] < 0.75 * empty[:, under, 48]).all() and rgb[:, -1, 10].allclose(empty[:, -1, 10])
    assert frame.instances[0][under, 48] == -1


def test_a_side_that_was_never_seen_is_the_mirror_of_the_other():
    scene, left_of_it = street(), car_pose(0) @ motion(14, 7, yaw=-90)
    before = seen(scene, pose=left_of_it)
    moved = scene.with_actor("ahead", scene.actors["ahead"], {START: box_pose(14, 3.5)})
    after = seen(moved, pose=left_of_it)
    assert before.depth[0][36, 48] == pytest.approx(4.5, abs=0.05) and not before.unseen[0][36, 48]
    assert after.depth[0][36, 48] == pytest.approx(2.5, abs=0.05) and after.unseen[0][36, 48]
    twice = moved.with_actor("ahead", moved.actors["ahead"], {START: box_pose(14, 3.5)})
    assert len(twice.actors["ahead"].gaussians) == len(moved.actors["ahead"].gaussians)


def test_a_car_that_was_seen_only_from_behind_is_not_hollow():
    whole = street().actors["parked"]
    rear = whole.select(whole.gaussians.means[:, 0] < -1.99)
    frame = seen(street().with_actor("parked", rear, {START: box_pose(12, 0, yaw=90)}))
    assert frame.tracks[frame.instances[0][35, 48]] == "parked" and frame.unseen[0][35, 48]
    assert 6 < frame.depth[0][35, 48] < 6.3 and frame.pictures[0].rgb[:, 35, 48].tolist() == pytest.approx(
        RED, abs=0.03
    )


def test_removing_an_inserted_actor_leaves_the_road_as_it_was():
    scene = street().with_actor("new", street().actors["parked"], {START: box_pose(8, 1.8)}).without("new")
    assert scene.background.gaussians.colors.equal(street().background.gaussians.colors)


def test_poses_on_another_clock_are_refused():
    with pytest.raises(VggdError, match="outside drive"):
        street().with_actor("new", street().actors["parked"], {0.0: box_pose(5, 0), 4.0: box_pose(9, 0)})
