import json

import pytest
from PIL import Image

from tests.tiny import ns_eval, scores_of, vggd


def test_vggd_eval_equals_ns_eval_on_one_device_or_two_and_is_reported(own_run, own_street, tmp_path, capsys):
    expected = ns_eval(own_run, tmp_path / "ns.json")
    vggd("eval", own_run, "--output-path", tmp_path / "two.json", "--devices", "cpu", "cpu")
    ours = json.loads((tmp_path / "two.json").read_text())
    assert ours.keys() == json.loads((tmp_path / "ns.json").read_text()).keys()
    assert (
        scores_of(ours["results"]) == pytest.approx(scores_of(expected))
        and ours["results"]["measured"] == expected["measured"]
    )

    odd = own_run.rename(tmp_path / "a|<b>")
    first = next((odd / "eval").iterdir())
    vggd("eval", odd, "--data", own_street, "--subset")
    capsys.readouterr()
    vggd("report", first, odd, "--output", tmp_path / "report")
    header, _, whole, subset = capsys.readouterr().out.splitlines()[:4]
    assert (
        f"| {expected['psnr']:.2f} |" in whole
        and r"a\|\<b\>" in subset
        and "| 1 | 0 |" in subset
        and "subset" in header
    )
    assert Image.open(tmp_path / "report" / "report.png").width > 2 * 6 * 32
