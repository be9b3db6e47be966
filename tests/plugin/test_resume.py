"""Days of training are never lost."""

import errno
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import torch

from benchmarks import kills, seeded
from tests.tiny import ns, ns_eval, ns_train, same_weights, scores_of, train_flags, vggd, weights_of
from vggd_ns.runs import checkpoints
from vggd_ns.training.learner import Learner

STEPS = 14
FLAGS = ("--steps-per-save", 1, "--pipeline.model.network.volume.dropout", 0.1)


@pytest.fixture(scope="module")
def uninterrupted(street, tiny_dino, tmp_path_factory):
    return weights_of(ns_train(street, tiny_dino, tmp_path_factory.mktemp("whole"), STEPS, *FLAGS))


def after_step(monkeypatch, number, action):
    step = Learner.step

    def stepping(self, current, bins):
        report = step(self, current, bins)
        if current == number:
            action(self)
        return report

    monkeypatch.setattr(Learner, "step", stepping)


def only_run(outputs):
    (run,) = outputs.glob("*/*/*")
    return run


def test_a_killed_run_resumes_to_the_uninterrupted_weights(uninterrupted, street, tiny_dino, tmp_path):
    run = kills.train_with_kills(train_flags(street, tiny_dino, tmp_path, STEPS, *FLAGS), tmp_path, kills=2)
    assert same_weights(weights_of(run), uninterrupted)
    assert kills.saved_steps(run) == STEPS and not [*run.rglob(".partial-*")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_command_that_resumes(
    number, uninterrupted, street, tiny_dino, tmp_path, monkeypatch, capsys
):
    outputs = tmp_path / "my runs; $HOME"
    after_step(monkeypatch, 1, lambda _: signal.raise_signal(number))
    with pytest.raises(SystemExit) as stop:
        ns_train(street, tiny_dino, outputs, STEPS, *FLAGS, "--steps-per-save", 100)
    assert stop.value.code == 128 + number and kills.saved_steps(only_run(outputs)) == 2
    program, *arguments = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert program == "ns-train"
    if number == signal.SIGINT:
        ns("train", *arguments)
        run = only_run(outputs)
    else:
        run = ns_train(street, tiny_dino, outputs, STEPS, *FLAGS, "--load-dir", only_run(outputs) / "nerfstudio_models")
    assert same_weights(weights_of(run), uninterrupted)


def test_a_full_disk_keeps_the_earlier_checkpoint(street, tiny_dino, tmp_path, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    after_step(monkeypatch, 2, lambda _: monkeypatch.setattr(Path, "write_bytes", write_half))
    with pytest.raises(SystemExit, match=r"step-000000002\.ckpt: No space left"):
        ns_train(street, tiny_dino, tmp_path, 4, *FLAGS)
    run = only_run(tmp_path)
    assert checkpoints.newest_whole(run / "nerfstudio_models") == 1 and not [*run.rglob(".partial-*")]


def test_non_finite_weights_are_never_saved(street, tiny_dino, tmp_path, monkeypatch):
    after_step(monkeypatch, 2, lambda learner: learner.parameters[0].data.fill_(torch.nan))
    with pytest.raises(SystemExit, match="not finite at step 2"):
        ns_train(street, tiny_dino, tmp_path, 4, *FLAGS)
    assert kills.saved_steps(only_run(tmp_path)) == 2
    assert all(value.isfinite().all() for value in weights_of(only_run(tmp_path)).values())


def test_truncated_and_stray_files_never_block_a_good_checkpoint(own_run, tiny_run, tmp_path):
    folder = own_run / "nerfstudio_models"
    good = checkpoints.path_of(folder, 3)
    checkpoints.path_of(folder, 9).write_bytes(good.read_bytes()[:5000])
    (folder / ".DS_Store").write_text("x")
    assert ns_eval(own_run, tmp_path / "scores.json")["measured"]["step"] == 3
    ns("train", "vggd-lite", "--load-config", own_run / "config.yml")
    assert same_weights(weights_of(own_run), weights_of(tiny_run)) and good.exists()
    good.unlink()
    with pytest.raises(SystemExit, match="no whole checkpoint"):
        ns_eval(own_run, tmp_path / "scores.json")


def test_no_new_run_lands_on_a_trained_one(tiny_run, street, tiny_dino, tmp_path):
    before = {path: path.read_bytes() for path in tiny_run.glob("*/*.ckpt")} | {
        tiny_run / "config.yml": (tiny_run / "config.yml").read_bytes()
    }
    with pytest.raises(SystemExit, match="holds a trained run"):
        ns("train", "vggd-lite", "--load-config", shutil.copy(tiny_run / "config.yml", tmp_path))
    with pytest.raises(SystemExit, match="holds a trained run"):
        ns_train(street, tiny_dino, tiny_run.parents[2], 2, "--timestamp", tiny_run.name)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_moved_run_evaluates_without_edits_and_refuses_another_backbone(own_street, tiny_dino, tmp_path, monkeypatch):
    weights, splits = Path(shutil.copy(tiny_dino, tmp_path / "dino.safetensors")), tmp_path / "splits.json"
    splits.write_text('{"train": ["street-1"], "val": ["street-0"]}')
    run = ns_train(own_street, weights, tmp_path / "outputs", 1, "--pipeline.datamanager.splits", splits)
    expected = scores_of(ns_eval(run, tmp_path / "before.json"))
    run, data = run.rename(tmp_path / "copied"), own_street.rename(tmp_path / "elsewhere")
    weights.unlink(), splits.unlink()
    with pytest.raises(SystemExit, match="VGGD_DATA"):
        ns_eval(run, tmp_path / "after.json")
    monkeypatch.setenv("VGGD_DATA", str(data))
    monkeypatch.setenv("VGGD_BACKBONE", str(tiny_dino))
    assert scores_of(ns_eval(run, tmp_path / "after.json")) == expected
    other = seeded.write(tmp_path / "other.safetensors", seeded.tiny_dino_shapes() | {"pos_embed": (1, 36, 32)})
    monkeypatch.setenv("VGGD_BACKBONE", str(other))
    for evaluate in (lambda: ns_eval(run, tmp_path / "after.json"), lambda: vggd("eval", run)):
        with pytest.raises(SystemExit, match="other backbone weights"):
            evaluate()


def test_fine_tuning_is_one_flag(tiny_run, own_street, tmp_path):
    flags = ("--max-num-iterations", 1, "--pipeline.datamanager.resolution", 24, 32, "--pipeline.model.loss.lpips", 0)
    ns("train", "vggd-lite", "--data", own_street, "--output-dir", tmp_path / "out", "--load-model", tiny_run, *flags)
    run = only_run(tmp_path / "out")
    moved = max((weights_of(run)[name] - value).abs().max() for name, value in weights_of(tiny_run).items())
    assert kills.saved_steps(run) == 1 and 0 < moved < 0.003


def test_missing_weights_in_a_checkpoint_are_an_error(own_run, tmp_path):
    path = checkpoints.path_of(own_run / "nerfstudio_models", 3)
    state = torch.load(path)
    del state["pipeline"]["weights"]["pixel_head.output.bias"]
    torch.save(state, path)
    with pytest.raises(SystemExit, match=r"pixel_head\.output\.bias"):
        ns_eval(own_run, tmp_path / "scores.json")
