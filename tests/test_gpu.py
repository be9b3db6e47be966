"""These need a GPU, and no nerfstudio, dataset or download. test_gpu_paths.py runs some on a simulated one."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from benchmarks import seeded
from tests.scenes import cloud, decibels, ring, values_and_gradients
from tests.tiny import open_data, tiny_recipe
from vggd_ns import Gaussians, Reconstructor, open_drives, render
from vggd_ns.evaluation.scoring import predict, score
from vggd_ns.export.replay.drive import Replayer
from vggd_ns.export.replay.plan import Settings
from vggd_ns.export.replay.planning import plan_for
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.network.heads.norm import GroupNorm
from vggd_ns.network.heads.sampling import fused_error
from vggd_ns.rendering import require_gsplat
from vggd_ns.runs.model_folder import ModelConfig, save_model
from vggd_ns.support.files import home
from vggd_ns.synthetic import TrafficStreet
from vggd_ns.training.learner import Learner

pytestmark = pytest.mark.gpu
CUDA, CPU = torch.device("cuda"), torch.device("cpu")


USERS_HOME = home()
"""Before the tests get a home of their own."""


@pytest.fixture(scope="module", autouse=True)
def built_gsplat():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VGGD_HOME", str(USERS_HOME))  # where `vggd setup` left its build
        require_gsplat(CUDA)


@pytest.fixture(scope="module", autouse=True)
def seeded_vgg(tmp_path_factory):
    path = seeded.write(tmp_path_factory.mktemp("vgg") / "vgg.safetensors", seeded.vgg_shapes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VGGD_VGG16", str(path))
        yield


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
    pytest.importorskip("triton", minversion="3")
    assert fused_error(CUDA, heads, points, channels) < 1e-4


@pytest.mark.parametrize("single_group", [True, False])
def test_group_norm_of_full_size_maps_matches_torchs(single_group):
    torch.manual_seed(0)
    norm = GroupNorm(128, single_group).to(CUDA)
    maps = (torch.randn(2, 128, 224, 400, device=CUDA) + 1).to(torch.bfloat16, memory_format=torch.channels_last)
    seed = torch.randn_like(maps) + maps
    maps.requires_grad_()
    ours = norm(maps)
    theirs = torch.nn.functional.group_norm(maps.float(), norm.num_groups, norm.weight, norm.bias, norm.eps)
    found, expected = ([out, *torch.autograd.grad(out, (maps, norm.weight), seed.to(out))] for out in (ours, theirs))
    for a, b in zip(found, expected):
        assert (a.float() - b.float()).norm() < 0.02 * b.float().norm()


def test_a_tensor_on_the_wrong_device_is_an_error():
    """The tests below rely on this, also on a simulated GPU."""
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3, device=CUDA) + torch.ones(3)


def bundled_like(weights):
    """The lite recipe with every optional part."""
    recipe = tiny_recipe(weights)
    recipe.network.neck.road.width = 8 if "dino" in weights.name else 0
    recipe.network.volume.dropout = 0
    recipe.loss.lpips = 0.05
    return recipe


@pytest.mark.parametrize("weights", ["tiny_vggt", "tiny_dino"])
def test_a_step_agrees_with_the_cpu(weights, street, request):
    recipe, bin = bundled_like(request.getfixturevalue(weights)), open_data(street).for_training().load(0)
    recipe.loss.views = 2
    cpu, gpu = (Learner(Vggd.build(recipe.network, device), recipe.training, recipe.loss, 40) for device in (CPU, CUDA))
    expected, found = cpu.step(0, [bin]), gpu.step(0, [bin.to(gpu.network.device)])
    assert found.terms == pytest.approx(expected.terms, rel=0.05, abs=1e-4)
    assert found.gradient_norm == pytest.approx(expected.gradient_norm, rel=0.15)
    assert found.depth_ratio == pytest.approx(expected.depth_ratio, rel=0.05)


def test_a_step_syncs_only_for_gsplat_and_for_its_report(tiny_vggt, street):
    recipe, bin = bundled_like(tiny_vggt), open_data(street).for_training().load(0)
    learner = Learner(Vggd.build(recipe.network, CUDA), recipe.training, recipe.loss, 40)
    learner.step(0, [bin])
    learner.step(0, [bin])  # It captures the backbone.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            learner.step(1, [bin])
        finally:
            torch.cuda.set_sync_debug_mode("default")
    syncs = [f"{one.filename}:{one.lineno}" for one in caught if "called a synchronizing" in str(one.message)]
    assert 1 <= len(syncs) <= 12, syncs


@pytest.mark.parametrize("weights", ["tiny_vggt", "tiny_dino"])
def test_training_lowers_the_loss(weights, street, request):
    recipe, bin = bundled_like(request.getfixturevalue(weights)), open_data(street, (32, 56)).for_training().load(0)
    recipe.training.rate = 2e-3
    learner = Learner(Vggd.build(recipe.network, CUDA), recipe.training, recipe.loss, 40)
    errors = [learner.step(step, [bin]).terms["depth"] for step in range(30)]
    assert errors[-1] < 0.9 * errors[0] and not learner.non_finite


@pytest.fixture(scope="module")
def on_both(tiny_dino, tmp_path_factory):
    """One model, saved from the GPU, and loaded on each device."""
    config, folder = bundled_like(tiny_dino).network, tmp_path_factory.mktemp("model")
    network = Vggd.build(config, CUDA)
    save_model(folder, network, ModelConfig(config, network.backbone.fingerprint, (16, 32), 16 / 9, "lidar"), 0)
    return [Reconstructor.load(folder, device) for device in (CPU, CUDA)]


def test_a_saved_model_scores_alike_on_both_devices(on_both, street):
    scores = []
    for reconstructor in on_both:
        device = reconstructor.network.device
        bin = open_data(street).for_scoring().load(0).to(device)
        scores.append(score(bin, predict(reconstructor.network, bin), Lpips(device)).values)
    assert scores[1] == pytest.approx(scores[0], rel=0.03, abs=0.01)


@pytest.mark.parametrize("stages", [False, True])
def test_a_reconstruction_is_alike_on_both_devices(on_both, street, stages, tmp_path):
    frame = open_drives(street)["street-0"][2]
    masks = torch.ones(len(frame.images), *frame.cameras[0].size, dtype=torch.bool)
    masks[:, -8:] = False
    points, pictures = frame.points if stages else None, []
    for reconstructor in on_both:
        gaussians = reconstructor(frame.images, frame.cameras, masks, points=points, detail=stages)
        assert gaussians.device.type == reconstructor.network.device.type
        pictures.append(render(gaussians, frame.cameras[0]).rgb.cpu())
        gaussians.save_ply(tmp_path / "scene.ply")
    assert decibels(*pictures) > 28


def test_a_replayed_frame_is_alike_on_both_devices(on_both, street):
    drives, pictures = open_drives(street, cameras=("CAM_FRONT", "CAM_FRONT_LEFT")), []
    plan, drive = plan_for(drives, ["street-0"], Settings(left=0.5, scale=2), None), drives["street-0"]
    for reconstructor in on_both:
        with ThreadPoolExecutor(1) as pool:
            replayer = Replayer(reconstructor, plan, drive.name, pool)
            _, view = next(replayer.novel_views(drive[5], *replayer.ask_for(5)))
        assert view.rgb.device.type == reconstructor.network.device.type
        pictures.append(view.rgb.cpu())
    assert decibels(*pictures) > 25


def test_a_drive_is_alike_on_both_devices(on_both, tmp_path):
    street = TrafficStreet(31, frames=3)
    frames = [
        replace(frame, shots=frame.shots[:1], odd_rig=True)
        for frame in street.write(tmp_path / "traffic", size=(36, 64))
    ]
    frame, views = frames[1], []
    for reconstructor in on_both:
        scene = reconstructor.drive(frames, steps=12, checkpoints=tmp_path / reconstructor.network.device.type)
        scene.save(tmp_path / "scene.vggd")
        scene.at(frame.time).save(tmp_path / "scene.ply")
        views.append(scene.render(frame.cameras, frame.time))
        assert views[-1].rgb.device.type == reconstructor.network.device.type
    assert decibels(*(view.rgb.cpu() for view in views)) > 25
    for name in ("instances", "unseen"):
        assert torch.eq(*(getattr(view, name).cpu() for view in views)).float().mean() > 0.95
