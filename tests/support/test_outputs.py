import subprocess
import sys

import pytest

from vggd_ns import VggdError
from vggd_ns.support.console import progress
from vggd_ns.support.outputs import exclusive, replacing


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_earlier_output_stays_until_the_new_is_whole_and_other_files_stay_for_good(tmp_path):
    before = {"a": "old", "b": "old", "notes": "mine"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(VggdError, match="--overwrite"), replacing(tmp_path, ["a", "b"], overwrite=False):
        pass
    with pytest.raises(OSError, match="full"), replacing(tmp_path, ["a", "b"], overwrite=True) as staging:
        (staging / "a").write_text("new")
        raise OSError("full")
    assert contents(tmp_path) == before
    with replacing(tmp_path, ["a", "b"], overwrite=True) as staging:
        (staging / "a").write_text("new")
    assert contents(tmp_path) == before | {"a": "new"}


def test_a_second_process_is_refused_and_a_killed_one_holds_nothing(tmp_path):
    script = (
        "import pathlib, sys; from vggd_ns.support.outputs import exclusive\n"
        "with exclusive(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(VggdError, match="Another process"), exclusive(tmp_path):
            pass
        holder.kill()
    with exclusive(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_progress_reaches_a_log_while_the_work_goes_on(capsys, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    for number in progress(range(10), "Counting"):
        clock[0] += 6
        if number == 2:
            assert "Counting: 1 of 10 after 0:00:06, about 0:00:54 left" in capsys.readouterr().err
    assert capsys.readouterr().err.endswith("Counting: 10 of 10 after 0:01:00\n")
