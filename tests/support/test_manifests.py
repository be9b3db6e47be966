import os
import random
from pathlib import Path

import pytest

from vggd_ns.support.journal import Journal
from vggd_ns.support.manifests import MANIFESTS, SET_ASIDE, Manifest, files_in
from vggd_ns.support.outputs import replacing_tree


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {name: (folder / name).read_text() for name in files_in(folder) if not name.startswith(MANIFESTS)}


def write(folder, files, job="job", unrecorded=()):
    with replacing_tree(Manifest(folder, job), f"{job}.index", lambda _: unrecorded, overwrite=True) as staging:
        put(staging, files | {f"{job}.index": ""})


@pytest.mark.parametrize("seed", range(8))
def test_nothing_that_a_user_wrote_is_lost_and_nothing_of_an_earlier_job_is_left(seed, tmp_path):
    generator, names, users = random.Random(seed), [f"{a}/{b}" for a in "abc" for b in "xyz"], set()
    for turn in range(5):
        written = {name: f"job {turn}" for name in generator.sample(names, 4)}
        write(tmp_path, written)
        found = contents(tmp_path)
        assert users <= set(found.values())
        assert {name: text for name, text in found.items() if text.startswith("job")} == written
        free = [name for name in names if found.get(name, "job").startswith("job")]
        edits = {name: f"mine {turn} {name}" for name in generator.sample(free, 2)}
        put(tmp_path, edits)
        users |= set(edits.values())


def test_a_file_stays_while_another_job_needs_it(tmp_path):
    write(tmp_path, {"maps/a": "map"}, "first")
    write(tmp_path, {"maps/a": "map"}, "second")
    write(tmp_path, {}, "first")
    assert (tmp_path / "maps/a").exists() and not (tmp_path / SET_ASIDE).exists()
    write(tmp_path, {}, "second")
    assert not (tmp_path / "maps").exists()


def test_of_an_output_without_a_manifest_only_the_listed_and_unedited_files_go(tmp_path):
    put(tmp_path, {"old": "job", "edited": "mine", "added": "mine", "job.index": ""})
    os.utime(tmp_path / "edited", (2e9 + 1, 2e9 + 1))
    os.utime(tmp_path / "job.index", (2e9, 2e9))
    write(tmp_path, {}, unrecorded=["old", "edited", "../outside", "job.index"])
    assert contents(tmp_path) == {"edited": "mine", "added": "mine", "job.index": ""}


@pytest.mark.parametrize("moves", range(3))
def test_a_stop_among_the_moves_leaves_no_index_and_is_completed_later(moves, tmp_path, monkeypatch):
    write(tmp_path, {"a": "old", "b": "old", "c": "old"})
    rename, left = Path.rename, iter(range(moves))

    def stopping(path, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", stopping)
        write(tmp_path, {"a": "new", "b": "new"})
    assert not (tmp_path / "job.index").exists()
    with pytest.raises(ValueError, match="exists"), replacing_tree(Manifest(tmp_path, "job"), "job.index", list, False):
        pass
    assert contents(tmp_path) == {"a": "new", "b": "new", "job.index": ""}


def test_a_journal_survives_a_torn_line_and_holds_only_for_its_inputs_and_release(tmp_path, monkeypatch):
    journal = Journal(tmp_path, list[int], "inputs")
    journal.add([1])
    with next(tmp_path.iterdir()).open("a") as file:
        file.write("\n[2")
    journal.add([3])
    assert Journal(tmp_path, list[int], "inputs").read() == [[1], [3]] and not journal.drop_stale()
    assert Journal(tmp_path, list[int], "other").read() == []
    monkeypatch.setattr("vggd_ns.support.journal.release", lambda: "later")
    later = Journal(tmp_path, list[int], "inputs")
    assert later.read() == [] and later.drop_stale() and journal.read() == []
