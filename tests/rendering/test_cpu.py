import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from tests.rendering.twin import project_with_gsplat, render_slowly
from tests.scenes import cloud, ring, values_and_gradients
from vggd_ns import Cameras, Gaussians, VggdError, render
from vggd_ns.rendering.cpu import projection


@pytest.mark.parametrize(("seed", "size", "shape"), [(0, 0.3, (32, 48)), (1, 0.03, (37, 51)), (2, 1.0, (19, 21))])
def test_values_and_all_five_gradients_match_the_float64_twin(seed, size, shape):
    gaussians, cameras = cloud(300, seed, size), ring(2, *shape)
    values, gradients = values_and_gradients(render, gaussians, cameras)
    true_values, true_gradients = values_and_gradients(render_slowly, gaussians, cameras)
    for ours, truth in zip(values + gradients, true_values + true_gradients):
        assert truth.norm() > 0
        assert (ours - truth).norm() < 2e-4 * truth.norm()


def test_projection_matches_gsplats():
    gaussians, camera = cloud(2000, seed=3), ring(1)
    sources, splats, _ = projection.project(
        projection.fields(gaussians.tensors), projection.pack(camera, 0.2)[0], 0, len(gaussians)
    )
    radii, centres, depths, conics = project_with_gsplat(gaussians.map(torch.Tensor.double), camera)
    assert len(sources) > 200 and (radii[sources] > 0).all()
    expected = torch.cat([centres, conics, depths[:, None]], dim=1)[sources].float()
    found = torch.from_numpy(splats[:, [0, 1, 2, 3, 4, 9]])
    torch.testing.assert_close(found[:, 2:], expected[:, 2:], rtol=1e-5, atol=1e-6)
    float32_step = camera.width * torch.finfo(torch.float32).eps
    torch.testing.assert_close(found[:, :2], expected[:, :2], rtol=1e-5, atol=float32_step)


def test_one_round_gaussian_has_its_closed_form():
    camera = Cameras([[20, 0, 8.5], [0, 20, 8.5], [0, 0, 1]], torch.eye(4), 17, 17)
    one = Gaussians(*map(torch.tensor, ([[0.0, 0, 5]], [[1.0, 0, 0, 0]], [[0.5] * 3], [0.8], [[1, 0.5, 0]])))
    view = render(one, camera)
    alpha = 0.8 * math.exp(-(3**2) / (2 * (2**2 + 0.3)))
    assert view.alpha[0, 8, 11] == pytest.approx(alpha, rel=1e-5)
    assert view.depth[0, 8, 11] == pytest.approx(5 * alpha, rel=1e-5)
    assert view.rgb[0, :, 8, 11].tolist() == pytest.approx([alpha, alpha / 2, 0], rel=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_extreme_gaussians_give_finite_values_and_gradients(seed):
    generator = torch.Generator().manual_seed(seed)
    gaussians = cloud(400, seed)
    camera = Cameras([[30, 0, 20], [0, 30, 10], [0, 0, 1]], torch.eye(4), 1 + 7 * seed, 41 - 5 * seed)
    means, quats = gaussians.means.clone(), gaussians.quats.clone()
    means[:40, 2], means[40:80, 2], quats[80:90] = 0, 0.2, 0
    means[90:120] *= 1e12
    scales = 10 ** (torch.rand(400, 3, generator=generator) * 24 - 14)
    scales[120:130] = 0
    values, gradients = values_and_gradients(
        render, replace(gaussians, means=means, quats=quats, scales=scales), camera
    )
    assert all(tensor.isfinite().all() for tensor in values + gradients)
    assert values[2].min() >= 0 and values[2].max() <= 1


def test_non_finite_gaussians_are_left_out():
    gaussians, broken = cloud(), cloud(40, seed=1).map(torch.clone)
    broken.means[:10], broken.scales[10:20], broken.quats[20:30], broken.opacities[30:] = (
        math.nan,
        math.inf,
        math.nan,
        math.nan,
    )
    assert render(Gaussians.cat([gaussians, broken]), ring()).rgb.equal(render(gaussians, ring()).rgb)


def test_no_gaussians_render_black():
    values, gradients = values_and_gradients(render, cloud(0), ring())
    assert not any(tensor.any() for tensor in values) and gradients[0].shape == (0, 3)


def test_results_do_not_depend_on_threads_or_on_other_callers():
    gaussians, cameras = cloud(40_000, size=0.03), ring(2, 64, 80)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        values, gradients = values_and_gradients(render, gaussians, cameras)
    finally:
        torch.set_num_threads(threads)
    with ThreadPoolExecutor(4) as pool:
        for again in pool.map(lambda _: values_and_gradients(render, gaussians, cameras), range(8)):
            assert all(a.equal(b) for a, b in zip(values + gradients, again[0] + again[1]))


def test_an_absurd_output_size_is_refused():
    with pytest.raises(VggdError, match="limit"):
        render(cloud(), ring(12, 16_000, 16_000))
