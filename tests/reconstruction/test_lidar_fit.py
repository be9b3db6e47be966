from dataclasses import replace

import pytest
import torch

from tests.reconstruction.streets import truth
from tests.scenes import random_pose, ring
from vggd_ns import Gaussians, Reconstructor, open_drives, render
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.capture import from_arrays, from_frame
from vggd_ns.reconstruction.ground import find_ground
from vggd_ns.reconstruction.lidar.fit import fit_to_lidar, pixel_depth
from vggd_ns.reconstruction.lidar.returns import nearest_returns, seen_returns

SIZE = (112, 200)


@pytest.fixture(scope="module")
def case():
    """What the bundled network makes of a street, the street's exact depth, and its sweep in the rig frame."""
    known = truth()
    cameras = [known.cameras[view] for view in range(6)]
    capture = from_arrays(list(known.images), cameras, [None] * 6, SIZE, None, None, None, None)
    views, scene = Reconstructor.load(device="cpu").geometry(capture)
    to_rig = invert(capture.rig.rig_to_world)
    points = (known.points @ to_rig[:3, :3].T + to_rig[:3, 3]).float()
    return scene, views, known.see(known.cameras.resized(*SIZE))[1], points


def error(scene, views, exact, where=True):
    return float((pixel_depth(scene, views) / exact - 1).abs()[(exact < 60) & where].median())


def stretched(scene, views, factor):
    """As a network that has the scale wrong would give."""
    origins = views.cameras.positions.float().repeat_interleave(SIZE[0] * SIZE[1], 0)
    factor = torch.where(pixel_depth(scene, views).view(-1, 1) < 60, factor, 1.0)
    return replace(scene, pixel=replace(scene.pixel, means=origins + factor * (scene.pixel.means - origins)))


@pytest.mark.parametrize("beams", [32, 16])
def test_depth_comes_near_the_truth_also_above_the_top_beam_and_the_sky_stays_far(case, beams):
    scene, views, exact, points = case
    rise = torch.rad2deg(torch.atan2(points[:, 2] - 0.32, (points[:, :2] - torch.tensor([-0.2, 0])).norm(dim=1)))
    if beams == 16:
        points = points[((rise + 30.67) / 1.333).round() % 2 == 1]
    wrong = stretched(scene, views, 1.4)
    fitted = fit_to_lidar(wrong, views, points)
    rays = views.cameras.rays()
    above = rays[..., 2] / rays[..., :2].norm(dim=-1) > 0.22
    assert error(wrong, views, exact) > 0.2 and error(fitted, views, exact) < 0.02
    assert error(fitted, views, exact, above) < min(0.12, 0.5 * error(wrong, views, exact, above))
    assert pixel_depth(fitted, views)[exact.isinf()].median() > 100


def test_the_road_is_exact_wherever_in_its_pixel_a_return_fell(case):
    scene, views, exact, points = case
    road = find_ground(points).height(views.cameras.unproject(exact.clamp(max=99))).abs() < 0.03
    assert error(fit_to_lidar(scene, views, points), views, exact, road) < 0.002


def test_each_gaussian_moves_along_its_own_ray(case):
    scene, views, _, points = case
    fitted, front = fit_to_lidar(scene, views, points), slice(SIZE[0] * SIZE[1])
    before, after = (views.cameras[0].project(own.pixel.means[front])[0] for own in (scene, fitted))
    assert (before - after).abs().max() < 0.01 and fitted.pixel.colors.equal(scene.pixel.colors)


def test_a_forward_lidar_also_gives_the_other_cameras_their_scale(case):
    scene, views, exact, points = case
    wrong, rear = stretched(scene, views, 1.5), (torch.arange(6) == 3)[:, None, None]
    fitted = fit_to_lidar(wrong, views, points[points[:, 0] > 2 * points[:, 1].abs()])
    assert error(fitted, views, exact, rear) < 0.6 * error(wrong, views, exact, rear)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_few_stray_points_move_little(case, count):
    scene, views, _, _ = case
    strays = torch.tensor([[4.0, 0, 0.5], [-3, 0.3, 0.2], [5, -4, 1]])[:count]
    change = (pixel_depth(fit_to_lidar(scene, views, strays), views) / pixel_depth(scene, views)).log().abs()
    assert change.isfinite().all() and (change > 0.1).float().mean() < 0.03


def test_a_volume_gaussian_that_floats_goes_and_one_underground_stays(case):
    scene, views, _, points = case
    means = torch.tensor([[4.0, 0, -0.2], [9, 0, -3]])
    volume = Gaussians(means, torch.ones(2, 4), torch.full((2, 3), 0.05), torch.ones(2), torch.eye(3)[:2])
    assert fit_to_lidar(replace(scene, volume=volume), views, points).volume.colors.tolist() == [[0, 1, 0]]


def test_a_return_seen_past_a_near_wall_is_dropped():
    camera = ring(1, 120, 160)
    rows, columns = torch.meshgrid(torch.arange(120), torch.arange(160), indexing="ij")
    depth = torch.full((1, 120, 160), 5.0)
    depth[0, 61, 81] = 30
    points = camera.unproject(depth)[0][(rows % 2 == 0) & (columns % 2 == 0) | (depth[0] == 30)]
    seen = seen_returns(points, camera, torch.ones(120, 160, dtype=torch.bool))
    assert len(seen.depth) == len(points) - 1 and seen.depth.max() < 5.01


@pytest.mark.parametrize("seed", range(4))
def test_the_nearest_return_is_found_to_within_a_pixel_nearly_everywhere(seed):
    pixels = torch.randperm(30 * 50, generator=torch.Generator().manual_seed(seed))[: 1 + 20 * seed]
    numbers, distance = nearest_returns(pixels, (30, 50))
    everywhere = torch.cartesian_prod(torch.arange(30.0), torch.arange(50.0))
    distances = torch.cdist(everywhere, everywhere[pixels])
    torch.testing.assert_close(distances.gather(1, numbers.view(-1, 1))[:, 0], distance.flatten(), atol=0.02, rtol=0)
    assert (distance.flatten() - distances.amin(1) < 1).float().mean() > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_a_tilted_road_is_found_among_walls(seed):
    generator = torch.Generator().manual_seed(seed)
    points = 30 * torch.rand(6000, 3, generator=generator) - 15
    normal = torch.nn.functional.normalize(torch.tensor([0, 0, 8.0]) + random_pose(seed, 1)[:3, 3].float(), dim=0)
    height = torch.where(torch.arange(6000) < 2500, 0, points[:, 2].abs() / 5)
    ground = find_ground(points - (points @ normal + 1.9 - height)[:, None] * normal)
    assert ground.normal @ normal > 0.9999 and abs(ground.clearance - 1.9) < 0.02


def test_on_a_real_frame_the_sky_is_far_and_the_road_flat(real_data):
    frame = open_drives(real_data / "nuscenes")["scene-0061"][0]
    reconstructor = Reconstructor.load(device="cpu")
    capture = from_frame(frame, SIZE, None, frame.points)
    views, scene = reconstructor.geometry(capture)
    depth = render(scene.gaussians(), views.cameras[0]).depth[0]
    assert depth[2:16, 95:150].median() > 100
    points = views.cameras[0].unproject(pixel_depth(scene, views)[:1])[0]
    lane = points[(points[..., 0] < 20) & (points[..., 1].abs() < 1.5) & (torch.arange(SIZE[0])[:, None] > 70)]
    terms = torch.nn.functional.pad(lane[:, :2], (0, 1), value=1)
    heights = lane[:, 2] - terms @ torch.linalg.lstsq(terms, lane[:, 2]).solution
    assert len(lane) > 1000 and heights.abs().quantile(0.99) < 0.1
