"""Runs of every release keep working. Never remake an archive: it is the promise."""

import json

import pytest
import torch
from safetensors.torch import load_file

from tests.runs.stored import unpack
from tests.tiny import ns, ns_eval, open_data, vggd, weights_of
from vggd_ns import Reconstructor, open_drives


@pytest.fixture(params=[1, 2])
def format(request):
    return request.param


@pytest.fixture
def stored(format, tmp_path, tiny_dino, monkeypatch):
    return unpack(tmp_path / "stored", tiny_dino, monkeypatch, format)


def assert_scores(results, stored, name):
    expected = json.loads((stored / "expected.json").read_text())[name]
    assert {key: results[key] for key in expected} == pytest.approx(expected, rel=5e-4, abs=2e-4)


def expected_tensors(stored, prefix):
    tensors = load_file(stored / "expected.safetensors")
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def test_it_scores_the_same_in_both_commands(stored, tmp_path):
    assert_scores(ns_eval(stored / "run", tmp_path / "ns.json"), stored, "scores")
    vggd("eval", stored / "run", "--output-path", tmp_path / "own.json")
    assert_scores(json.loads((tmp_path / "own.json").read_text())["results"], stored, "scores")


def test_it_scores_its_bonnet_with_lidar_too(tiny_dino, tmp_path, monkeypatch):
    stored = unpack(tmp_path / "stored", tiny_dino, monkeypatch, format=2)
    vggd("eval", stored / "run", "--lidar", "--subset", "--output-path", tmp_path / "scores.json")
    assert not json.loads((tmp_path / "scores.json").read_text())["results"]["measured"]["finds_masks"]


def test_it_resumes_to_the_same_weights(stored, format, tmp_path):
    before = {name: value.clone() for name, value in weights_of(stored / "run").items()}
    labels = ("--pipeline.datamanager.labels", stored / "labels") if format == 1 else ()
    ns("train", "vggd-lite", "--load-config", stored / "run" / "config.yml", *labels)
    expected, after = expected_tensors(stored, "resumed."), weights_of(stored / "run")

    def distance(weights):
        return torch.cat([(weights[name] - value).abs().flatten() for name, value in expected.items()]).mean()

    # Adam magnifies the rounding of gradients that are nearly zero, so single weights may differ between CPUs.
    assert after.keys() == expected.keys() and distance(after) < 0.03 * distance(before)
    assert_scores(ns_eval(stored / "run", tmp_path / "scores.json"), stored, "resumed_scores")


def test_its_model_folder_alone_scores_the_same_and_knows_its_training_scene(tiny_dino, tmp_path, monkeypatch):
    stored = unpack(tmp_path / "stored", tiny_dino, monkeypatch, format=2)
    command = ("eval", (stored / "run" / "model").rename(tmp_path / "model"), "--data", stored / "street")
    vggd(*command, "--output-path", tmp_path / "scores.json")
    assert_scores(json.loads((tmp_path / "scores.json").read_text())["results"], stored, "scores")
    (tmp_path / "splits.json").write_text('{"train": ["street-1"], "val": ["street-0"]}')
    with pytest.raises(SystemExit, match="was trained on 1 of the 1 val"):
        vggd(*command, "--splits", tmp_path / "splits.json")


def test_it_opens_in_the_viewer(stored):
    """As ns-viewer does, up to the first picture. tests/plugin/test_viewer.py goes on in a browser."""
    from nerfstudio.utils.eval_utils import eval_setup

    config, pipeline, _, step = eval_setup(stored / "run" / "config.yml", test_mode="test")
    config.viewer = type(config.viewer)()
    camera = pipeline.datamanager.train_dataset.cameras[:1]
    picture = pipeline.model.get_outputs_for_camera(camera)["rgb"]
    assert step == 3 and picture.std() > 0.05 and config.viewer.websocket_host == "127.0.0.1"


def test_its_model_gives_the_same_gaussians(stored):
    context = open_data(stored / "street").for_viewing("val").load(0).context
    with torch.no_grad():
        gaussians = Reconstructor.load(stored / "run" / "model", "cpu").network(context).gaussians()
    for name, expected in expected_tensors(stored, "gaussians.").items():
        torch.testing.assert_close(getattr(gaussians, name), expected, rtol=1e-3, atol=2e-3)


def test_it_exports_and_reconstructs(stored, tmp_path):
    from plyfile import PlyData

    ns("export", "gaussian-splat", "--load-config", stored / "run" / "config.yml", "--output-dir", tmp_path)
    vggd("reconstruct", "--model", stored / "run", "--data", stored / "street", "--output", tmp_path / "scene")
    pixels = 2 * 16 * 32
    for path in (tmp_path / "splat.ply", tmp_path / "scene" / "scene.ply"):
        assert PlyData.read(path)["vertex"].count > pixels / 2


def test_its_replay_opens_with_its_depth(stored, format):
    (drive,) = open_drives(stored / "replayed").values()
    assert len(drive) == {1: 7, 2: 3}[format] and drive[0].names == ["CAM_FRONT", "CAM_BACK"]
    assert drive[0].images[0].float().std() > 5 and len(drive[0].points) > 50
