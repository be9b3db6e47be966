import json
import re
from dataclasses import fields, replace

import pytest
import torch

from tests.runs.stored import unpack
from tests.tiny import ns_eval, vggd
from vggd_ns import Reconstructor, VggdError
from vggd_ns.network.neck import NeckConfig
from vggd_ns.runs import checkpoints, migrations
from vggd_ns.runs.model_folder import find_model, read_model_config
from vggd_ns.runs.plain import to_plain
from vggd_ns.training.overrides import flat_settings


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("format", [1, 2])
def test_a_migrated_model_leaves_no_network_setting_to_a_default(format, tmp_path, tiny_dino, monkeypatch):
    """Else changing that default would change every stored model."""
    model = unpack(tmp_path, tiny_dino, monkeypatch, format) / "run" / "model"
    migrated = migrations.MODEL_CONFIG.upgraded(json.loads((model / "config.json").read_text()), model)
    network = read_model_config(model).network
    assert migrated["network"] == to_plain(network) and len(flat_settings(network)) > 40


def test_the_bundled_model_leaves_no_network_setting_to_a_default():
    stored = json.loads((find_model("bundled") / "config.json").read_text())
    assert stored["network"] == to_plain(read_model_config(find_model("bundled")).network)
    assert stored["network"]["neck"].keys() == {field.name for field in fields(NeckConfig)}


def test_every_file_of_a_later_release_is_refused(own_run, tmp_path):
    later = "format 99, from a later release.*Upgrade"
    path = checkpoints.path_of(own_run / "nerfstudio_models", 3)
    state = torch.load(path)
    state["pipeline"]["format"] = 99
    torch.save(state, path)
    with pytest.raises(SystemExit, match=f"checkpoint.*{later}"):
        ns_eval(own_run, tmp_path / "scores.json")
    config = own_run / "config.yml"
    config.write_text(re.sub(r"(?m)^format: \d+", "format: 99", config.read_text()))
    with pytest.raises(SystemExit, match=f"config.yml.*{later}"):
        ns_eval(own_run, tmp_path / "scores.json")
    edit_json(own_run / "run.json", lambda record: record.update(format=99))
    with pytest.raises(SystemExit, match=f"run.json.*{later}"):
        vggd("eval", own_run)
    edit_json(own_run / "model" / "config.json", lambda config: config.update(format=99))
    with pytest.raises(VggdError, match=f"config.json.*{later}"):
        Reconstructor.load(own_run)


def test_a_misspelt_setting_is_named(own_run, tmp_path):
    config = own_run / "config.yml"
    config.write_text(config.read_text().replace("weight_decay:", "weight_decoy:"))
    with pytest.raises(SystemExit, match="unknown setting 'weight_decoy'"):
        ns_eval(own_run, tmp_path / "scores.json")


def test_small_photos_are_taken_at_their_own_size_only_by_a_model_that_says_so():
    config = replace(read_model_config(find_model("bundled")), resolution=(224, 400), least_pixels=112 * 200)
    sizes = [config.size_for(16 / 9, height * width) for height, width in ((900, 1600), (144, 256), (36, 64))]
    assert sizes == [(224, 400), (144, 256), (112, 200)]
    assert replace(config, least_pixels=None).size_for(16 / 9, 144 * 256) == (224, 400)
