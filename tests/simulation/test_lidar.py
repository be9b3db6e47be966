from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.simulation.scenes import SPEED, START, WALL, WORLD, street
from vggd_ns import Gaussians, Lidar, Simulator, VggdError
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, quaternion_to_matrix, transformed_points
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.lidar.wedges import TURNS
from vggd_ns.rendering.cpu.rays import REACH
from vggd_ns.simulation.lidar.tracing import BeamModel, RayTracer


def test_returns_lie_on_the_road_the_wall_and_each_car_at_their_own_times():
    lidar = Lidar.preset("pandar64", columns=360)
    frame = Simulator(street(), lidar=lidar).observe(START + 1)
    returns = frame.returns
    assert torch.allclose(frame.points, returns.points, atol=1e-3, rtol=0) and frame.intensity.equal(returns.intensity)
    x, y, z = transformed_points(invert(WORLD), returns.points).T
    static = returns.actor == -1
    errors = torch.minimum(z.abs(), (x - WALL).abs())[static]
    assert len(errors) > 3000 and errors.median() < 0.02 and errors.max() < 0.1  # A Gaussian is 4 cm thick.
    assert returns.intensity[static].allclose(torch.tensor(51.0))

    # The sensor moves on as it turns clockwise, from the back through the left to the front.
    seconds = returns.time - START
    offsets = torch.stack([x - SPEED * seconds, y, z - 2], dim=1)
    assert torch.allclose(offsets.norm(dim=1).float(), returns.range, atol=1e-3)
    elevations = (offsets[:, 2] / returns.range).asin().rad2deg()
    assert torch.allclose(elevations, torch.tensor(lidar.elevations)[returns.ring], atol=0.01)
    turns = -offsets[:, 1].atan2(offsets[:, 0]) / (2 * torch.pi)
    assert (seconds - 1 - 0.1 * turns)[turns.abs() < 0.499].abs().max() < 0.005

    on_car = returns.actor == frame.tracks.index("ahead")
    to_faces = torch.stack([x - (8 + 6 * seconds - 2), y - 2.5, z - 1.5], dim=1)[on_car].abs().amin(1)
    assert on_car.sum() > 100 and to_faces.max() < 0.05 and (returns.intensity[on_car] == 204).all()


def test_the_kernel_agrees_with_every_ray_against_every_gaussian():
    generator = torch.Generator().manual_seed(0)
    means, quats, noise, rays = (torch.randn(300, side, generator=generator) for side in (3, 4, 4, 3))
    cloud = Gaussians(5 * means, quats, (noise[:, :3] - 1).exp(), noise[:, 3].sigmoid(), torch.zeros(300, 3))
    scene = replace(street(), stretches=(replace(street().stretches[0], background=Node.of(cloud)),), actors={})
    rays = torch.nn.functional.normalize(rays.double(), dim=1)
    tracer = RayTracer(scene, BeamModel(window=0, relative_window=0))
    found = tracer.cast(rays.numpy(), motion().expand(len(TURNS), 4, 4), START + 0 * TURNS, 0.5, 9).ranges

    whiten = (quaternion_to_matrix(cloud.quats).mT / cloud.scales[..., None]).double()
    centres, steps = (whiten @ cloud.means.double()[..., None])[..., 0], torch.einsum("gij,rj->rgi", whiten, rays)
    ranges = (steps * centres).sum(-1) / steps.square().sum(-1)
    misses = (centres - ranges[..., None] * steps).norm(dim=-1)
    alphas = cloud.opacities * (-misses.square() / 2).exp() * ((misses < REACH) & (ranges > 0.5) & (ranges < 9))
    ranges, order = ranges.sort(1)
    expected = ranges.masked_fill((1 - alphas.gather(1, order)).cumprod(1) >= 0.5, torch.inf).amin(1)
    assert 50 < expected.isfinite().sum() < 300
    np.testing.assert_allclose(found, expected.numpy(), atol=1e-3)


def test_a_beam_past_an_edge_gives_one_surface_or_the_other():
    lidar = Lidar([-3.0], columns=20_000, period=0)
    returns = Simulator(street().without("ahead"), lidar=lidar).observe(START).returns
    x, y, _ = transformed_points(invert(WORLD), returns.points).T
    assert (x < 16.3).any() and (x > WALL - 0.1).any() and not ((x > 16.3) & (x < WALL - 0.1)).any()
    assert (y[x < 16.3] < -2.8).all()


def test_presets_and_tables(tmp_path):
    for name, beams, lowest, highest in [
        ("nuscenes", 32, -30.67, 10.67),
        ("kitti", 64, -24.33, 2),
        ("pandaset", 64, -24.897, 14.882),
    ]:
        elevations = np.array(Lidar.preset(name).elevations)
        assert len(elevations) == beams and (np.diff(elevations) > 0).all()
        assert elevations[[0, -1]] == pytest.approx([lowest, highest])
    (tmp_path / "beams.csv").write_text("Laser id,Elevation,Azimuth\n1,-30,90\n\n2,0,0\n")
    rays, rings = Lidar.from_table(tmp_path / "beams.csv", columns=1).rays()
    np.testing.assert_allclose(rays, [[0, 0.75**0.5, -0.5], [1, 0, 0]], atol=1e-12)
    assert rings.tolist() == [0, 1]
    for text in ("", "-3\n4\n", "elevation\n", "elevation\nlow\n", "elevation\n95\n", "elevation,azimuth\n1\n"):
        (tmp_path / "beams.csv").write_text(text)
        with pytest.raises(VggdError, match=r"beams\.csv"):
            Lidar.from_table(tmp_path / "beams.csv")
    with pytest.raises(VggdError, match="pandar64"):
        Lidar.preset("pandar46")
