from dataclasses import replace
from random import Random

import pytest
import torch

from vggd_ns import Reconstructor
from vggd_ns.runs.model_folder import find_model, load_model
from vggd_ns.synthetic import SyntheticSample
from vggd_ns.synthetic.rigs import FARTHEST
from vggd_ns.training.bundled import __main__ as command
from vggd_ns.training.bundled.depth import depth_loss
from vggd_ns.training.bundled.recipe import DepthPhase, HeadsPhase, for_real_roads, network_config


def test_the_depth_loss_takes_scale_only_from_dense_depth():
    views = SyntheticSample(Random(1), (32, 48)).frame()
    assert depth_loss(views.depth, views) == 0 and depth_loss(1.3 * views.depth, views) > 0.1
    sparse = replace(views, depth=views.depth * (torch.arange(32) % 4 == 0)[:, None] * (views.depth < FARTHEST))
    assert depth_loss(1.3 * views.depth, sparse) < 1e-5


def test_the_command_trains_depth_and_then_only_the_heads(street, tiny_dino, tmp_path, monkeypatch):
    config = network_config()
    config.backbone.weights = str(tiny_dino)
    monkeypatch.setattr(command, "network_config", lambda: config)
    command.train(street, tmp_path, DepthPhase(steps=1, real_share=0.5), HeadsPhase(steps=2, real_share=0.5, lpips=0))
    first, last = (load_model(tmp_path / name, torch.device("cpu"))[0].trained_state() for name in ("depth", "model"))
    changed = {".".join(name.split(".")[:2]) for name in first if not first[name].equal(last[name])}
    assert {"neck.appearance", "pixel_head.output"} <= changed and not {"neck.geometry", "neck.road"} & changed


def test_the_bundled_model_is_small_and_is_the_recipes():
    card = Reconstructor.load(device="cpu").model_config
    assert card.network == for_real_roads(network_config()) and card.trained_on
    assert sum(path.stat().st_size for path in find_model("bundled").iterdir()) < 12e6


@pytest.mark.parametrize("size", [(112, 200), (96, 320), (128, 176)])
def test_the_bundled_model_knows_depth_and_sky_on_new_roads_and_rigs(size):
    network, errors, skies = Reconstructor.load(device="cpu").network, [], []
    for seed in range(4):
        views = SyntheticSample(Random(f"test {seed} {size}"), size).frame()
        with torch.no_grad():
            depth = network(views).depth
        errors.append((depth / views.depth - 1).abs()[views.valid() & (views.depth < 60)].median())
        skies.append(depth[views.depth >= FARTHEST])
    assert torch.stack(errors).mean() < 0.25 and torch.cat(skies).median() > 100
