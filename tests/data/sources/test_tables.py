"""Tables in nuScenes' layout whose writers had other conventions."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.tiny import edit_table, open_data
from vggd_ns import VggdError, open_drives
from vggd_ns.data import official
from vggd_ns.data.sources.nuscenes import ego_poses, rows


def edit_rows(root, tables, change):
    for table in tables:
        edit_table(root, table, lambda rows: [row | change(row) for row in rows])


@pytest.mark.parametrize("factor", [1e-6, 1e-3, 1000])
def test_timestamps_in_other_units_give_the_same_frames(factor, street, own_street):
    edit_rows(own_street, ["sample_data"], lambda row: {"timestamp": row["timestamp"] * factor})
    ours, theirs = (open_drives(root)["street-1"] for root in (own_street, street))
    assert np.abs(ours.times - theirs.times).max() <= 1 and list(ours.keys) == list(theirs.keys) == [0, 6]


@pytest.mark.parametrize("tables", [["ego_pose"], ["calibrated_sensor"], ["ego_pose", "calibrated_sensor"]])
def test_xyzw_quaternions_are_refused(tables, own_street):
    edit_rows(own_street, tables, lambda row: {"rotation": row["rotation"][1:] + row["rotation"][:1]})
    with pytest.raises(VggdError, match="xyzw"):
        open_data(own_street).for_training()


def test_a_tables_distortion_is_undone_and_another_form_of_it_refused(street, own_street):
    edit_rows(own_street, ["calibrated_sensor"], lambda row: {"camera_distortion": [-0.3, 0.1, 0, 0, 0], "xi": 0})
    bent, straight = (open_drives(root)["street-0"][0] for root in (own_street, street))
    assert bent.shots[0].lens.coefficients == [-0.3, 0.1, 0, 0, 0] and not bent.images[0].equal(straight.images[0])
    edit_rows(own_street, ["calibrated_sensor"], lambda row: {"xi": 0.9})
    with pytest.raises(VggdError, match=r"calibrated_sensor\.json, row 1: 'xi'"):
        open_drives(own_street)


def test_without_its_front_camera_the_car_keeps_its_heading(street, own_street):
    for path in own_street.rglob("*__CAM_FRONT__*"):
        path.unlink()
    drives = open_drives(own_street)
    ours, theirs = (own["street-0"][4].rig_frame().rig_to_world[:3, 0] for own in (drives, open_drives(street)))
    assert ours @ theirs > 0.9999 and drives.notes == ["Left out CAM_FRONT: no image is on disk."]


def test_an_ego_pose_with_y_forward_is_turned(street, own_street):
    quarter = Rotation.from_euler("z", 90, degrees=True)

    def turned(row, change):
        return np.roll(change(Rotation.from_quat(np.roll(row["rotation"], -1))).as_quat(), 1).tolist()

    def mounting(row):
        return {"rotation": turned(row, lambda own: quarter * own), "translation": [*quarter.apply(row["translation"])]}

    edit_rows(own_street, ["ego_pose"], lambda row: {"rotation": turned(row, lambda own: own * quarter.inv())})
    edit_rows(own_street, ["calibrated_sensor"], mounting)
    torch.testing.assert_close(*(open_drives(root)["street-0"][4].ego_to_world for root in (own_street, street)))


def test_frames_that_only_the_first_camera_lacks_are_counted(own_street):
    edit_table(own_street, "sample_data", lambda rows: rows[:14] + rows[15:])
    drives = open_drives(own_street)
    assert (len(drives["street-0"]), drives["street-0"].left_out) == (9, 1) and "1 of 20 frames" in drives.notes[0]


def test_feet_are_refused(own_street):
    tables = ["ego_pose", "calibrated_sensor"]
    edit_rows(own_street, tables, lambda row: {"translation": [value / 0.3048 for value in row["translation"]]})
    with pytest.raises(VggdError, match="in metres"):
        open_drives(own_street)


@pytest.mark.parametrize("seed", range(6))
def test_rows_in_blocks_are_the_rows_that_json_reads(seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    texts = ["plain"] * 30 + ["a},{b", [{"nested": 1}, {}], "é"][: seed % 4]
    listed = [{"token": str(number), "value": draw.choice(texts)} for number in range(200)]
    (tmp_path / "table.json").write_text(json.dumps(listed, indent=draw.choice([None, 0]), ensure_ascii=False), "utf-8")
    monkeypatch.setattr(rows, "_BLOCK", draw.randint(20, 300))
    assert [row for batch in rows.read_batches(tmp_path, "table", dict, []) for row in batch] == listed


@pytest.mark.parametrize("fault", [None, "short", "absent", "nan", "text", "bom"])
def test_ego_poses_are_those_that_json_reads(fault, tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=(50, 7))
    listed = [
        {"token": f"é{number}", "timestamp": number, "translation": [*row[:3]], "rotation": [*row[3:]]}
        for number, row in enumerate(values)
    ]
    wrong = {"short": [1, 2], "absent": None, "nan": [1, 2, np.nan]}
    if fault in wrong:
        listed[30]["translation"], values[30] = wrong[fault], np.nan
    if fault == "text":
        listed[30]["translation"] = [str(value) for value in values[30, :3]]
    (tmp_path / "ego_pose.json").write_text(json.dumps(listed, indent=0), "utf-8-sig" if fault == "bom" else "utf-8")
    monkeypatch.setattr(ego_poses, "_BLOCK", 1000)

    poses = ego_poses.read_ego_poses(tmp_path)
    found = poses.of(pa.chunked_array([["unlisted", *(row["token"] for row in reversed(listed))]]))
    np.testing.assert_array_equal(found, [[np.nan] * 7, *values[::-1]])
    assert ["in row 31" in note for note in poses.notes] == [True] * (fault in wrong)


def test_the_official_splits_are_the_devkits():
    from nuscenes.utils import splits

    for name in ("train", "val", "test", "mini_train", "mini_val"):
        assert getattr(official, name.upper()) == sorted(getattr(splits, name))
