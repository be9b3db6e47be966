from dataclasses import replace

import pytest
import torch
from scipy.ndimage import distance_transform_edt

from tests.reconstruction.streets import truth
from tests.scenes import random_pose
from vggd_ns import Reconstructor, open_drives, render
from vggd_ns.reconstruction.depth.lidar import LidarCompletion
from vggd_ns.reconstruction.depth.nearest import nearest_set_pixel
from vggd_ns.reconstruction.depth.stages import initial_frame
from vggd_ns.reconstruction.depth.windows import WindowClosing
from vggd_ns.reconstruction.frame.network_gaussians import network_gaussians
from vggd_ns.reconstruction.ground import find_ground
from vggd_ns.reconstruction.inputs import FrameInputs

SIZE = (112, 200)


class Case:
    """What the bundled network makes of a street, the street's exact depth, and its sweep in the rig frame."""

    def __init__(self):
        known = truth()
        cameras = [known.cameras[view] for view in range(6)]
        self.inputs = replace(FrameInputs.of_arrays(known.images, cameras, [None] * 6, SIZE), points=known.points)
        self.predicted = Reconstructor.load(device="cpu").predict(self.inputs)
        self.frame, self.evidence = initial_frame(self.inputs, self.predicted)
        self.exact, self.points = known.see(known.cameras.resized(*SIZE))[1], self.evidence.points

    def completed(self, frame, chosen=slice(None)):
        inputs = replace(self.inputs, points=self.inputs.points[chosen])
        return LidarCompletion()(frame, replace(self.evidence, inputs=inputs))

    def error(self, frame, where=True):
        return float((1 / (frame.disparity * self.exact) - 1).abs()[(self.exact < 60) & where].median())

    def stretched(self, factor):
        """As a network that has the scale wrong would give."""
        disparity = self.frame.disparity
        return replace(self.frame, disparity=torch.where(disparity > 1 / 60, disparity / factor, disparity))


@pytest.fixture(scope="module")
def case():
    return Case()


@pytest.mark.parametrize("beams", [32, 16])
def test_depth_comes_near_the_truth_also_above_the_top_beam_and_the_sky_stays_far(case, beams):
    points = case.points
    rise = torch.rad2deg(torch.atan2(points[:, 2] - 0.32, (points[:, :2] - torch.tensor([-0.2, 0])).norm(dim=1)))
    wrong = case.stretched(1.4)
    completed = case.completed(wrong, (((rise + 30.67) / 1.333).round() % 2 == 1) | (beams == 32))
    rays = wrong.cameras.rays()
    above = rays[..., 2] / rays[..., :2].norm(dim=-1) > 0.22
    assert case.error(wrong) > 0.2 and case.error(completed) < 0.02
    assert case.error(completed, above) < min(0.12, 0.5 * case.error(wrong, above))
    assert completed.disparity[case.exact.isinf()].median() < 1 / 100


def test_the_road_is_exact_wherever_in_its_pixel_a_return_fell(case):
    road = find_ground(case.points).height(case.frame.cameras.unproject(case.exact.clamp(max=99))).abs() < 0.03
    assert case.error(case.completed(case.frame), road) < 0.002


def test_each_gaussian_moves_along_its_own_ray_to_the_completed_depth(case):
    completed, front = case.completed(case.frame), slice(SIZE[0] * SIZE[1])
    moved = network_gaussians(case.inputs, case.predicted, completed)
    (before, _), (after, depth) = (completed.cameras[0].project(g.means[front]) for g in (case.predicted.pixel, moved))
    assert (before - after).abs().max() < 0.01
    torch.testing.assert_close(depth.view(SIZE), 1 / completed.disparity[0], rtol=1e-4, atol=0)


def test_a_forward_lidar_also_gives_the_other_cameras_their_scale(case):
    wrong, rear = case.stretched(1.5), (torch.arange(6) == 3)[:, None, None]
    completed = case.completed(wrong, case.points[:, 0] > 2 * case.points[:, 1].abs())
    assert case.error(completed, rear) < 0.6 * case.error(wrong, rear)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_few_stray_points_move_little(case, count):
    strays = torch.tensor([[4.0, 0, 0.5, 1], [-3, 0.3, 0.2, 1], [5, -4, 1, 1]], dtype=torch.float64)[:count]
    inputs = replace(case.inputs, points=strays @ case.inputs.rig.rig_to_world[:3].T)
    completed = Reconstructor.load(device="cpu").rgbd(inputs, case.predicted)
    change = (completed.disparity / case.frame.disparity).log().abs()
    assert change.isfinite().all() and (change > 0.1).float().mean() < 0.03


def test_a_cars_window_is_closed_and_a_gap_that_the_network_sees_or_the_cars_outline_is_not():
    exact = torch.full((1, 90, 160), 30.0)
    exact[:, 30:70, 20:140] = 5
    exact[:, 40:50, 100:120] = 30
    predicted = 1.3 * exact
    predicted[:, 27:30, 20:140] = 6.5  # The network's outline is too wide.
    through_glass = exact.clone()
    through_glass[:, 40:50, 35:75] = 30
    closed = WindowClosing()(through_glass.log(), predicted.log(), focal=130).exp()
    off_the_outline = torch.arange(90) != 29  # The closing is interpolated, and may reach one pixel past it.
    torch.testing.assert_close(closed[:, off_the_outline], exact[:, off_the_outline])


@pytest.mark.parametrize("seed", range(4))
def test_the_nearest_set_pixel_is_scipys_to_within_a_pixel_nearly_everywhere(seed):
    ranks = torch.randperm(30 * 50, generator=torch.Generator().manual_seed(seed))
    masks = torch.stack([ranks <= 20 * seed, ranks >= 1490]).view(2, 30, 50)
    everywhere = torch.cartesian_prod(torch.arange(30.0), torch.arange(50.0)).view(30, 50, 2)
    for mask, nearest, distance in zip(masks, *nearest_set_pixel(masks)):
        assert mask.take(nearest).all()
        torch.testing.assert_close((everywhere.view(-1, 2)[nearest] - everywhere).norm(dim=2), distance)
        assert (distance.numpy() - distance_transform_edt(~mask) < 1).mean() > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_a_tilted_road_is_found_among_walls(seed):
    generator = torch.Generator().manual_seed(seed)
    points = 30 * torch.rand(6000, 3, generator=generator) - 15
    normal = torch.nn.functional.normalize(torch.tensor([0, 0, 8.0]) + random_pose(seed, 1)[:3, 3].float(), dim=0)
    height = torch.where(torch.arange(6000) < 2500, 0, points[:, 2].abs() / 5)
    ground = find_ground(points - (points @ normal + 1.9 - height)[:, None] * normal)
    assert ground.normal @ normal > 0.9999 and abs(ground.clearance - 1.9) < 0.02


def test_on_a_real_frame_the_sky_is_far_and_the_road_flat(real_data):
    reconstructor = Reconstructor.load(device="cpu")
    inputs = FrameInputs.of_frame(open_drives(real_data / "nuscenes")["scene-0061"][0], SIZE)
    predicted = reconstructor.predict(inputs)
    frame = reconstructor.rgbd(inputs, predicted)
    assert render(network_gaussians(inputs, predicted, frame), frame.cameras[0]).depth[0, 2:16, 95:150].median() > 100
    points = frame.points[0]
    lane = points[(points[..., 0] < 20) & (points[..., 1].abs() < 1.5) & (torch.arange(SIZE[0])[:, None] > 70)]
    terms = torch.nn.functional.pad(lane[:, :2], (0, 1), value=1)
    heights = lane[:, 2] - terms @ torch.linalg.lstsq(terms, lane[:, 2]).solution
    assert len(lane) > 1000 and heights.abs().quantile(0.99) < 0.1
