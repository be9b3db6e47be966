import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from vggd_ns.geometry.paths import motion
from vggd_ns.reconstruction.drive.planning import Planning, held_out_frames
from vggd_ns.reconstruction.drive.tracking import Tracking
from vggd_ns.reconstruction.motion import MotionMasks


@pytest.mark.parametrize("seed", range(20))
def test_stretches_cover_any_drive_once_and_stay_within_their_limits(seed):
    random, planning = np.random.default_rng(seed), Planning()
    count = int(random.choice([1, 2, 50, 3000]))
    steps = np.repeat(random.choice([0, 0.3, 1, 3], count // 40 + 1), 40)[:count]
    positions = np.cumsum(steps)[:, None] * [1.0, 0, 0]
    parts = planning.parts(positions)
    assert [number for part in parts for number in part.core] == list(range(count))
    for part in parts:
        assert set(part.core) <= set(part.frames)
        assert len(part.frames) <= planning.stretch_frames + 2 * planning.overlap_frames + 1
        assert np.ptp(positions[part.core, 0]) <= planning.stretch_metres + 3
    assert all(later.frames.start < earlier.core.stop for earlier, later in itertools.pairwise(parts))


def test_frames_are_held_out_as_in_an_export():
    assert list(held_out_frames(21, 8)) == [4, 12, 20]
    assert list(held_out_frames(3, 8)) == [1] and not held_out_frames(1, 8)


def test_tracks_follow_the_cars_through_jitter_and_parked_ones_stand(traffic):
    street, drive = traffic
    random = np.random.default_rng(0)

    def jittered(frame):
        boxes = [replace(b, box_to_world=b.box_to_world @ motion(0, random.normal(0, 0.04))) for b in frame.boxes]
        return replace(frame, read_boxes=lambda: boxes)

    actors = Tracking()([jittered(frame) for frame in drive], MotionMasks())
    assert {name for name, actor in actors.items() if actor.moves} == set(street.moving) & set(actors)
    time = drive[4].time + 0.03
    for box in street.boxes(time):
        error = torch.linalg.solve(box.box_to_world, actors[box.track].pose(time))[:3, 3]
        assert abs(error[1]) < 0.06 and abs(error[0]) < 1  # Along the road, it is off by the sweep's lag.
