from dataclasses import replace
from random import Random

import pytest
import torch

from tests.scenes import ring
from vggd_ns import Reconstructor
from vggd_ns.geometry import Views
from vggd_ns.network import Vggd
from vggd_ns.runs.model_folder import find_model, read_model_config, read_weights, save_model
from vggd_ns.support.errors import VggdError
from vggd_ns.synthetic import SyntheticSample
from vggd_ns.synthetic.rigs import FARTHEST
from vggd_ns.training.bundled.__main__ import train
from vggd_ns.training.bundled.augmentation import augmented_views
from vggd_ns.training.bundled.depth_loss import depth_loss
from vggd_ns.training.bundled.output import Output
from vggd_ns.training.bundled.recipe import (
    DepthLossConfig,
    DepthPhase,
    HeadsPhase,
    PhotometricConfig,
    Recipe,
    SamplesConfig,
    SkyConfig,
)
from vggd_ns.training.bundled.sky import segmented_sky

RECIPE = Recipe(
    DepthPhase(steps=3, views=2, uses=2, pool=1),
    HeadsPhase(steps=2, lpips=0, cameras=((1, 1),)),
    SamplesConfig(sizes=((24, 40), (16, 48)), real_share=0.5),
    resolution=(24, 40),
)


@pytest.fixture
def start(tiny_dino, tmp_path):
    """The bundled model's network, untrained, with a tiny backbone and volume."""
    config = replace(read_model_config(find_model("bundled")), trained_on=None)
    config.network.backbone.weights = str(tiny_dino)
    config.network.volume.grid, config.network.shell = (8, 8, 2), 50
    network = Vggd.build(config.network, torch.device("cpu"))
    save_model(tmp_path / "start", network, replace(config, backbone_checksum=network.backbone.fingerprint), step=10)
    return str(tmp_path / "start")


def test_real_views_teach_scale_at_their_own_weight():
    views = SyntheticSample(Random(1), (32, 48)).frame()
    views = replace(views, depth=views.depth.clamp(1, 100))
    sparse = replace(views, depth=views.depth * (torch.arange(32) % 4 == 0)[:, None])
    both, config = Views.cat([views, sparse]), DepthLossConfig(scale=0.5, real_scale=0.25)
    truth = views.depth.expand(2, -1, -1)
    assert depth_loss(truth, both, config).tolist() == [0, 0]
    assert depth_loss(1.3 * truth, both, config).tolist() == pytest.approx([0.5 * 0.3, 0.25 * 0.3], abs=1e-5)


def test_the_sky_is_labelled_across_a_wire_and_a_wall_of_its_colour_with_returns_is_not():
    image, depth = torch.tensor([0.5, 0.6, 0.8])[None, :, None, None].repeat(1, 1, 60, 80), torch.zeros(1, 60, 80)
    image[..., 10, :], depth[0, 10, 5] = 0, 9
    image[..., 36:44] = 0.1
    depth[:, 20, 44::4] = 12
    sky = segmented_sky(Views(image, ring(1, 60, 80), None, depth), SkyConfig())[0]
    assert sky[:25, :34].all() and not sky[:, 36:].any() and not sky[35:].any()


def test_augmentation_changes_each_view_and_keeps_the_road_where_it_is():
    views = Views.cat([SyntheticSample(Random(1), (32, 48)).frame()] * 2)
    heights = views.cameras.unproject(views.depth)[..., 2]
    flips = set()
    for seed in range(6):
        changed = augmented_views(views, PhotometricConfig(), Random(seed))
        flipped = not changed.depth.equal(views.depth)
        flips.add(flipped)
        images = views.images.flip(-1) if flipped else views.images
        found = changed.cameras.unproject(changed.depth)[..., 2]
        torch.testing.assert_close(found, heights.flip(-1) if flipped else heights, atol=1e-3, rtol=0)
        assert torch.corrcoef(torch.stack([changed.images[0].flatten(), images[0].flatten()]))[0, 1] > 0.9
        assert not changed.images[0].equal(changed.images[1])
    assert flips == {True, False}


def test_the_command_trains_depth_then_the_heads_and_resumes_to_the_same_weights(start, street, tmp_path, monkeypatch):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train(start, street, whole, RECIPE, "cpu")

    save, states = Output.save_checkpoint, {}

    def save_and_stop(self, step, network, optimizer):
        save(self, step, network, optimizer)
        states[step] = {name: value.clone() for name, value in network.trained_state().items()}
        if step in (1, 4):
            raise KeyboardInterrupt

    monkeypatch.setattr(Output, "save_checkpoint", save_and_stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(start, street, broken, RECIPE, "cpu", save_every=1)
    train(start, street, broken, RECIPE, "cpu", save_every=1, depth_factor=0.9)

    def changed(first, last):
        return {".".join(name.split(".")[:2]) for name in first if not first[name].equal(last[name])}

    depth_parts = {"neck.geometry", "neck.guide", "neck.road"}
    assert changed(states[1], states[3]) == depth_parts
    heads = changed(states[3], states[5])
    assert {"neck.appearance", "pixel_head.output"} <= heads and not depth_parts & heads
    (weights, step), (resumed, _) = (read_weights(folder / "model") for folder in (whole, broken))
    assert step == 15 and not changed(weights, resumed)
    assert {value.dtype for value in weights.values() if value.is_floating_point()} == {torch.float16}

    views = SyntheticSample(Random(1), (24, 40)).frame()
    plain, nearer = (Reconstructor.load(folder, device="cpu") for folder in (whole, broken))
    assert plain.model_config.trained_on.encrypted and not plain.model_config.trained_on.complete
    assert (nearer.network.infer(views).depth / plain.network.infer(views).depth).median() == pytest.approx(0.9, 0.01)

    with pytest.raises(VggdError, match="another seed"):
        train(start, street, whole, replace(RECIPE, seed=1), "cpu")


def test_the_command_replaces_no_model_but_its_own(start, street, tmp_path):
    (tmp_path / "run" / "model").mkdir(parents=True)
    with pytest.raises(VggdError, match="no checkpoint to resume"):
        train(start, street, tmp_path / "run", RECIPE, "cpu")


def test_the_bundled_model_is_small_and_names_its_training_scenes():
    assert read_model_config(find_model("bundled")).trained_on
    assert sum(path.stat().st_size for path in find_model("bundled").iterdir()) < 10e6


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
