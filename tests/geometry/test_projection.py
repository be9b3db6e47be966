import pytest
import torch

from tests.scenes import random_pose, ring
from vggd_ns.geometry.lidar import visible_returns
from vggd_ns.geometry.projection import Projection


@pytest.mark.parametrize("seed", range(3))
def test_an_unprojected_pixel_samples_itself(seed):
    generator = torch.Generator().manual_seed(seed)
    cameras = ring(3, 12, 20).transformed(random_pose(seed, 10))
    depth, maps = 2 + 9 * torch.rand(3, 12, 20, generator=generator), torch.rand(3, 2, 12, 20, generator=generator)
    projection = Projection.of(cameras.unproject(depth), cameras)
    assert projection.inside.all() and not Projection.of(cameras.unproject(-depth), cameras).inside.any()
    torch.testing.assert_close((projection.depth, projection.sample(maps)), (depth, maps), atol=1e-3, rtol=0)


def test_the_nearest_return_of_a_pixel_wins_and_one_seen_past_a_wall_is_dropped():
    cameras = ring(2, 120, 160)
    wall = torch.zeros(2, 120, 160)
    wall[0, ::2, ::2] = 5
    behind = 6 * wall
    behind[0, 61, 81] = 30
    points = torch.cat([cameras.unproject(depth)[depth > 0] for depth in (behind, wall)])
    depth, indices = visible_returns(points, cameras)
    torch.testing.assert_close(depth, wall)
    torch.testing.assert_close(points[indices[wall > 0]], cameras.unproject(wall)[wall > 0])
