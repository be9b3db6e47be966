"""CUDA graphs, threads and memory. These need a GPU; test_gpu_paths.py runs them on a simulated one."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from tests.scenes import ring
from tests.test_gpu import built_gsplat  # noqa: F401
from tests.tiny import open_data, tiny_recipe
from vggd_ns.geometry import Views
from vggd_ns.network import Vggd, graphs
from vggd_ns.network.graphs import GraphCache
from vggd_ns.training.learner import Learner

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


def small_recipe(weights):
    recipe = tiny_recipe(weights)
    recipe.network.pixel = replace(recipe.network.pixel, widths=(8,), key_strides=(8,))
    recipe.network.volume = replace(recipe.network.volume, layers=2, dropout=0)
    recipe.network.neck.road.width = 8 if "dino" in weights.name else 0
    recipe.loss.views = 1
    return recipe


def frame(seed):
    """Another picture and mask, from a rig that has moved by centimetres."""
    generator = torch.Generator().manual_seed(seed)
    cameras = ring(2, 16, 24).shifted(0.03 * torch.rand(3, generator=generator))
    return Views(
        torch.rand(2, 3, 16, 24, generator=generator), cameras, torch.rand(2, 16, 24, generator=generator) > 0.1
    )


@torch.no_grad()
def assert_as_eager(found, network, views):
    """A GPU adds in no fixed order, which bfloat16 may round apart."""
    pairs = zip(*((one.depth, one.features, *one.gaussians().tensors) for one in (found, network(views))))
    for a, b in pairs:
        assert (a.float() - b.float()).norm() <= 5e-3 * b.float().norm()


@pytest.fixture
def replays(monkeypatch):
    made, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: made.append(id(graph)) or replay(graph))
    return made


@pytest.fixture
def network(tiny_dino):
    return Vggd.build(small_recipe(tiny_dino).network, CUDA).eval()


def test_threads_may_make_their_first_linalg_call_together_and_share_one_graph(network, replays):
    def work(seed):
        torch.linalg.inv(torch.eye(3, device=CUDA))
        return network.infer(frame(seed))

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, range(3)))
    assert len(replays) == 2 and len(set(replays)) == 1
    for seed, result in enumerate(results):
        assert_as_eager(result, network, frame(seed))


def test_a_repeated_call_is_replayed_without_a_host_sync_and_leaves_earlier_results_alone(tiny_vggt, replays):
    network = Vggd.build(small_recipe(tiny_vggt).network, CUDA).eval()
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):  # Neither may leave its mark on the graph.
        network.infer(frame(0))
        earlier = network.infer(frame(1))
    same_rig = replace(frame(2), cameras=frame(1).cameras)
    torch.cuda.set_sync_debug_mode("error")
    try:
        later = network.infer(same_rig)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(replays) == 2
    assert_as_eager(earlier, network, frame(1))
    assert_as_eager(later, network, same_rig)


def test_a_graph_follows_the_weights_and_stands_aside_for_hooks(network, replays):
    before = network.infer(frame(0))
    network.infer(frame(0))
    state = {name: value + 0.02 for name, value in network.trained_state().items()}
    network.load_trained_state(state, network.backbone.fingerprint, "test")
    changed = network.infer(frame(0))
    assert len(replays) == 2 and not changed.depth.allclose(before.depth, rtol=0.01)
    assert_as_eager(changed, network, frame(0))

    network.pixel_head.output.bias = torch.nn.Parameter(network.pixel_head.output.bias.detach() + 1)
    assert_as_eager(network.infer(frame(0)), network, frame(0))
    calls = []
    network.neck.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        network.infer(frame(0))
    assert len(calls) == 2


def doubled(values):
    return 2 * values


def test_few_graphs_are_kept_and_a_copy_starts_with_none(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    cache, module = GraphCache(), torch.nn.Identity()
    for length in (1, 1, 2, 2, 3, 3, 3):
        assert cache.run(doubled, (torch.ones(length, device=CUDA),), module, None).tolist() == [2] * length
    assert len(cache) == 2 and len(copy.deepcopy(cache)) == 0


def test_a_capture_that_fails_is_named_once_and_the_results_stay_right(capsys):
    def fails_in_capture(values):
        result = doubled(values)
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("not capturable")
        return result

    cache = GraphCache()
    for value in range(3):
        values = torch.full((2,), value, device=CUDA)
        assert cache.run(fails_in_capture, (values,), torch.nn.Identity(), None).tolist() == [2 * value] * 2
    assert capsys.readouterr().err.count("not capturable") == 1


def test_a_step_is_the_same_with_its_backbone_replayed_and_after_running_out_of_memory(
    tiny_vggt, street, replays, capsys
):
    recipe, data = small_recipe(tiny_vggt), open_data(street, cameras=("CAM_FRONT", "CAM_BACK")).for_training()
    recipe.training = replace(recipe.training, bins_per_step=2, rate=0, final_rate=0)
    recipe.network.memory.roomy_gigabytes = 0
    network, bins = Vggd.build(recipe.network, CUDA), [data.load(0), data.load(1)]
    learner = Learner(network, recipe.training, recipe.loss, 40)
    expected = learner.step(0, bins)
    assert not network.memory.recompute and not replays

    def second_bin_runs_out(*_):
        calls.append(network.memory.recompute)
        if len(calls) == 2:
            raise torch.cuda.OutOfMemoryError

    calls = []
    network.pixel_head.register_forward_hook(second_bin_runs_out)
    found = learner.step(0, bins)
    assert calls == [False, False, True, True] and len(replays) == 2 and "recomputed" in capsys.readouterr().err
    assert found.terms == pytest.approx(expected.terms, rel=0.01)
    assert found.gradient_norm == pytest.approx(expected.gradient_norm, rel=0.01)


def test_training_takes_back_the_memory_of_inferences_graph(network):
    network.infer(frame(0))
    network.infer(frame(0))
    gc.collect()
    with_graph = torch.cuda.memory_allocated()
    network.train()
    assert torch.cuda.memory_allocated() < with_graph


def test_running_out_of_memory_gives_up_the_graphs_and_is_raised_only_without_any(network, replays, capsys):
    expected = network.infer(frame(0)).depth
    network.infer(frame(0))
    failures = [torch.cuda.OutOfMemoryError()]

    def runs_out(*_):
        if failures:
            raise failures.pop()

    network.neck.register_forward_hook(runs_out)
    torch.testing.assert_close(network.infer(frame(0), pixel_only=True).depth, expected)
    assert "no room for CUDA graphs" in capsys.readouterr().err and not network.memory.cuda_graphs
    failures.append(torch.cuda.OutOfMemoryError())
    with pytest.raises(torch.cuda.OutOfMemoryError):
        network.infer(frame(0))
