import json
from importlib.resources import files
from pathlib import Path

import pytest

from tests.tiny import ns_eval, scores_of, vggd
from vggd_ns.support.files import home


def test_vggd_eval_equals_ns_eval_on_one_device_or_two(own_run, tmp_path):
    expected = ns_eval(own_run, tmp_path / "ns.json")
    vggd("eval", own_run, "--output-path", tmp_path / "two.json", "--devices", "cpu", "cpu")
    ours = json.loads((tmp_path / "two.json").read_text())
    assert ours.keys() == json.loads((tmp_path / "ns.json").read_text()).keys()
    assert scores_of(ours["results"]) == pytest.approx(scores_of(expected))
    assert ours["results"]["measured"] == expected["measured"] and "fit" not in expected


def test_stages_are_said_in_the_results_and_kept_apart_in_a_report(own_run, tmp_path, capsys):
    command = ("eval", own_run, "--subset", "--cameras", "CAM_FRONT", "--output-path")
    vggd(*command, tmp_path / "plain.json")
    vggd(*command, tmp_path / "staged.json", "--lidar", "--detail")
    assert "with LiDAR, with detail" in capsys.readouterr().out
    plain, staged = (json.loads((tmp_path / f"{name}.json").read_text())["results"] for name in ("plain", "staged"))
    assert [(results["measured"]["lidar"], results["measured"]["detail"]) for results in (plain, staged)] == [
        (0, 0),
        (1, 1),
    ]
    assert staged["depth_absrel"] < plain["depth_absrel"] and staged["measured"]["cameras"] == ["CAM_FRONT"]
    vggd("report", own_run)
    report = capsys.readouterr().out
    assert "They differ in: lidar, detail." in report and "(with LiDAR, with detail) |" in report


def test_the_bundled_model_is_scored_and_reported_without_writing_into_the_package(real_data, capsys):
    folder = Path(str(files("vggd_ns.runs"))) / "bundled"
    before = set(folder.rglob("*"))
    vggd("eval", "bundled", "--data", real_data / "kitti", "--subset", "--resolution", 24, 80)
    assert set(folder.rglob("*")) == before and [*home().glob("eval/*/*/scores.json")]
    capsys.readouterr()
    vggd("report", "bundled")
    assert "| bundled |" in capsys.readouterr().out
