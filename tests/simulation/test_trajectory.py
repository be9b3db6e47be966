import math
import re

import pytest
import torch

from vggd_ns import VggdError
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.simulation.edits import Edits, Placement
from vggd_ns.simulation.route import Route
from vggd_ns.simulation.trajectory import Trajectory, Waypoint

START, RADIUS, SPEED = 1.6e9, 50.0, 10.0
MAP = motion(400_000, 900, 30, yaw=70)


def on_circle(metres, radius=RADIUS):
    return MAP @ motion(left=RADIUS) @ motion(yaw=math.degrees(metres / RADIUS)) @ motion(left=-radius)


def route_of(pose_at):
    seconds = torch.arange(61, dtype=torch.float64) / 10
    return Route(START + seconds, torch.stack([pose_at(SPEED * second) for second in seconds.tolist()]))


def yaw_of(pose):
    return math.degrees(math.atan2(pose[1, 0], pose[0, 0]))


def test_offsets_follow_the_recorded_path_around_a_bend():
    route = route_of(on_circle)
    for x, y in [(0, 0), (-3.6, 0), (20, 3.5)]:
        pose = Trajectory((Waypoint(0, x, y),)).course(route)(START + 2.03)
        assert torch.allclose(pose, on_circle(20.3 + x, RADIUS - y), atol=0.01, rtol=0)


def test_a_lane_change_eases_in_and_out_and_heads_the_way_that_it_moves():
    course = Trajectory((Waypoint(1), Waypoint(4, y=3.5))).course(route_of(lambda metres: motion(metres)))
    assert torch.allclose(course(START + 0.5), motion(5), atol=1e-4)
    assert torch.allclose(course(START + 5), motion(50, 3.5), atol=1e-4)
    for second in (1.2, 2.5, 3.9):
        step = (course(START + second + 0.01) - course(START + second - 0.01))[:2, 3]
        assert yaw_of(course(START + second)) == pytest.approx(math.degrees(math.atan2(step[1], step[0])), abs=0.02)


def test_waypoints_in_the_world_lie_on_a_sloping_road_and_keep_their_heading_at_a_stop():
    cos, sin = math.cos(0.1), math.sin(0.1)
    slope = torch.tensor([[cos, 0, -sin, 0], [0, 1, 0, 0], [sin, 0, cos, 0], [0, 0, 0, 1]], dtype=torch.float64)
    waypoints = (Waypoint(0, 10, 0), Waypoint(2, 20, 10), Waypoint(4, 20, 10))
    course = Trajectory(waypoints, "world").course(route_of(lambda metres: slope @ motion(metres)))
    for second in (1, 3, 6):
        pose = course(START + second)
        assert pose[2, 3] == pytest.approx(pose[0, 3] * math.tan(0.1)) and yaw_of(pose) == pytest.approx(45)
        assert torch.allclose(pose[:3, 2], slope[:3, 2])


def test_poses_come_back_through_a_file_in_a_world_whose_z_is_not_up(tmp_path):
    route = route_of(lambda metres: FACING_FORWARD.T @ on_circle(metres))
    poses = {START + second: route.pose(START + second) @ motion(3, -2, yaw=170 + 5 * second) for second in (0, 2, 5)}
    for name in ("path.yaml", "path.json"):
        Trajectory.through(poses, route).write(tmp_path / name)
        course = Trajectory.read(tmp_path / name).course(route)
        assert all(torch.allclose(course(time), pose, atol=1e-3, rtol=0) for time, pose in poses.items())
    with pytest.raises(VggdError, match="frame: start"):
        Trajectory((Waypoint(0),), "world").course(route)
    with pytest.raises(VggdError, match="lasts 6"):
        Trajectory((Waypoint(START),)).course(route)


def test_edits_come_back_through_a_file_that_moves_with_its_actors(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/car.vggd").touch()
    placement = Placement((Waypoint(0, 5),), track="new", file=str(tmp_path / "a/car.vggd"))
    Edits(("007", 12), (placement,)).write(tmp_path / "a/edits.yaml")
    (tmp_path / "a").rename(tmp_path / "b")
    edits = Edits.read(tmp_path / "b/edits.yaml")
    assert edits.remove == ("007", 12) and edits.place[0].file == str(tmp_path / "b/car.vggd")
    edits.check(["007", "12"], duration=3)
    with pytest.raises(VggdError, match="Did you mean '0007'"):
        edits.check(["0007", "12"], duration=3)


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (Trajectory, "", "Expected `object`"),
        (Trajectory, "waypoints: []", "at least one"),
        (Trajectory, "waypoints: [{time: 0, left: 1}]", "unknown field `left`"),
        (Trajectory, "waypoints: [{time: 0, y: .nan}]", "finite"),
        (Trajectory, "waypoints: [{time: 1}, {time: 1}]", "must rise"),
        (Trajectory, "waypoints: [{time: 0, yaw: 3}, {time: 1}]", "every waypoint"),
        (Trajectory, "waypoints: [{time: 0}", "line 1"),
        (Edits, "remove: [a]\nremove: [b]", "given twice"),
        (Edits, "remove: [a]\nplace: [{track: a, waypoints: [{time: 0}]}]", "two edits"),
        (Edits, "place: [{track: a, file: no.vggd, waypoints: [{time: 0}]}]", "does not exist"),
        (Edits, "place: [{track: a, file: b, copy: c, waypoints: [{time: 0}]}]", "not both"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, kind, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(VggdError, match=f"bad.yaml.*{re.escape(cause)}"):
        kind.read(tmp_path / "bad.yaml")
