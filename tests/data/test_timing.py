import json

import numpy as np
import pytest

from vggd_ns.data.timing import cut_bins, match


def bins_by_the_definition(times, positions, length):
    runs, bins = [[0]], []
    for frame in range(1, len(times)):
        runs[-1].append(frame) if times[frame] - times[frame - 1] <= 1e6 else runs.append([frame])
    for run in runs:

        def path(a, b):
            return sum(np.linalg.norm(positions[i + 1] - positions[i]) for i in range(a, b))

        if len(run) >= 3 and path(run[0], run[-1]) < length:
            bins.append([run[0], run[len(run) // 2], run[-1]])
        for start in run:
            centre = next((f for f in run if f > start and path(start, f) >= length / 2), None)
            end = next((f for f in run if centre is not None and f > centre and path(start, f) >= length), None)
            bins += [] if end is None else [[start, centre, end]]
    return bins


@pytest.mark.parametrize("seed", range(30))
def test_bins_follow_their_definition_on_random_drives(seed):
    random = np.random.default_rng(seed)
    count = random.integers(1, 40)
    times = random.choice([100_000, 1_000_000, 1_000_001], count, p=[0.85, 0.05, 0.1]).cumsum()
    positions = (random.normal(size=(count, 3)) * random.choice([0, 0.1, 0.5, 3], (count, 1))).cumsum(0)
    assert cut_bins(times, positions, 3.2).tolist() == bins_by_the_definition(times, positions, 3.2)


def test_real_drives_give_overlapping_bins_and_a_standing_car_gives_one(real_data):
    scenes = json.loads((real_data / "trajectories" / "mini-ego.json").read_text())
    counts = {
        name: len(cut_bins(np.array(own["timestamp"]), np.array(own["translation"]), 3.2))
        for name, own in scenes.items()
    }
    assert counts["scene-0553"] == counts["scene-1100"] == 1 and 200 < counts["scene-0103"] < 243


@pytest.mark.parametrize("seed", range(10))
def test_sweeps_match_across_an_offset_and_a_dropped_one_is_not_replaced(seed):
    random = np.random.default_rng(seed)
    leader = np.tile([100_000, 50_000, 100_000], 10).cumsum()  # nuScenes' uneven 12 Hz
    times, dropped = leader + random.integers(-70_000, 70_000) + random.integers(-2000, 2000, 30), random.integers(30)
    kept = np.delete(np.arange(30), dropped)
    keys = np.array([[leader[n], times[n]] for n in kept if n % 6 == 0])
    assert match(leader, times[kept], keys).tolist() == np.insert(np.arange(29), dropped, -1).tolist()
