from dataclasses import replace

import pytest
import torch

from tests.simulation.scenes import START, WALL, WORLD, box_pose, car, car_pose, street
from vggd_ns import DriveScene, Lidar, Simulator
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.lidar.surfels import LidarSurfels

LIDAR = Lidar(torch.linspace(-30, 3, 40).tolist(), columns=360)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The scene's Gaussians lie 10 cm too high. One sweep also shows a car that has no box."""
    true = street()
    passing = replace(true, actors={**true.actors, "unboxed": car({START: box_pose(20, 0)})})
    frames = [Simulator(true if n else passing, lidar=LIDAR, synchronous=True).observe(START + n / 4) for n in range(9)]
    (stretch,) = true.stretches
    background = replace(stretch.background.transformed(motion(up=0.1)), intensity=0 * stretch.background.intensity)
    surfels, actors = LidarSurfels(share=1)(background, list(true.actors.values()), frames)
    stretch = replace(stretch, background=background, surfels=surfels)
    path = tmp_path_factory.mktemp("surfels") / "street.vggd"
    replace(true, stretches=(stretch,), actors=dict(zip(true.actors, actors))).save(path)
    return DriveScene.load(path)


def test_ranges_and_intensity_follow_the_recorded_returns_and_not_the_gaussians(fitted):
    frame = Simulator(fitted, lidar=LIDAR).observe(START + 1.1, car_pose(1.1) @ motion(0.5, -1))
    x, y, z = transformed_points(invert(WORLD), frame.points).T
    static, on_car = frame.returns.actor == -1, frame.returns.actor == frame.tracks.index("ahead")
    assert z[static & (x < WALL - 1)].abs().median() < 0.03
    assert frame.intensity[static].median() == 51 and frame.intensity[on_car].median() == 204
    assert on_car.sum() > 100 and (x[on_car].min() - (8 + 6 * 1.1 - 2)).abs() < 0.2
    assert ((x - 20).abs() < 2.5)[(y.abs() < 1.2) & (z > 0.4)].sum() < 3  # Later rays went through the passing car.


def test_where_no_beam_came_the_gaussians_fill_in(fitted):
    frame = Simulator(fitted, lidar=Lidar([8.0], columns=720)).observe(START + 1)
    x, _, z = transformed_points(invert(WORLD), frame.points).T
    assert len(x) > 50 and (x - WALL).abs().max() < 0.1 and z.min() > 5


def test_an_inserted_actor_brings_its_surfels_for_both_sides(fitted):
    scene = fitted.with_actor("ahead", fitted.actors["ahead"], {START: box_pose(10, -3)}).without("parked")
    returns = Simulator(scene, lidar=LIDAR).observe(START, car_pose(2)).returns
    y = transformed_points(invert(WORLD), returns.points[returns.actor == 0])[:, 1]
    assert len(y) > 300 and y.median() == pytest.approx(-2, abs=0.05)
