"""ns-train and ns-eval as users run them: real processes."""

import json
import shutil
import subprocess

import pytest
import torch

from tests.plugin.browser import program
from tests.tiny import network_flags


@pytest.fixture(scope="module")
def run(street, tiny_vggt, tmp_path_factory):
    """The literal `ns-train vggd --data nuscenes`, then moved."""
    folder = tmp_path_factory.mktemp("user")
    shutil.copytree(street, folder / "nuscenes")
    small = [
        "--max-num-iterations",
        "2",
        "--pipeline.datamanager.resolution",
        "32",
        "56",
        "--training.bins-per-step",
        "1",
    ]
    command = [program("ns-train"), "vggd", "--data", "nuscenes", *network_flags(tiny_vggt), *small]
    trained = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert trained.returncode == 0, trained.stderr
    assert torch.cuda.is_available() or "`ns-train vggd-lite` is made for a CPU" in trained.stderr
    (run,) = folder.glob("outputs/nuscenes/vggd/*")
    return run.rename(folder / "moved")


def test_ns_eval_opens_the_run_whose_checkpoint_holds_no_frozen_weights(run, tmp_path):
    subprocess.run([program("ns-eval"), "--load-config", run / "config.yml"], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > 8
    saved = torch.load(next(run.glob("nerfstudio_models/*.ckpt")), weights_only=True)["pipeline"]["weights"]
    assert {name.split(".")[0] for name in saved} == {"neck", "pixel_head", "volume_head"}
