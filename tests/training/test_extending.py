"""The examples of docs/extending.md, as they stand there."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.scenes import FACING_X
from tests.tiny import open_data, same_weights, tiny_recipe
from vggd_ns import Reconstructor, VggdError, open_drives
from vggd_ns.data.sources.table import SOURCES
from vggd_ns.network import Vggd
from vggd_ns.network.backbones.loading import BackboneConfig
from vggd_ns.runs.model_folder import ModelConfig, save_model
from vggd_ns.training.learner import Learner

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def my_parts(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    (tmp_path / "my_parts.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    monkeypatch.syspath_prepend(tmp_path)
    sources = list(SOURCES)
    yield
    SOURCES[:] = sources
    sys.modules.pop("my_parts", None)


def test_the_backbone_trains_frozen_and_its_model_loads_only_with_trust(tiny_dino, street, tmp_path):
    weights, recipe, bin = (
        tmp_path / "resnet.safetensors",
        tiny_recipe(tiny_dino),
        open_data(street).for_training().load(0),
    )
    published = timm.create_model("resnet18").state_dict()
    save_file(published, weights)
    recipe.network.backbone = BackboneConfig("my_parts:ResNet", str(weights))
    network = Vggd.build(recipe.network, CPU, trust_code=True)
    assert Learner(network, recipe.training, recipe.loss, 10).step(0, [bin]).gradient_norm > 0
    assert same_weights(network.backbone.net.state_dict(), published)

    save_model(tmp_path, network, ModelConfig(recipe.network, network.backbone.fingerprint, (16, 32), 2, "lidar"), 0)
    del sys.modules["my_parts"]
    with pytest.raises(VggdError, match=r"my_parts:ResNet.*trust_code=True"):
        Reconstructor.load(tmp_path, CPU)
    assert "my_parts" not in sys.modules
    loaded = Reconstructor.load(tmp_path, CPU, trust_code=True).network
    torch.testing.assert_close(loaded(bin.context).depth, network.eval()(bin.context).depth)


@pytest.mark.parametrize(
    ("part", "kind", "module"),
    [("neck", "LinearNeck", "neck"), ("pixel", "ConvHead", "pixel_head"), ("volume", "ConvHead", "volume_head")],
)
def test_a_neck_or_head_trains_and_its_model_loads_only_with_trust(part, kind, module, tiny_dino, street, tmp_path):
    recipe, bin = tiny_recipe(tiny_dino), open_data(street, cameras=("CAM_FRONT",)).for_training().load(0)
    getattr(recipe.network, part).kind = f"my_parts:{kind}"
    network = Vggd.build(recipe.network, CPU, trust_code=True)
    mine = getattr(network, module)
    first = {name: tensor.clone() for name, tensor in mine.state_dict().items()}
    recipe.training.weight_decay = 0
    Learner(network, recipe.training, recipe.loss, 10).step(0, [bin])
    assert type(mine).__name__ == kind and not same_weights(mine.state_dict(), first)

    save_model(tmp_path, network, ModelConfig(recipe.network, network.backbone.fingerprint, (16, 32), 2, "lidar"), 0)
    del sys.modules["my_parts"]
    with pytest.raises(VggdError, match=rf"{part}.*my_parts:{kind}.*trust_code=True"):
        Reconstructor.load(tmp_path, CPU)
    assert "my_parts" not in sys.modules
    loaded = Reconstructor.load(tmp_path, CPU, trust_code=True).network
    found, expected = (one.infer(bin.context).gaussians().tensors for one in (loaded, network.eval()))
    torch.testing.assert_close(found, expected)

    getattr(recipe.network, part).kind = "my_parts:ResNet"
    with pytest.raises(VggdError, match=r"is not a .*Derive it from"):
        Vggd.build(recipe.network, CPU, trust_code=True)


def test_the_loss_term_is_weighted_logged_and_followed(tiny_dino, street):
    recipe, bin, reports = tiny_recipe(tiny_dino), open_data(street).for_training().load(0), []
    for term in ("my_parts:smooth_depth", "my_parts:smooth_depth=1000"):
        recipe.loss.extra = (term,)
        reports.append(Learner(Vggd.build(recipe.network, CPU), recipe.training, recipe.loss, 10).step(0, [bin]))
    assert reports[1].terms["smooth_depth"] == pytest.approx(1000 * reports[0].terms["smooth_depth"])
    assert reports[1].gradient_norm > 3 * reports[0].gradient_norm


def test_the_source_gives_frames_and_bins(tmp_path):
    folder, count = tmp_path / "clips" / "clip", 30
    (folder / "images").mkdir(parents=True)
    poses = np.tile(FACING_X.numpy(), (count, 1, 1))
    poses[:, 0, 3] = np.arange(count)
    intrinsics = np.array([[50.0, 0, 32], [0, 50, 16], [0, 0, 1]])
    np.savez(folder / "clip.npz", microseconds=100_000 * np.arange(count), camera_to_world=poses, intrinsics=intrinsics)
    for number in range(count):
        Image.new("RGB", (64, 32), (8 * number, 0, 0)).save(folder / "images" / f"{number}.png")

    __import__("my_parts")
    frame = open_drives(folder.parent)["clip"][3]
    assert int(frame.images[0][0, 0, 0]) == 24 and frame.cameras[0].positions.tolist() == [[3, 0, 0]]
    bin = open_data(folder.parent, depth_reference="none").for_training().load(0)
    assert float((bin.end.cameras.positions - bin.start.cameras.positions)[0, 0]) == pytest.approx(4)
