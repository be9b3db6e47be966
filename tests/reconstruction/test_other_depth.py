"""Depth from elsewhere, and scale from what is known, against a generated street's exact depth."""

import math
from dataclasses import replace

import pytest
import torch

from tests.reconstruction.streets import truth
from vggd_ns import Reconstructor, VggdError, render
from vggd_ns.geometry import Views
from vggd_ns.geometry.paths import motion
from vggd_ns.reconstruction.depth.scale import HeightScale, MotionScale
from vggd_ns.reconstruction.depth.stages import initial_frame
from vggd_ns.reconstruction.inputs import FrameInputs

SIZE = (112, 200)
DISGUISES = {
    "metres": lambda depth: depth,
    "depth": lambda depth: 0.13 * depth + 2,
    "disparity": lambda depth: 700 / depth + 9,
    "inverse disparity": lambda depth: 1 / (3 / depth + 0.1),
}


@pytest.fixture(scope="module")
def reconstructor():
    return Reconstructor.load(device="cpu")


def seen_from(reconstructor, cameras):
    images, depth = truth().see(cameras.resized(*SIZE))
    singles = [cameras[view].resized(*SIZE) for view in range(len(cameras))]
    inputs = replace(FrameInputs.of_arrays(images, singles, [None] * len(singles), SIZE), ego_to_world=truth().ego)
    return inputs, reconstructor.predict(inputs, pixel_only=True), depth


@pytest.fixture(scope="module")
def street(reconstructor):
    return seen_from(reconstructor, truth().cameras[:3])


def ratios(frame, exact):
    return (1 / (frame.disparity * exact))[exact < 60]


@pytest.mark.parametrize("name", DISGUISES)
@pytest.mark.parametrize("lidar", [True, False])
def test_true_depth_is_recovered_under_an_unknown_scale_and_shift(reconstructor, street, name, lidar):
    inputs, predicted, exact = street
    inputs = replace(inputs, depth=list(DISGUISES[name](exact)), points=truth().points if lidar else None)
    config = replace(reconstructor.config.depth, lidar=None)
    frame = config(*initial_frame(inputs, predicted))
    error = (ratios(frame, exact) - 1).abs().mean()
    assert error < (0.02 if lidar else 1e-5 if name == "metres" else 0.12)
    assert frame.disparity[exact.isinf()].median() < 1 / 80


def test_the_call_takes_maps_of_any_size_and_the_network_fills_their_holes(reconstructor):
    known = truth()
    depth = known.depth[:1].clone()
    depth[:, -20:, :60], depth[:, -20:, -60:] = torch.nan, 0
    errors = []
    for given in (depth.numpy(), None):
        drawn = render(reconstructor(known.images[:1], known.cameras[0], depth=given), known.cameras[0]).depth
        errors.append((drawn / known.depth[:1] - 1).abs())
    assert errors[0][known.depth[:1] < 60].median() < 0.03 < errors[1][known.depth[:1] < 60].median()
    assert errors[0][:, -20:].quantile(0.99) < 0.3


@pytest.mark.parametrize(
    ("depth", "cause"),
    [
        (torch.ones(2, 9, 9), "one for each"),
        ([torch.ones(9, 9, 3)], r"\(H, W\)"),
        (torch.full((9, 9), 5.0), "no scale"),
    ],
)
def test_bad_depth_says_what_is_wrong(reconstructor, depth, cause):
    with pytest.raises(VggdError, match=cause):
        reconstructor(truth().images[:1], truth().cameras[0], depth=depth, detail=False)


def test_one_map_of_noise_among_true_ones_is_refused(reconstructor, street):
    inputs, predicted, exact = street
    noise = torch.rand(SIZE, generator=torch.Generator().manual_seed(0))
    with pytest.raises(VggdError, match="no scale"):
        reconstructor.rgbd(replace(inputs, depth=[noise, *exact[1:]]), predicted)


@pytest.mark.parametrize("height", [0.6, 3.2])
def test_a_robots_and_a_lorrys_rig_take_their_scale_from_their_height(reconstructor, height):
    inputs, predicted, exact = seen_from(reconstructor, truth().moved(motion(up=height - 1.52)))
    assert abs(ratios(reconstructor.rgbd(inputs, predicted), exact).median() - 1) < 0.08


@pytest.mark.parametrize("factor", [0.6, 1, 1.7])
@pytest.mark.parametrize("wall", [1.5, 100])
def test_the_cameras_height_gives_the_scale_also_beside_a_bus(street, factor, wall):
    """A flat road, and a wall on each side. From 1.5 m, those fill most of the pictures below the horizon."""
    frame, evidence = initial_frame(*street[:2])
    road, rays = evidence.inputs.road_in_rig(), frame.cameras.rays()
    heights = road.height(frame.cameras.positions).float()[:, None, None]
    exact = torch.maximum(-rays @ road.normal / heights, rays[..., 1].abs() / wall).clamp(min=1 / 30)
    stage = HeightScale()
    found = stage(replace(frame, disparity=exact / factor), evidence)
    left = math.copysign(stage.noise, factor - 1) * (factor != 1)
    assert (exact / found.disparity).log().median() == pytest.approx(left, abs=0.003)


@pytest.mark.parametrize("factor", [0.6, 1, 1.7])
def test_the_cars_motion_gives_the_scale(street, factor):
    inputs, predicted, exact = street
    places = [truth().moved(motion(forward))[:3].resized(*SIZE) for forward in (-1.2, 1.2)]
    neighbours = [Views(truth().see(cameras)[0], cameras) for cameras in places]
    frame, evidence = initial_frame(replace(inputs, stereo_neighbours=neighbours), predicted)
    wrong = replace(frame, disparity=frame.disparity * ratios(frame, exact).median() / factor)
    assert abs(ratios(MotionScale()(wrong, evidence), exact).median() - 1) < 0.1
