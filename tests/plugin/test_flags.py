"""No setting is dropped or overridden without a word."""

import json
import re
import shutil
import threading
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path

import pytest
import torch
import yaml

from tests.runs.stored import unpack
from tests.tiny import ns, ns_eval, same_weights, train_flags, weights_of
from vggd_ns import VggdError
from vggd_ns.plugin import stored
from vggd_ns.plugin.config import VggdTrainerConfig
from vggd_ns.plugin.launch import configure, train
from vggd_ns.runs import claims
from vggd_ns.runs.model_folder import find_model, read_model_config
from vggd_ns.support import devices
from vggd_ns.support.errors import exit_on_user_error

NETWORK = "--pipeline.model.network."


def read_settings(path):
    return stored.read(path, VggdTrainerConfig)


def configured(*flags, method="vggd-lite"):
    config = configure({"method": method}, Path("street"), [str(flag) for flag in flags])
    config.pipeline.datamanager.data = config.data
    return config


def settled(*flags, method="vggd-lite"):
    """What a run would store, without training it."""
    config = configured(*flags, "--machine.device-type", "cpu", method=method)
    config.set_timestamp()
    config.save_config()
    claims.release(config.get_base_dir())
    return read_settings(config.get_base_dir() / "config.yml")


def test_settings_open_with_enums_by_name_as_python_3_11_2_writes_them(own_run):
    path = own_run / "config.yml"
    expected = read_settings(path).logging.local_writer.stats_to_track
    members = "".join(
        f"    - !!python/object/apply:builtins.getattr [!!python/name:nerfstudio.utils.writer.EventName '', {e.name}]\n"
        for e in expected
    )
    path.write_text(re.sub(r"(stats_to_track: !!python/tuple\n)(?: {4}[- ] .*\n)+", rf"\1{members}", path.read_text()))
    assert "getattr [" in path.read_text()
    assert read_settings(path).logging.local_writer.stats_to_track == expected


def test_flags_beside_load_config_take_effect_even_at_their_defaults(own_run):
    """The run has no LPIPS, and the method's default has."""
    usual = configured().pipeline.model.loss.lpips
    flags = ("--max-num-iterations", 5, "--pipeline.model.loss.lpips", usual)
    ns("train", "vggd-lite", "--load-config", own_run / "config.yml", *flags)
    config = read_settings(own_run / "config.yml")
    assert config.pipeline.model.loss.lpips == usual > 0 and config.pipeline.datamanager.resolution == (16, 32)
    assert [path.name for path in own_run.glob("*/*.ckpt")] == ["step-000000004.ckpt"]


@pytest.mark.parametrize(
    ("method", "flags", "cause"),
    [
        ("vggd-lite", ["--timestamp", "other"], "--timestamp cannot change.*--load-dir"),
        ("vggd-lite", ["--pipeline.datamanager.resolution", 24, 32], "resolution cannot change"),
        ("vggd-lite", ["--load-model", "bundled"], "--load-model cannot change"),
        ("vggd-lite", [f"{NETWORK}volume.width", 24], r"do not fit .*--pipeline.model.network.volume.width"),
        ("vggd", [], "is a run of vggd-lite"),
    ],
)
def test_flags_that_cannot_hold_beside_load_config_are_refused(own_run, method, flags, cause):
    before = (own_run / "config.yml").read_bytes()
    with pytest.raises(SystemExit, match=cause):
        train(configured("--load-config", own_run / "config.yml", *flags, method=method))
    assert (own_run / "config.yml").read_bytes() == before


def test_load_dir_needs_no_other_flag_and_obeys_those_that_it_gets(tiny_run, street, tmp_path):
    flags = ("--load-dir", tiny_run / "nerfstudio_models", "--output-dir", tmp_path, "--training.rate", 1e-5)
    config, earlier = settled(*flags), read_settings(tiny_run / "config.yml")
    assert config.pipeline.model == earlier.pipeline.model and config.pipeline.datamanager.data == street
    assert config.training == replace(earlier.training, rate=1e-5) and config.max_num_iterations == 4


def test_a_fine_tune_works_at_its_models_size_and_obeys_network_flags(tiny_run, street, tmp_path):
    flags = ("--load-model", tiny_run, "--data", street, "--output-dir", tmp_path / "out")
    with pytest.raises(SystemExit, match=r"do not fit .*neck.fused-width"):
        settled(*flags, f"{NETWORK}neck.fused-width", 24)
    assert not (tmp_path / "out").exists()
    config, network = settled(*flags, f"{NETWORK}backbone.zoom", 2), read_model_config(tiny_run / "model").network
    assert config.pipeline.model.network == replace(network, backbone=replace(network.backbone, zoom=2))
    assert config.pipeline.datamanager.resolution == (16, 32)


def test_a_config_yml_of_an_earlier_bundled_model_starts_from_todays(tiny_run, street, tmp_path):
    settings = (tiny_run / "config.yml").read_text().replace("load_model: null", "load_model: bundled")
    (tmp_path / "config.yml").write_text(settings)
    flags = ("--data", street, "--output-dir", tmp_path / "out", "--max-num-iterations", 1, "--pipeline.eval-bins", 0)
    ns("train", "vggd-lite", "--load-config", tmp_path / "config.yml", *flags)
    (model,) = tmp_path.glob("out/*/*/*/model")
    assert read_model_config(model).network.neck == read_model_config(find_model("bundled")).network.neck


def test_a_model_that_names_code_is_fine_tuned_only_on_trust(own_run, street, tmp_path):
    path = own_run / "model" / "config.json"
    config = json.loads(path.read_text())
    config["network"]["backbone"]["kind"] = "no_such_module:Backbone"
    path.write_text(json.dumps(config))
    with pytest.raises(SystemExit, match="trust-code"):
        settled("--load-model", own_run, "--data", street, "--output-dir", tmp_path / "out")


@pytest.mark.parametrize("format", [1, 2])
def test_the_safe_reader_gives_the_settings_that_nerfstudios_does(format, tiny_dino, tmp_path, monkeypatch):
    path = unpack(tmp_path, tiny_dino, monkeypatch, format) / "run/config.yml"
    assert read_settings(path) == yaml.load(path.read_text(), yaml.Loader)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("vis: tensorboard", "vis: !!python/object/apply:os.mkdir [{mark}]", "is damaged"),
        ("kind: dinov2", "kind: marking:Backbone", "marking:Backbone.*--trust-code"),
        ("extra: []", "extra: [marking:term=2]", "marking:term.*--trust-code"),
    ],
)
def test_load_dir_runs_no_code_of_the_earlier_run(before, after, cause, own_run, tmp_path, monkeypatch):
    path, mark = own_run / "config.yml", tmp_path / "mark"
    (tmp_path / "marking.py").write_text(f"import os; os.mkdir({str(mark)!r})")
    monkeypatch.syspath_prepend(tmp_path)
    text = path.read_text().replace("trust_code: false", "trust_code: true")
    path.write_text(text.replace(before, after.format(mark=mark)))
    with pytest.raises(SystemExit, match=cause):
        train(configured("--load-dir", own_run, "--output-dir", tmp_path / "out"))
    assert not mark.exists()


def as_nerfstudio(source, **names):
    """A function that seems to be of a later nerfstudio."""
    names |= {"__spec__": ModuleSpec("nerfstudio.later", None), "yaml": yaml}
    return eval(source, names)


def test_a_run_is_found_whatever_nerfstudio_calls_its_functions_or_else_refused(own_run):
    path = own_run / "config.yml"
    assert as_nerfstudio("lambda file: yaml.load(file.read_text(), yaml.Loader)")(path).get_base_dir() == own_run
    with pytest.raises(SystemExit, match="Cannot tell which config"):
        as_nerfstudio("lambda text: yaml.load(text, yaml.Loader)")(path.read_text())


def test_the_viewer_serves_only_this_machine_however_its_settings_were_loaded(tiny_run, monkeypatch):
    config = yaml.load((tiny_run / "config.yml").read_text(), yaml.Loader)
    config.viewer = type(config.viewer)()
    assert config.viewer.websocket_host == "127.0.0.1"
    monkeypatch.setattr("sys.argv", ["ns-viewer", "--viewer.websocket-host=0.0.0.0"])
    config.viewer = type(config.viewer)()
    assert config.viewer.websocket_host == "0.0.0.0"


def test_vggd_backbone_yields_to_a_flag_and_to_another_kind(street, tiny_dino, tiny_vggt, tmp_path, monkeypatch):
    def weights(*flags, method="vggd-lite"):
        config = settled("--data", street, "--output-dir", tmp_path, *flags, method=method)
        return config.pipeline.model.network.backbone.weights

    twin = shutil.copy(tiny_dino, tmp_path / "twin.safetensors")
    monkeypatch.setenv("VGGD_BACKBONE", str(twin))
    assert weights() == str(twin) and weights(f"{NETWORK}backbone.weights", tiny_dino) == str(tiny_dino)
    monkeypatch.setenv("VGGD_BACKBONE", str(tiny_vggt))
    assert weights(method="vggd") == str(tiny_vggt) and weights().startswith("timm/")


def test_a_config_yml_that_cannot_find_its_run_says_so(tiny_run, tmp_path, capsys):
    from nerfstudio.utils.eval_utils import eval_setup

    yaml.load((tiny_run / "config.yml").read_text(), yaml.Loader)
    assert f"taken to be where it was trained, in {tiny_run}" in capsys.readouterr().err
    eval_setup(Path(shutil.copy(tiny_run / "config.yml", tmp_path)))
    assert "does not lie in a run's folder" in capsys.readouterr().err


def test_commands_that_assume_one_scene_are_refused(tiny_run, tmp_path):
    with pytest.raises(SystemExit, match=r"interpolate.*one bin.*camera-path"):
        ns("render", "interpolate", "--load-config", tiny_run / "config.yml", "--output-path", tmp_path / "a.mp4")


def test_no_command_drifts_to_the_cpu_beside_a_gpu_that_cannot_be_used(tiny_run, street, tmp_path, monkeypatch):
    def old_driver():
        raise RuntimeError("The NVIDIA driver on your system is too old. Update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", old_driver)
    monkeypatch.setattr(devices.torch.version, "cuda", "13.0")
    with pytest.raises(SystemExit, match="driver"):
        ns_eval(tiny_run, tmp_path / "scores.json")
    with pytest.raises(SystemExit, match="driver"):
        train(configured("--data", street, "--output-dir", tmp_path / "out"))
    assert not [*tmp_path.iterdir()]


def test_a_model_whose_checkpoints_were_deleted_is_never_replaced(own_run, tiny_run):
    shutil.rmtree(own_run / "nerfstudio_models")
    with pytest.raises(SystemExit, match=r"holds a trained model.*--load-model"):
        train(configured("--load-config", own_run / "config.yml"))
    assert same_weights(weights_of(own_run), weights_of(tiny_run))


def test_of_two_trainings_in_one_folder_the_second_is_refused(street, tiny_dino, tmp_path):
    first, second = (configured(*train_flags(street, tiny_dino, tmp_path, n, "--timestamp", "a")) for n in (1, 2))
    first.save_config()
    with pytest.raises(SystemExit, match="Another process"):
        second.save_config()
    claims.release(first.get_base_dir())
    assert read_settings(first.get_base_dir() / "config.yml").max_num_iterations == 1


def test_a_users_error_does_not_end_another_thread_in_silence():
    raised = []

    def work():
        try:
            with exit_on_user_error():
                raise VggdError("bad")
        except BaseException as error:
            raised.append(type(error))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    work()
    assert raised == [VggdError, SystemExit]
