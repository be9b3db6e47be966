import math
from dataclasses import replace

import pytest
import torch

from tests.scenes import decibels
from tests.tiny import open_data, same_weights, tiny_recipe
from vggd_ns import VggdError, render
from vggd_ns.data.augmentation import mirrored
from vggd_ns.geometry import Bin
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.synthetic import Street
from vggd_ns.training.learner import Learner
from vggd_ns.training.losses import Loss, LossConfig, ScaleWarmupConfig, open_sky
from vggd_ns.training.schedule import Progress

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def bin(street):
    return open_data(street).for_training().load(0)


@pytest.fixture(scope="module")
def lpips():
    return Lpips(CPU)


def terms_and_gradient(recipe, bin, lpips=None, step=0):
    network = Vggd.build(recipe.network, CPU).eval()
    loss = Loss(recipe.loss, recipe.network.volume.cuboid, lpips, torch.float32)
    terms = loss.backward(network(bin.context), bin, Progress(step, 100))
    gradients = [parameter.grad.flatten() for parameter in network.parameters() if parameter.grad is not None]
    return {name: float(value) for name, value in terms.items()}, torch.cat(gradients)


def test_the_loss_equals_its_plain_formula_in_value_and_gradient(tiny_vggt, bin, lpips):
    recipe, target = tiny_recipe(tiny_vggt), bin.target
    recipe.loss = LossConfig(sky=0)
    terms, gradient = terms_and_gradient(recipe, bin, lpips)

    network = Vggd.build(recipe.network, CPU).eval()
    scene, known = network(bin.context), target.depth > 0
    whole, volume = (render(part, target.cameras) for part in (scene.gaussians(), scene.volume))
    inside = recipe.network.volume.cuboid.inside(target.cameras.unproject(target.depth))
    expected = {
        "color": (whole.rgb - target.images).square().mean(),
        "lpips": 0.05 * lpips(whole.rgb, target.images).mean(),
        "depth": 0.01 * (whole.depth - target.depth)[known].abs().mean(),
        "volume_color": ((volume.rgb - target.images).square().mean(1) * inside)[known].mean(),
        "volume_depth": 0.01 * ((volume.depth - target.depth) * inside)[known].abs().mean(),
        "scale_warmup": 0.01 * (scene.depth - target.depth[12:])[known[12:]].abs().mean(),
    }
    sum(expected.values()).backward()
    assert terms == pytest.approx({name: value.item() for name, value in expected.items()}, rel=1e-4)
    plain = torch.cat([parameter.grad.flatten() for parameter in network.parameters() if parameter.grad is not None])
    assert (gradient - plain).norm() < 1e-3 * plain.norm()


def test_saving_memory_changes_nothing_beyond_rounding(tiny_vggt, bin, lpips):
    results = []
    for memory, views in ((MemoryConfig(False, 10**9, 10**9), 18), (MemoryConfig(True, 100, 30), 4)):
        recipe = tiny_recipe(tiny_vggt)
        recipe.network.memory, recipe.loss = memory, LossConfig(views_at_once=views)
        results.append(terms_and_gradient(recipe, bin, lpips))
    assert results[1][0] == pytest.approx(results[0][0], rel=1e-4)
    assert (results[1][1] - results[0][1]).norm() < 5e-3 * results[0][1].norm()


def test_phases_last_the_lesser_of_their_length_and_their_share(tiny_vggt, bin):
    recipe = tiny_recipe(tiny_vggt)
    names = {step: set(terms_and_gradient(recipe, bin, step=step)[0]) for step in (19, 20, 89, 90)}
    assert names[19] - names[20] == {"scale_warmup"} and names[89] - names[90] == {"volume_color", "volume_depth"}
    assert Progress(1999, 100_000).in_first(2000, 0.2) and not Progress(2000, 100_000).in_first(2000, 0.2)
    rates = [Progress(step, 100_001).learning_rate(1e-4, 1e-6, 1000) for step in (0, 999, 50_500, 100_000)]
    assert rates == pytest.approx([1e-7, 1e-4, 5.05e-5, 1e-6])
    assert Progress(9, 100).learning_rate(1, 0, 1000) == 1


def test_the_cars_body_enters_no_loss(tiny_dino, bin, lpips):
    masks = torch.ones_like(bin.target.valid())
    masks[:, 12:] = False
    recipe, results = tiny_recipe(tiny_dino), []
    recipe.loss.lpips = 0.05
    for body in (0.0, 1.0):
        images, depth = (
            bin.target.images.masked_fill(~masks[:, None], body),
            bin.target.depth.masked_fill(~masks, 9 * body),
        )
        torch.manual_seed(0)
        target = replace(bin.target, images=images, depth=depth, masks=masks)
        results.append(terms_and_gradient(recipe, Bin(bin.name, target[:6], target[12:], target[6:12]), lpips)[0])
    assert results[0] == results[1]


def test_what_is_pulled_far_is_mostly_sky_or_far(street):
    dataset = open_data(street, (72, 128))
    context, shots = dataset.for_training().load(0).context, dataset.source.train.frames_of(0)[1].shots
    sky = torch.stack([torch.from_numpy(Street(0).see(shot.camera)[1]) > 60 for shot in shots])
    pulled = open_sky(context, context.depth)
    assert pulled.sum() > 500 and sky[pulled].float().mean() > 0.85


def test_a_mirrored_bin_is_a_true_picture_of_the_mirrored_world(bin):
    views = mirrored(bin.target)
    points, flipped = (own.cameras.unproject(own.depth) for own in (bin.target, views))
    torch.testing.assert_close(flipped.flip(2), points * torch.tensor([1, -1, 1]), atol=1e-3, rtol=0)
    assert (torch.linalg.det(views.cameras.rotations) > 0).all() and decibels(
        views.images.flip(-1), bin.target.images
    ) > 99


def test_non_finite_steps_change_nothing_are_counted_and_in_a_string_stop_the_run(tiny_dino, bin):
    recipe = tiny_recipe(tiny_dino)
    learner = Learner(Vggd.build(recipe.network, CPU), recipe.training, recipe.loss, 100)
    poisoned = bin.map(lambda views: replace(views, images=views.images * math.nan))
    before = {name: value.clone() for name, value in learner.network.trained_state().items()}
    learner.step(0, [poisoned])
    assert learner.non_finite == 1 and same_weights(before, learner.network.trained_state())
    learner.step(1, [bin])
    assert not same_weights(before, learner.network.trained_state())
    for step in range(2, 11):
        learner.step(step, [poisoned])
    with pytest.raises(VggdError, match="10 steps in a row"):
        learner.step(11, [poisoned])


def test_a_scale_warmup_of_no_length_lasts_the_whole_run(tiny_dino, bin):
    recipe = tiny_recipe(tiny_dino)
    recipe.loss.scale_warmup = ScaleWarmupConfig(steps=None)
    assert "scale_warmup" in terms_and_gradient(recipe, bin, step=99)[0]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (("math.sqrt",), "not an import path"),
        (("math:pi",), "must be module:function"),
        (("math:sqrt=heavy",), "must be module:function"),
        (("math:sqrt", "cmath:sqrt"), "Two loss terms are named sqrt"),
        (("builtins:slice",), "a tensor of one number, not slice"),
    ],
)
def test_a_faulty_loss_term_is_refused(tiny_dino, bin, extra, cause):
    recipe = tiny_recipe(tiny_dino)
    recipe.loss.extra = extra
    with pytest.raises(VggdError, match=cause):
        terms_and_gradient(recipe, bin)
