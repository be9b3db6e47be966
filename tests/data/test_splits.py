"""A lone scene's split, and knowing a drive again."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.data.layouts import Trip, write_drives_json, write_pandaset
from tests.tiny import open_data
from vggd_ns import open_drives
from vggd_ns.data.segments import DriveSegment


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    return write_pandaset(tmp_path_factory.mktemp("lone"), [Trip(0, 36, (9, 16))], {"front": (1.5, 0, 0)})


def test_a_lone_scene_holds_out_its_last_fifth_after_a_gap(lone):
    dataset = open_data(lone)
    start = dataset.source.drives["000"].positions[0]

    def metres(split):
        frames = [frame for number in range(len(split.bin_names)) for frame in split.frames_of(number)]
        return [np.linalg.norm(frame.ego_to_world[:3, 3].numpy() - start) for frame in frames]

    train, val = metres(dataset.source.train), metres(dataset.source.val)
    assert min(val) - max(train) > 3.2 and min(val) / max(val) == pytest.approx(0.81, abs=0.02)
    assert not dataset.is_fit and not dataset.seen("train")[0].overlaps(dataset.seen("val")[0])

    stored = open_data(lone, lone_scene="both")
    assert stored.is_fit and stored.source.train.bin_names == stored.source.val.bin_names
    assert stored.seen("train")[0].overlaps(dataset.seen("val")[0]) and stored.fingerprint != dataset.fingerprint


def test_a_short_lone_scene_is_a_fit(written):
    dataset = open_data(written("pandaset") / "001")
    assert dataset.is_fit and "too short" in dataset.describe()


@pytest.mark.parametrize(("layout", "camera"), [("pandaset", "back_camera"), ("drives.json", "rear")])
def test_a_drive_is_known_after_a_move_and_with_other_cameras(layout, camera, written, copied):
    train, val = (open_data(written(layout)).seen(split)[0] for split in ("train", "val"))
    again = open_data(copied(layout), cameras=(camera,)).seen("train")[0]
    assert replace(again, name="renamed").overlaps(train) and not replace(again, name=val.name).overlaps(val)


def test_a_drive_is_known_in_another_layout_but_not_another_car_at_its_time(written):
    ours, theirs = (open_drives(written(layout)).choose(None).segment for layout in ("pandaset", "kitti-raw"))
    assert ours.overlaps(theirs)
    driving, waiting, following = (
        DriveSegment("a", ours.identity, first, first + 20, [0, metres])
        for first, metres in ((0, 150), (5, 3), (19.9, 150))
    )
    assert not driving.overlaps(waiting) and not driving.overlaps(following)


def test_one_implausible_scene_among_many_is_left_out(tmp_path):
    path = write_drives_json(tmp_path, [Trip(0, 3, (9, 16))], {"front": (1.5, 0, 0)})
    frames = json.loads(path.read_text())["drive-0"]
    hasty = [frame | {"time": frame["time"] / 20} for frame in frames]
    path.write_text(json.dumps({f"good-{number}": frames for number in range(5)} | {"hasty": hasty}))
    drives = open_drives(shutil.move(path, tmp_path / "listing.json"))
    assert len(drives) == 5 and "In the scene hasty: The car moves at" in drives.notes[0]
