import shutil

import pytest

from tests.tiny import ns_train
from vggd_ns import VggdError
from vggd_ns.runs.places import relocate
from vggd_ns.runs.record import read_record


def found_data(run):
    data = read_record(run).data
    relocate(data, run)
    return data.data


def test_vggd_data_wins_and_must_be_the_runs_data(tiny_run, street, own_street, real_data, monkeypatch):
    assert found_data(tiny_run) == street
    monkeypatch.setenv("VGGD_DATA", str(own_street))
    assert found_data(tiny_run) == own_street
    monkeypatch.setenv("VGGD_DATA", str(real_data / "ddad"))
    with pytest.raises(VggdError, match="is not the data of"):
        found_data(tiny_run)


def test_data_that_moves_with_its_run_is_found(street, tiny_dino, tmp_path):
    project = tmp_path / "project"
    run = ns_train(shutil.copytree(street, project / "drives"), tiny_dino, project / "outputs", 1)
    moved = project.rename(tmp_path / "moved")
    assert found_data(moved / run.relative_to(project)) == moved / "drives"
