import json
import shutil

import pytest
from PIL import Image
from safetensors.torch import save_file

from tests.tiny import vggd, weights_of


@pytest.fixture(scope="module")
def evaluated(tiny_run, tmp_path_factory):
    run = shutil.copytree(tiny_run, tmp_path_factory.mktemp("runs") / "a|<b>", ignore=shutil.ignore_patterns("eval"))
    vggd("eval", run, "--cameras", "CAM_FRONT")
    return run


def test_comparable_runs_share_a_table_and_a_picture(evaluated, tmp_path, capsys):
    twin = shutil.copytree(evaluated, tmp_path / "twin")
    (scores,) = twin.glob("eval/*/scores.json")
    vggd("report", evaluated, scores.parent, "--output", tmp_path / "report")
    printed = capsys.readouterr().out
    _, _, first, second = printed.splitlines()[:4]
    assert r"a\|\<b\>" in first and f"| {json.loads(scores.read_text())['psnr']:.2f} |" in second
    assert printed == (tmp_path / "report" / "report.md").read_text() and "not comparable" not in printed
    example, whole = Image.open(scores.with_name("worst.png")), Image.open(tmp_path / "report" / "report.png")
    assert whole.width > 2 * example.width and whole.height > 3 * example.height


@pytest.mark.parametrize(("flags", "difference"), [(["--resolution", 16, 24], "resolution"), (["--subset"], "views")])
def test_other_sizes_and_bins_never_share_a_table(evaluated, own_run, capsys, flags, difference):
    vggd("eval", own_run, "--cameras", "CAM_FRONT", *flags)
    capsys.readouterr()
    vggd("report", evaluated, own_run)
    warning, *tables = capsys.readouterr().out.split("## Table")
    assert "not comparable" in warning and difference in warning
    assert [("own-run |" in table, r"a\|" in table) for table in tables] == [(True, False), (False, True)]


def test_scores_of_weights_since_replaced_are_never_shown(evaluated, tmp_path):
    run = shutil.copytree(evaluated, tmp_path / "run")
    weights = {name: value + 1e-3 for name, value in weights_of(run).items()}
    save_file(weights, run / "model" / "model.safetensors", metadata={"step": "3"})
    for source in (run, next(run.glob("eval/*"))):
        with pytest.raises(SystemExit, match="have changed since"):
            vggd("report", source)
