"""A replay replaces only what it wrote, and resumes only on the inputs that it began with."""

import json
import shutil
from pathlib import Path

import pytest
from nuscenes import NuScenes
from PIL import Image

from tests.runs.stored import unpack
from tests.tiny import edit_table, vggd
from vggd_ns.export.replay import job

QUICK = ("--key-frames", "--no-neighbours", "--scale", 0.25, "--cameras", "CAM_FRONT")


def files(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def is_whole(root, version):
    return all((root / row["filename"]).is_file() for row in NuScenes(version, str(root), verbose=False).sample_data)


@pytest.fixture
def replay(tiny_run):
    return lambda data, output, *flags: vggd(
        "replay", "--model", tiny_run, "--data", data, "--output", output, *flags, *QUICK
    )


def stop_before_the_end(monkeypatch, run):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(job, "write_video", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        run()


def test_versions_share_a_folder_and_each_replaces_only_its_own_files(replay, own_street, tmp_path):
    for version in ("v1.0-trainval", "v1.0-test"):
        shutil.copytree(own_street / "v1.0-mini", own_street / version)
    output = tmp_path / "out"
    replay(own_street, output, "--version", "v1.0-trainval", "--scene", "street-0")
    (output / "maps/expansion").mkdir()
    (output / "maps/expansion/city.json").write_text("mine")
    first = files(output)
    test = ("--version", "v1.0-test", "--scene", "street-1")
    replay(own_street, output, *test)
    replay(own_street, output, *test, "--png", "--overwrite")
    assert first.items() <= files(output).items() and not [*output.glob("samples/*/street-1*.jpg")]
    assert is_whole(output, "v1.0-trainval") and is_whole(output, "v1.0-test")
    assert json.loads((output / "replay-v1.0-test.json").read_text())["png"]

    both = files(output)
    with pytest.raises(SystemExit, match=r"belongs to v1\.0-trainval"):
        replay(own_street, output, "--version", "v1.0-mini", "--left", 0.2, "--overwrite")
    assert files(output) == both


def test_renamed_tables_keep_their_files(replay, street, tmp_path):
    replay(street, tmp_path, "--scene", "street-0")
    (tmp_path / "v1.0-mini").rename(tmp_path / "v1.0-trainval")
    replay(street, tmp_path, "--scene", "street-1", "--overwrite")
    assert is_whole(tmp_path, "v1.0-trainval") and is_whole(tmp_path, "v1.0-mini")


@pytest.mark.parametrize(("format", "versions"), [(1, ["v1.0-mini", "v1.0-replay"]), (2, ["v1.0-mini"])])
def test_a_replay_of_an_earlier_release_loses_nothing(format, versions, tiny_dino, tmp_path, monkeypatch):
    stored = unpack(tmp_path, tiny_dino, monkeypatch, format)
    output = stored / "replayed"
    (output / "samples/CAM_BACK/mine.jpg").write_text("mine")
    flags = ("--scene", "street-0", "--overwrite", *QUICK[:2], *QUICK[4:])
    vggd("replay", "--model", stored / "run", "--data", stored / "street", "--output", output, *flags)
    assert sorted(path.name for path in output.glob("v1.0-*")) == versions
    assert all(is_whole(output, version) for version in versions)
    assert (output / "samples/CAM_BACK/mine.jpg").exists() and not (output / "vggd-set-aside").exists()
    assert bool([*output.glob("*/*/street-1*")]) == (format == 1)


def test_a_cut_sweep_is_named_and_never_copied(replay, own_street, tmp_path, capsys):
    sweep = min(own_street.glob("samples/LIDAR_TOP/street-0*"))
    sweep.write_bytes(sweep.read_bytes()[:2000])
    replay(own_street, tmp_path, "--scene", "street-0", "--no-lidar")
    assert sweep.name in capsys.readouterr().err and is_whole(tmp_path, "v1.0-mini")
    assert [path.name != sweep.name for path in tmp_path.glob("samples/LIDAR_TOP/*")] == [True]
    assert [sample["data"].keys() for sample in NuScenes("v1.0-mini", str(tmp_path), verbose=False).sample] == [
        {"CAM_FRONT", "LIDAR_TOP"}
    ]


def test_nuscenes_keeps_its_mountings_and_its_poses_without_height(replay, real_data, tmp_path):
    replay(real_data / "nuscenes", tmp_path)
    old, new = (NuScenes("v1.0-mini", str(root), verbose=False) for root in (real_data / "nuscenes", tmp_path))
    for table in ("calibrated_sensor", "ego_pose"):
        recorded = [row for row in new.sample_data if not row.get("blank")]
        tokens = [row[f"{table}_token"] for row in recorded]
        assert all(new.get(table, token)["translation"] == old.get(table, token)["translation"] for token in tokens)


def move_the_lidar(root):
    def raise_it(rows):
        for row in rows:
            row["translation"][2] += 0 if row["camera_intrinsic"] else 0.2

    edit_table(root, "calibrated_sensor", raise_it)


def repaint_a_photo(root):
    path = min(root.glob("samples/CAM_FRONT/street-0*"))
    Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)


@pytest.mark.parametrize(("change", "kept"), [(move_the_lidar, False), (repaint_a_photo, True)])
def test_a_scene_that_changed_after_a_stop_is_drawn_again(
    change, kept, replay, own_street, tmp_path, monkeypatch, capsys
):
    stop_before_the_end(monkeypatch, lambda: replay(own_street, tmp_path / "out", "--left", 0.3))
    change(own_street)
    replay(own_street, tmp_path / "out", "--left", 0.3)
    printed = capsys.readouterr().err
    assert "of street-0 have changed" in printed and ("Going on after 2 frames" in printed) == kept
    replay(own_street, tmp_path / "plain", "--left", 0.3)
    assert files(tmp_path / "out") == files(tmp_path / "plain")


def test_another_release_does_not_resume_and_a_new_start_keeps_added_files(replay, street, tmp_path, monkeypatch):
    stop_before_the_end(monkeypatch, lambda: replay(street, tmp_path, "--scene", "street-0"))
    (tmp_path / "samples/notes.txt").write_text("mine")
    monkeypatch.setattr(job, "release", lambda: "later")
    with pytest.raises(SystemExit, match=r"other settings \(release\)"):
        replay(street, tmp_path, "--scene", "street-0")
    replay(street, tmp_path, "--scene", "street-1", "--overwrite")
    assert (tmp_path / "samples/notes.txt").exists() and not [*tmp_path.rglob("street-0*")]


def test_a_stopped_replay_of_an_earlier_release_is_cleared_only_when_asked(replay, street, tmp_path):
    theirs, mine = tmp_path / "samples/CAM_FRONT/old.jpg", tmp_path / "samples/CAM_FRONT/mine.jpg"
    entry = {"number": 0, "files": ["samples/CAM_FRONT/old.jpg"], "unseen": [0.0], "psnr": None, "returns": []}
    journal, settings = tmp_path / ".vggd-progress/scene.jsonl", tmp_path / ".vggd-progress/job.json"
    for path, content in ((theirs, ""), (mine, ""), (journal, entry), (settings, {"version": "v1.0-mini"})):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
    with pytest.raises(SystemExit, match=r"stopped replay.*release"):
        replay(street, tmp_path, "--scene", "street-0")
    replay(street, tmp_path, "--scene", "street-0", "--overwrite")
    assert mine.exists() and not theirs.exists() and not journal.exists() and is_whole(tmp_path, "v1.0-mini")


def test_a_stop_among_the_last_moves_is_completed_without_drawing(replay, street, tmp_path, monkeypatch):
    rename = Path.rename

    def stopping(path, target):
        if path.name == "sample.json":
            raise KeyboardInterrupt
        return rename(path, target)

    replay(street, tmp_path, "--scene", "street-0")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "rename", stopping)
        replay(street, tmp_path, "--scene", "street-1", "--overwrite")
    monkeypatch.setattr(job, "write_frame", None)
    replay(street, tmp_path, "--scene", "street-1")
    assert is_whole(tmp_path, "v1.0-mini") and not [*tmp_path.rglob("street-0*"), *tmp_path.glob(".vggd-progress*")]
