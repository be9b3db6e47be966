"""As much of the GPU's code as a CPU can run. test_gpu.py has the real thing."""

import inspect
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gsplat
import pytest
import torch

from benchmarks import gpu
from tests.rendering.twin import render_slowly
from tests.scenes import cloud, decibels, random_pose, ring
from tests.tiny import open_data, tiny_recipe
from vggd_ns import Cameras, Gaussians, VggdError, render
from vggd_ns.geometry import Views
from vggd_ns.network import NetworkConfig, Vggd
from vggd_ns.network.attention import attention_kernel, require_attention
from vggd_ns.network.heads import sampling
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.rendering.cuda import rasterise
from vggd_ns.rendering.cuda.rasterise import rasterise_cuda
from vggd_ns.training.learner import Learner

CPU = torch.device("cpu")
simulated = pytest.mark.skipif(
    torch.cuda.is_available() or not torch.backends.cuda.is_built() or torch.__version__ < "2.14",
    reason="the simulated GPU needs a CUDA build of torch 2.14, and no real GPU",
)


def python(*arguments, **variables):
    root = Path(__file__).parents[1]
    result = subprocess.run(
        [sys.executable, *arguments], cwd=root, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


@simulated
def test_steps_reconstructions_and_cuda_graphs_work_on_a_simulated_gpu():
    chosen = "wrong_device or agrees_with_the_cpu or on_both_devices or test_gpu_graphs"
    files = ("tests/test_gpu_graphs.py", "tests/test_gpu.py")  # The test of the first linalg call must come first.
    result = python("benchmarks/simulated.py", "pytest", "-q", *files, "-k", chosen)
    assert " passed" in result and "skipped" not in result


@simulated
def test_the_papers_size_keeps_within_its_counts():
    jobs = ("reconstruction", "training_bin", "--bins-per-step", "1")
    counts = json.loads(python("benchmarks/counts.py", *jobs, "--json"))
    names = ("billion_exponentials", "gigabytes_moved", "launches", "host_syncs")
    for job, teraflops, limits in (
        ("reconstruction", 17.9, (30, 80, 200, 0)),
        ("training_bin", 47.1, (50, 235, 7300, 8)),
    ):
        found = counts[job]
        assert found["teraflops"] == pytest.approx(teraflops, rel=0.05)
        assert all(found[name] <= limit for name, limit in zip(names, limits)), found
        assert "native_group_norm" not in found["gigabytes_by_operation"]


def test_the_gpu_reports_parts_need_no_nerfstudio():
    code = "import sys; sys.modules['nerfstudio'] = None; sys.path.insert(0, 'benchmarks'); import gpu_parts as parts"
    assert "compiled_timings" in python("-c", f"{code}; parts.main()", "--help")


def test_the_gpu_report_goes_on_past_a_failure(tmp_path, monkeypatch):
    script = tmp_path / "benchmarks" / "gpu_parts.py"
    script.parent.mkdir()
    script.write_text("import sys; print('ran', sys.argv[1]); assert sys.argv[1] != 'build', 'no compiler'")
    script.with_name("gpu_commands.py").write_text("print('ran the commands')")
    (tmp_path / "pytest.py").write_text("print('3 passed')")
    monkeypatch.setattr(gpu, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--output", str(tmp_path / "report.md")])
    with pytest.raises(SystemExit, match="1"):
        gpu.main()
    report = (tmp_path / "report.md").read_text()
    assert report.count("FAILED") == 1 and "AssertionError: no compiler" in report
    assert "3 passed" in report and "ran compiled_timings" in report and "ran the commands" in report


def test_the_fused_kernel_matches_grid_sample_in_tritons_interpreter():
    pytest.importorskip("triton", minversion="3")
    code = "from vggd_ns.network.heads.sampling import *; print(fused_error(torch.device('cpu'), 3, 6, 5))"
    assert float(python("-c", code, TRITON_INTERPRET="1")) < 1e-5


def test_a_triton_that_cannot_compile_is_named_once_and_not_used(monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(sampling, "_fused_on", {})
    monkeypatch.setattr(sampling, "upload", lambda tensor, device: tensor)
    monkeypatch.setattr(sampling, "_launch", fail)
    assert [sampling.try_fused_sampling(torch.device("cuda:0")) for _ in range(2)] == [False, False]
    message = capsys.readouterr().err
    assert message.count("Failed to find C compiler") == 1 and "Using grid_sample" in message


def test_an_attention_kernel_is_chosen_for_the_block_alone_and_refused_on_a_cpu():
    backend = torch.backends.cuda
    with attention_kernel("flash"):
        assert backend.flash_sdp_enabled() and not backend.mem_efficient_sdp_enabled()
    assert backend.mem_efficient_sdp_enabled() and backend.math_sdp_enabled()
    with pytest.raises(VggdError, match="needs a GPU"):
        require_attention("cudnn", CPU, torch.float32)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="compiling needs torch 2.7")
@pytest.mark.parametrize("weights", ["tiny_vggt", "tiny_dino"])
def test_each_stage_compiles_to_one_graph_that_serves_other_cameras_too(weights, request, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    monkeypatch.setattr(NetworkConfig, "dtype", lambda self, device: torch.bfloat16)
    monkeypatch.setattr(MemoryConfig, "splits_views", lambda self, maps: False)
    config = tiny_recipe(request.getfixturevalue(weights)).network
    config.neck.road.width = 8 if weights == "tiny_dino" else 0
    config.pixel = replace(config.pixel, widths=(8,), key_strides=(8,))
    config.volume = replace(config.volume, layers=2, dropout=0)
    network = Vggd.build(config, CPU)
    views = Views(torch.rand(2, 3, 16, 24), ring(2, 16, 24))
    moved = replace(views, cameras=views.cameras.shifted(torch.tensor([9.0, 3, 0])))
    counts = [
        len(network.volume_head.visibility.get(one.cameras, CPU, padded=False)[0].cells) for one in (views, moved)
    ]
    assert counts[0] != counts[1]
    network.volume_head.visibility.get(moved.cameras, CPU, padded=True)  # The padding then has room for both rigs.
    expected, names = network(moved).gaussians(), list(network.state_dict())

    graphs = []
    torch._dynamo.reset()
    network.compile_stages(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    network(views)
    count = len(graphs)
    torch.testing.assert_close(network(moved).gaussians().tensors, expected.tensors)
    assert 4 <= count == len(graphs) <= 7 and list(network.state_dict()) == names
    assert Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).is_relative_to(os.environ["VGGD_HOME"])


def test_gsplat_is_called_by_its_signature_and_conventions(monkeypatch):
    signature = inspect.signature(gsplat.rasterization)

    def stand_in(*args, **named):
        given = signature.bind(*args, **named).arguments
        assert (given["render_mode"], given["near_plane"], given["viewmats"].dtype) == ("RGB+D", 0.2, torch.float32)
        assert given["means"].isfinite().all() and len(given["viewmats"]) == 1
        gaussians = Gaussians(*(given[name] for name in ("means", "quats", "scales", "opacities", "colors")))
        view = render_slowly(
            gaussians, Cameras(given["Ks"], given["viewmats"].inverse(), given["height"], given["width"])
        )
        return torch.cat([view.rgb.permute(0, 2, 3, 1), view.depth[..., None]], dim=-1), view.alpha[..., None], {}

    monkeypatch.setattr(gsplat, "rasterization", stand_in)
    offset = random_pose(0, reach=500)[:3, 3]
    gaussians, cameras = replace(cloud(), means=cloud().means + offset.float()), ring(2).shifted(offset)
    gaussians.means[0] = torch.nan
    expected = render(gaussians, cameras)
    monkeypatch.setattr(rasterise, "_PAIRS_AT_ONCE", len(gaussians))
    for ours, theirs in zip(rasterise_cuda(gaussians, cameras, 0.2), (expected.rgb, expected.depth, expected.alpha)):
        assert decibels(ours, theirs) > 60
    assert not rasterise_cuda(cloud(0), cameras, 0.2)[0].any()


@pytest.mark.parametrize("weights", ["tiny_vggt", "tiny_dino"])
def test_bfloat16_networks_give_nearly_the_float32_step_and_float32_gaussians(weights, street, request, monkeypatch):
    recipe, bin, reports = tiny_recipe(request.getfixturevalue(weights)), open_data(street).for_training().load(0), []
    recipe.network.volume.dropout = 0
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(NetworkConfig, "dtype", lambda self, device, dtype=dtype: dtype)
        network = Vggd.build(recipe.network, torch.device("cpu"))
        reports.append(Learner(network, recipe.training, recipe.loss, 100).step(0, [bin]))
    assert reports[1].terms != reports[0].terms
    assert reports[1].terms == pytest.approx(reports[0].terms, rel=0.03)
    assert {tensor.dtype for tensor in network(bin.context).gaussians().tensors} == {torch.float32}
