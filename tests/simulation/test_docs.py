"""The code of docs/simulator.md as it stands there, on a small generated drive."""

import re
from functools import partial, partialmethod
from pathlib import Path

import pytest

from vggd_ns import Lidar, Reconstructor, Trajectory
from vggd_ns.geometry.rotations import invert
from vggd_ns.synthetic import TrafficStreet, drive

PAGE = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text()


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_planner_keeps_its_lane_and_brakes_for_the_cut_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(drive, "RATE", 1)  # Five seconds in six frames.
    monkeypatch.setattr(Reconstructor, "drive", partialmethod(Reconstructor.drive, steps=0))
    monkeypatch.setattr(Reconstructor, "working_size", lambda *_: (54, 96))
    monkeypatch.setattr(Lidar, "preset", partial(Lidar.preset, columns=120))
    TrafficStreet(30, frames=6).write(tmp_path / "pandaset", (54, 96))
    Path("cut-in.yaml").write_text(blocks("yaml")[0])
    names = {}
    exec("\n".join(blocks("python")).replace("step=0.1", "step=0.25"), names)

    assert names["free"][0] == 4 and len(names["braking"]) == len(names["free"]) == 21

    # The recorded traffic is faster than the planner, and drives through it.
    alone = names["edited"].without(*set(names["moving"]) - {names["best"]})
    frames, speeds = zip(*names["closed_loop"](alone))
    frame = frames[-1]
    assert min(speeds[:12]) == 4 and speeds[-1] < 3
    lane = names["Simulator"](names["scene"], photos=False).route.nearest(frame.ego_to_world[:3, 3])
    assert (invert(lane) @ frame.ego_to_world)[1, 3] == pytest.approx(0, abs=0.2)
    assert (frame.returns.actor == frame.tracks.index("cut-in")).sum() > 50 and frame.images[0].shape == (3, 54, 96)


def test_the_trajectory_is_valid(tmp_path):
    (tmp_path / "path.yaml").write_text(blocks("yaml")[1])
    assert Trajectory.read(tmp_path / "path.yaml").waypoints[1].y == 3.5
