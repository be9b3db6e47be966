"""A score of a scene that the model has learned from is asked for, and marked."""

import json

import pytest

from tests.tiny import ns, ns_eval, vggd
from vggd_ns import open_drives
from vggd_ns.runs.model_folder import read_model_config


@pytest.fixture
def swapped(tmp_path):
    path = tmp_path / "swapped.json"
    path.write_text('{"train": ["street-1"], "val": ["street-0"]}')
    return path


def test_a_trained_scene_is_refused_under_any_name_and_marked_in_every_output(own_run, own_street, tmp_path, capsys):
    scenes = next(own_street.glob("*/scene.json"))
    scenes.write_text(scenes.read_text().replace('"street-0"', '"renamed"'))
    scenes.with_name("splits.json").write_text('{"train": ["street-1"], "val": ["renamed"]}')
    command = ("eval", own_run / "model", "--data", own_street, "--subset", "--output-path", tmp_path / "scores.json")
    with pytest.raises(SystemExit, match=r"trained on 1 of the 1 val scenes, such as renamed.*--fit"):
        vggd(*command)
    vggd(*command, "--fit")
    results = json.loads((tmp_path / "scores.json").read_text())["results"]
    assert results["fit"] is True and results["measured"]["scenes_trained_on"] == ["renamed"]
    assert "training set" in capsys.readouterr().out and ",fit," in next(own_run.glob("eval/*/bins.csv")).read_text()
    vggd("report", own_run)
    assert "own-run (training set) |" in capsys.readouterr().out


def test_a_fine_tune_of_a_model_without_a_record_does_not_pass_for_held_out(own_run, street, tmp_path):
    model = (own_run / "model").rename(tmp_path / "model")
    (model / "config.json").write_text(
        json.dumps(json.loads((model / "config.json").read_text()) | {"trained_on": None})
    )
    small = ("--max-num-iterations", 1, "--pipeline.model.loss.lpips", 0, "--pipeline.eval-bins", 0)
    ns("train", "vggd-lite", "--output-dir", tmp_path / "out", "--data", street, "--load-model", model, *small)
    vggd("eval", *tmp_path.glob("out/*/*/*"), "--subset", "--output-path", tmp_path / "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text())["results"]["measured"]["scenes_trained_on"] is None


def test_a_fine_tune_knows_what_its_first_model_saw_and_keeps_its_split(
    tiny_run, own_street, swapped, tmp_path, capsys
):
    flags = ("--data", own_street, "--load-model", tiny_run, "--pipeline.datamanager.splits", swapped)
    small = ("--max-num-iterations", 1, "--pipeline.model.loss.lpips", 0, "--pipeline.eval-bins", 1)
    ns("train", "vggd-lite", "--output-dir", tmp_path / "out", *flags, *small)
    (run,) = tmp_path.glob("out/*/*/*")
    assert "are in the training set" in capsys.readouterr().err.splitlines()[-1]
    segments = [drive.segment for drive in open_drives(own_street).values()]
    assert read_model_config(run / "model").was_trained_on(segments) == ["street-0", "street-1"]
    swapped.unlink()
    moved = own_street.rename(tmp_path / "moved")
    with pytest.raises(SystemExit, match="such as street-0"):  # The data's own val scene is street-1.
        vggd("eval", run, "--data", moved)
    moved.rename(own_street)
    with pytest.raises(SystemExit, match="such as street-0"):
        ns_eval(run, tmp_path / "scores.json")
