import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.ply import read_ply
from tests.scenes import FACING_X, cloud, decibels, random_pose, ring
from vggd_ns import Cameras, VggdError, render
from vggd_ns.geometry import RigFrame
from vggd_ns.geometry.rotations import matrix_to_quaternion, quaternion_to_matrix, rotate_quaternions
from vggd_ns.geometry.sizes import checked_size, size_for

K = [[100, 0, 50], [0, 100, 30], [0, 0, 1]]


def test_quaternions_agree_with_scipy_even_at_half_turns():
    turns = Rotation.concatenate([Rotation.random(200, random_state=0), Rotation.from_rotvec(np.pi * np.eye(3))])
    matrices, quaternions = torch.tensor(turns.as_matrix()), torch.tensor(turns.as_quat()).roll(1, -1)
    torch.testing.assert_close(quaternion_to_matrix(3 * quaternions), matrices)
    torch.testing.assert_close(quaternion_to_matrix(matrix_to_quaternion(matrices)), matrices)
    torch.testing.assert_close(
        quaternion_to_matrix(rotate_quaternions(matrices[0], quaternions)), matrices[0] @ matrices
    )


@pytest.mark.parametrize("seed", range(10))
def test_unprojected_pixels_project_to_their_centres_at_any_size(seed):
    torch.manual_seed(seed)
    height, width = torch.randint(1, 40, (2,)).tolist()
    camera = ring(3)[seed % 3].transformed(random_pose(seed)).resized(height, width)
    depth = 1 + 50 * torch.rand(1, height, width)
    pixels, z = camera.project(camera.unproject(depth).flatten(0, 2))
    centres = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(-1) + 0.5
    torch.testing.assert_close(pixels[0], centres, atol=1e-3, rtol=0)
    torch.testing.assert_close(z[0], depth.flatten(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("intrinsics", "pose", "cause"),
    [
        (K, torch.diag(torch.tensor([1.0, -1, 1, 1])), "reflection"),
        (K, torch.full((4, 4), math.nan), "NaN"),
        (K, torch.diag(torch.tensor([2.0, 2, 2, 1])), "scaled"),
        (K, random_pose(0).T, "transposed"),
        (K, torch.eye(3), "shape"),
        ([[0.8, 0, 0.5], [0, 1.4, 0.5], [0, 0, 1]], torch.eye(4), "normalised"),
        (np.transpose(K), torch.eye(4), "transposed"),
        ([K, K], torch.eye(4).expand(3, 4, 4), "one for each"),
    ],
)
def test_bad_cameras_say_what_is_wrong(intrinsics, pose, cause):
    with pytest.raises(VggdError, match=cause):
        Cameras(intrinsics, pose, 60, 100)


@pytest.mark.parametrize("seed", range(10))
def test_the_rig_frame_does_not_depend_on_the_world(seed):
    cameras = ring(1 + seed)
    moved = cameras.transformed(random_pose(seed, reach=5e6))
    here, there = (RigFrame.of(own).from_world(own) for own in (cameras, moved))
    torch.testing.assert_close(here.camera_to_world, there.camera_to_world, atol=1e-7, rtol=0)
    torch.testing.assert_close(there.rotations[0], FACING_X[:3, :3])
    assert there.positions.mean(0).norm() < 1e-7


def test_a_degenerate_rig_needs_up_or_forward():
    upside_down = FACING_X @ torch.diag(torch.tensor([-1.0, -1, 1, 1])).double()
    pair = Cameras(K, torch.stack([FACING_X, upside_down]), 60, 100)
    with pytest.raises(VggdError, match="Pass `up`"):
        RigFrame.of(pair)
    with pytest.raises(VggdError, match="parallel"):
        RigFrame.of(pair, up=(1, 0, 0))
    assert RigFrame.of(pair, up=(0, 0, 2), forward=(0, 1, 0)).rig_to_world[:3, 0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("reach", [0, 9e3, 5e6])
def test_a_ply_renders_as_its_gaussians_do_anywhere_on_earth(reach, tmp_path):
    gaussians, world = cloud(500), random_pose(1, reach)
    gaussians.transformed(world).save_ply(tmp_path / "scene.ply")
    read = read_ply(tmp_path / "scene.ply")
    assert len(read) == (gaussians.opacities >= 1 / 255).sum() < len(gaussians)
    assert bool(read.origin.any()) == (reach > 1e4)
    assert decibels(render(read, ring().transformed(world)).rgb, render(gaussians, ring()).rgb) > 45


def test_default_sizes_follow_the_images_shape_within_limits():
    assert [size_for(16 / 9, 224 * 400), size_for(16 / 9, 112 * 200), size_for(621 / 187, 112 * 200)] == [
        (224, 400),
        (112, 200),
        (80, 272),
    ]
    with pytest.raises(VggdError, match="limits"):
        checked_size((224, 40_000))
