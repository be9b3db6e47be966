import subprocess
import sys
from pathlib import Path

import pytest

from tests.tiny import open_data, vggd
from vggd_ns import Reconstructor

ROOT = Path(__file__).parents[2]


def test_check_passes_a_sound_setup_and_fails_weights_that_know_no_depth(street, tiny_dino, tiny_vggt, capsys):
    vggd("check", "--data", street, "--method", "vggd-lite", "--weights", tiny_dino, "--resolution", 16, 32)
    assert "peak memory" in (printed := capsys.readouterr().out) and "hours" in printed
    with pytest.raises(SystemExit, match=r"correlation of .* with lidar"):
        vggd("check", "--data", street, "--weights", tiny_vggt, "--resolution", 32, 56)


def test_a_depth_that_is_right_passes_the_correlation_check(demo, demo_run):
    from vggd_ns.training.diagnostics import depth_correlation

    context = open_data(demo / "street", (48, 88)).for_training().load(0).context
    assert depth_correlation(Reconstructor.load(demo_run, "cpu").network, [context]) > 0.8


def test_the_gpu_benchmark_runs_small_without_nerfstudio():
    script = (
        "import runpy, sys; sys.modules['nerfstudio'] = None; sys.path.insert(0, 'benchmarks');"
        "sys.argv[1:] = ['--small', '--repeats', '1']; runpy.run_path('benchmarks/gpu.py', run_name='__main__')"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout
    assert "| volume head |" in printed and "| training step of one bin |" in printed
