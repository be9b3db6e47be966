"""As much of the GPU's code as a CPU can run. test_gpu.py has the real thing."""

import inspect
import os
import subprocess
import sys
from dataclasses import replace

import gsplat
import pytest
import torch

from tests.rendering.twin import render_slowly
from tests.scenes import cloud, decibels, random_pose, ring
from tests.tiny import open_data, tiny_recipe
from vggd_ns import Cameras, Gaussians, render
from vggd_ns.network import NetworkConfig, Vggd
from vggd_ns.rendering.cuda.rasterise import rasterise_cuda
from vggd_ns.training.learner import Learner

FUSED_AGAINST_PLAIN = """
import torch
from vggd_ns.network.heads.sampling import FusedSampling, MemoryConfig, sample_and_mix

torch.manual_seed(0)
inputs = torch.randn(9, 13, 3, 5), torch.rand(31, 3, 6, 2) * 17 - 2, torch.rand(31, 3, 6)
seed, results = torch.randn(31, 3, 5), []
for sample in (FusedSampling.apply, lambda *tensors: sample_and_mix(*tensors, MemoryConfig())):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    mixed = sample(*leaves)
    results.append([mixed, *torch.autograd.grad(mixed, leaves, seed)])
torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
"""


def test_the_fused_kernel_matches_grid_sample_in_tritons_interpreter():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(
        [sys.executable, "-c", FUSED_AGAINST_PLAIN], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_gsplat_is_called_by_its_signature_and_conventions(monkeypatch):
    signature = inspect.signature(gsplat.rasterization)

    def stand_in(*args, **named):
        given = signature.bind(*args, **named).arguments
        assert (given["render_mode"], given["near_plane"], given["viewmats"].dtype) == ("RGB+D", 0.2, torch.float32)
        gaussians = Gaussians(*(given[name] for name in ("means", "quats", "scales", "opacities", "colors")))
        view = render_slowly(
            gaussians, Cameras(given["Ks"], given["viewmats"].inverse(), given["height"], given["width"])
        )
        return torch.cat([view.rgb.permute(0, 2, 3, 1), view.depth[..., None]], dim=-1), view.alpha[..., None], {}

    monkeypatch.setattr(gsplat, "rasterization", stand_in)
    offset = random_pose(0, reach=500)[:3, 3]
    gaussians, cameras = replace(cloud(), means=cloud().means + offset.float()), ring(2).shifted(offset)
    expected = render(gaussians, cameras)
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
