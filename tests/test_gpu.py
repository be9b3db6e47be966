"""Run with `pytest tests/test_gpu.py`. These need no nerfstudio, dataset or download."""

import math
from dataclasses import replace

import pytest
import torch

from benchmarks import seeded
from tests.scenes import cloud, decibels, ring, values_and_gradients
from tests.tiny import open_data, tiny_recipe
from vggd_ns import Gaussians, Reconstructor, render
from vggd_ns.evaluation.scoring import predict, score
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.network.heads.sampling import sample_and_mix
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.runs.model_folder import ModelCard, save_model
from vggd_ns.training.learner import Learner

pytestmark = pytest.mark.gpu
CUDA, CPU = torch.device("cuda"), torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded_vgg(tmp_path, monkeypatch):
    monkeypatch.setenv("VGGD_VGG16", str(seeded.write(tmp_path / "vgg.safetensors", seeded.vgg_shapes())))


@pytest.mark.parametrize(("seed", "size"), [(0, 0.3), (1, 0.03), (2, 1.0)])
def test_gsplat_matches_the_cpu_rasteriser_in_values_and_gradients(seed, size):
    gaussians, cameras = cloud(2000, seed, size), ring(3, 70, 100)
    ours, theirs = (values_and_gradients(render, gaussians.to(device), cameras) for device in (CPU, CUDA))
    assert decibels(ours[0][0], theirs[0][0]) > 60
    for a, b in zip(ours[0] + ours[1], theirs[0] + theirs[1]):
        assert (a - b).norm() < 0.01 * a.norm()


def test_none_hidden_and_broken_gaussians_are_harmless():
    behind = replace(cloud(5), means=torch.tensor([[-5.0, 0, 0]] * 5))
    broken = replace(cloud(5), means=torch.full((5, 3), math.nan))
    for gaussians in (cloud(0), behind, Gaussians.cat([behind, broken])):
        values, gradients = values_and_gradients(render, gaussians.to(CUDA), ring(1))
        assert not any(tensor.any() for tensor in values + gradients)


def test_a_world_kilometres_away_renders_alike():
    gaussians, offset = cloud(2000).to(CUDA), torch.tensor([6000.0, -7000, 100])
    moved = replace(gaussians, means=gaussians.means + offset.to(CUDA))
    assert decibels(render(moved, ring().shifted(offset)).rgb, render(gaussians, ring()).rgb) > 45


@pytest.mark.parametrize(("heads", "points", "channels"), [(8, 32, 16), (3, 6, 5)])
def test_fused_sampling_matches_grid_sample(heads, points, channels):
    torch.manual_seed(0)
    inputs = (
        torch.randn(9, 13, heads, channels),
        torch.rand(101, heads, points, 2) * 17 - 2,
        torch.rand(101, heads, points),
    )
    results, seed = [], torch.randn(101, heads, channels)
    for device in (CPU, CUDA):
        leaves = [tensor.to(device, copy=True).requires_grad_() for tensor in inputs]
        mixed = sample_and_mix(*leaves, MemoryConfig())
        results.append([tensor.cpu() for tensor in (mixed, *torch.autograd.grad(mixed, leaves, seed.to(device)))])
    torch.testing.assert_close(results[1], results[0], atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("weights", ["tiny_vggt", "tiny_dino"])
def test_a_step_in_bfloat16_agrees_with_the_cpu_and_training_lowers_the_loss(weights, street, request):
    recipe, bin = tiny_recipe(request.getfixturevalue(weights)), open_data(street, (32, 56)).for_training().load(0)
    recipe.loss.lpips, recipe.network.volume.dropout, recipe.training.rate = 0.05, 0, 2e-3
    cpu, gpu = (Learner(Vggd.build(recipe.network, device), recipe.training, recipe.loss, 40) for device in (CPU, CUDA))
    assert gpu.network.config.dtype(CUDA) == torch.bfloat16
    expected, reports = cpu.step(0, [bin]), [gpu.step(step, [bin]) for step in range(30)]
    assert reports[0].terms == pytest.approx(expected.terms, rel=0.05, abs=1e-4)
    assert reports[0].gradient_norm == pytest.approx(expected.gradient_norm, rel=0.15)
    assert reports[-1].terms["depth"] < 0.9 * reports[0].terms["depth"] and not gpu.non_finite


def test_a_saved_model_scores_and_reconstructs_alike_on_both_devices(tiny_vggt, street, tmp_path):
    config, bin = tiny_recipe(tiny_vggt).network, open_data(street, (32, 56)).for_scoring().load(0)
    network = Vggd.build(config, CUDA)
    save_model(tmp_path, network, ModelCard(config, network.backbone.fingerprint, (32, 56), 16 / 9, "lidar"), 0)
    scores, pictures = [], []
    for device in (CPU, CUDA):
        reconstructor, own = Reconstructor.load(tmp_path, device), bin.to(device)
        scores.append(score(own, predict(reconstructor.network, own), Lpips(device)).values)
        gaussians = reconstructor(own.context.images, own.context.cameras)
        pictures.append(render(gaussians, own.context.cameras).rgb.cpu())
        gaussians.save_ply(tmp_path / "scene.ply")
    assert scores[1] == pytest.approx(scores[0], rel=0.03, abs=0.01)
    assert decibels(*pictures) > 30
