import json
from importlib.resources import files
from pathlib import Path

import pytest

from tests.tiny import ns_eval, scores_of, vggd
from vggd_ns.support.files import home

STORED_SCORES = {
    **{"psnr": 21.059, "ssim": 0.79032, "lpips": 0.17464, "psnr_novel": 18.484, "psnr_novel_copy": 13.847},
    **{"depth_absrel": 0.18536, "depth_delta1": 0.7478, "bins": 4},
}
"""The bundled model's on KITTI's subset, at 48 x 160. The tolerance holds float32 and bfloat16."""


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
    assert [(run["measured"]["lidar"], run["measured"]["detail"]) for run in (plain, staged)] == [(0, 0), (1, 1)]
    assert staged["depth_absrel"] < plain["depth_absrel"] and staged["measured"]["cameras"] == ["CAM_FRONT"]
    assert plain["measured"]["reconstruction"] is None and staged["measured"]["reconstruction"]["depth"]
    vggd("report", own_run)
    report = capsys.readouterr().out
    assert "They differ in: lidar, detail." in report and "(with LiDAR, with detail) |" in report


def test_the_bundled_model_is_scored_and_reported_without_writing_into_the_package(real_data, tmp_path, capsys):
    folder = Path(str(files("vggd_ns.runs"))) / "bundled"
    before = set(folder.rglob("*"))
    flags = ("--subset", "--resolution", 48, 160, "--output-path", tmp_path / "scores.json")
    vggd("eval", "bundled", "--data", real_data / "kitti", *flags)
    assert set(folder.rglob("*")) == before and [*home().glob("eval/*/*/scores.json")]
    results = json.loads((tmp_path / "scores.json").read_text())["results"]
    assert {name: results[name] for name in STORED_SCORES} == pytest.approx(STORED_SCORES, rel=0.015)
    capsys.readouterr()
    vggd("report", "bundled")
    assert f"| bundled | {results['psnr']:.2f} |" in capsys.readouterr().out
