"""Refinement's compiled parts against torch's own."""

import pytest
import torch
from pytorch_msssim import ssim
from scipy.spatial.transform import Rotation

from tests.scenes import cloud, decibels, random_pose, ring
from vggd_ns import render
from vggd_ns.reconstruction.drive.calibration import small_motions
from vggd_ns.reconstruction.drive.refinement.adam import BETAS, SparseAdam, step_in_torch
from vggd_ns.reconstruction.drive.refinement.chunks import Chunks, Parameters
from vggd_ns.reconstruction.drive.refinement.densification import split
from vggd_ns.reconstruction.drive.refinement.ssim import gradient_in_torch, photometric_gradient


@pytest.mark.parametrize("in_torch", [False, True])
def test_each_item_follows_torchs_adam_over_the_steps_that_show_it(in_torch):
    torch.manual_seed(0)
    start, rates = torch.randn(3, 2, 5), [0.1, 0.01]
    adam = SparseAdam(start.clone(), rates)
    items = [[[start[row, column, lane].clone() for column in range(2)] for lane in range(5)] for row in range(3)]
    groups = [{"params": [value], "lr": lr} for row in items for item in row for value, lr in zip(item, rates)]
    reference = torch.optim.Adam(groups, betas=BETAS, eps=1e-15)
    for _ in range(12):
        rows = torch.randperm(3)[:2]
        gradients = torch.randn(2, 2, 5) * (torch.rand(2, 1, 5) < 0.6)
        reference.zero_grad()
        for place, lane in gradients[:, 0].nonzero().tolist():
            for value, gradient in zip(items[rows[place]][lane], gradients[place, :, lane]):
                value.grad = gradient.clone()
        reference.step()
        if in_torch:
            step_in_torch(adam.values, adam.first, adam.second, adam.counts, torch.tensor(rates), -9.0, rows, gradients)
        else:
            adam.step(rows, gradients, 1.0)
    torch.testing.assert_close(adam.values, torch.tensor(items).mT, atol=1e-5, rtol=0)


def test_adam_keeps_its_bound_and_ignores_gradients_that_are_not_finite():
    adam = SparseAdam(torch.full((1, 1, 3), 0.05), [0.1], lower_bound=0.0)
    adam.step(torch.tensor([0]), torch.tensor([[[1.0, torch.nan, -torch.inf]]]), 1.0)
    assert adam.values.flatten().tolist() == pytest.approx([0, 0.05, 0.05])


@pytest.mark.parametrize("size", [(23, 37), (2, 5)])
def test_the_photometric_kernel_matches_autograd(size):
    image, photo = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))
    expected = gradient_in_torch(image, photo, 0.3)
    torch.testing.assert_close(photometric_gradient(image, photo, 0.3), expected, atol=1e-4, rtol=1e-4)


def test_its_ssim_is_the_usual_one_away_from_the_border():
    image, photo = torch.rand(2, 3, 30, 30, generator=torch.Generator().manual_seed(1))
    leaf = image.clone().requires_grad_()
    (-3 * 24 * 24 * ssim(leaf[None], photo[None], data_range=1, win_size=7)).backward()
    inner = (slice(None), slice(6, -6), slice(6, -6))
    torch.testing.assert_close(photometric_gradient(image, photo, 1.0)[inner], leaf.grad[inner], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_chunks_in_view_draw_what_all_gaussians_do(seed):
    nodes = [cloud(6000, seed, size=0.05), cloud(0), cloud(70, seed + 9, size=0.05)]
    nodes = [node[node.scales.amax(1) < node.means.norm(dim=1) / 4] for node in nodes]  # Larger ones are shrunk.
    poses = torch.stack([torch.eye(4), torch.eye(4), random_pose(seed, reach=1).float()])
    chunks, tables = Chunks.of(nodes, [torch.zeros(1, 3)] * 3)
    camera = ring(3)[seed]
    rows = chunks.in_view(camera, camera.world_to_camera.float() @ poses).nonzero()[:, 0]
    shown = chunks.gaussians(Parameters(*(table[rows] for table in tables)), rows, poses[chunks.nodes[rows]])
    whole = nodes[0].cat([nodes[0], nodes[2].transformed(poses[2])])
    assert len(rows) < len(chunks.nodes)
    assert decibels(render(shown, camera).rgb, render(whole, camera).rgb) > 55


def test_splitting_keeps_the_centre_and_the_spread():
    parent = cloud(1)
    halves, longest = split(parent, torch.tensor([True])), parent.scales.argmax()
    offset = (halves.means[0] - halves.means[1]).norm() / 2
    torch.testing.assert_close(halves.means.mean(0), parent.means[0])
    assert float(offset.hypot(halves.scales[0, longest])) == pytest.approx(float(parent.scales.max()), rel=0.02)


def test_small_motions_turn_by_their_rotation_vector():
    twist = torch.tensor([0.02, -0.05, 0.1, 0, 0, 0], dtype=torch.float64)
    expected = torch.from_numpy(Rotation.from_rotvec(twist[:3].numpy()).as_matrix())
    torch.testing.assert_close(small_motions(twist)[:3, :3], expected)
    assert small_motions(twist.roll(3))[:3, 3].tolist() == pytest.approx([0.02, -0.05, 0.1])
