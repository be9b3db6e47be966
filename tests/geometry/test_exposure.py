from dataclasses import replace

import pytest
import torch

from tests.scenes import cloud, random_pose, ring
from vggd_ns import Cameras, Gaussians, VggdError, render
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.paths import motion

GAINS = torch.tensor([[1, 1, 1], [3, 3, 3], [2, 1.8, 1.5], [3.5, 3.5, 3.5], [0.7, 0.7, 0.8], [1.2, 1.2, 1.2]])


def exposed(cameras):
    return replace(cloud(), exposure=Exposure(cameras, GAINS[: len(cameras)]))


@pytest.mark.parametrize("reach", [0, 5e6])
def test_each_recorded_camera_gets_its_own_gain_at_any_size_and_in_any_world(reach):
    cameras, world = ring(6), random_pose(0, reach)
    singles = [cameras[view].resized(16, 24).transformed(world) for view in range(6)]
    drawn, plain = (render(gaussians.transformed(world), singles).rgb for gaussians in (exposed(cameras), cloud()))
    torch.testing.assert_close(drawn, plain * GAINS[..., None, None], rtol=1e-3, atol=1e-5)


def test_the_gain_holds_near_a_camera_and_turns_without_a_jump():
    cameras = ring(6)
    exposure = Exposure(cameras, GAINS)
    torch.testing.assert_close(exposure.gains_for(cameras.transformed(motion(2, 2, 0, 5))), GAINS, rtol=0.02, atol=0)
    turning = Cameras.cat([cameras[0].transformed(motion(yaw=degrees)) for degrees in range(361)])
    assert exposure.gains_for(turning).log().diff(dim=0).abs().max() < 0.12


def test_the_cameras_of_a_stereo_pair_keep_their_own_gains():
    pair = Cameras.cat([ring(1), ring(1).transformed(motion(left=-0.5))])
    torch.testing.assert_close(Exposure(pair, GAINS[:2]).gains_for(pair), GAINS[:2], rtol=1e-3, atol=0)


def test_a_saved_gaussian_has_the_exposure_of_the_camera_that_faces_it(tmp_path):
    cameras = ring(6)
    means = (cameras.positions + 30 * cameras.rotations[:, :, 2]).float()
    grey = Gaussians(means, torch.ones(6, 4), torch.ones(6, 3), torch.ones(6), torch.full((6, 3), 0.25))
    replace(grey, exposure=Exposure(cameras, GAINS)).save(tmp_path / "scene.ply")
    torch.testing.assert_close(Gaussians.load(tmp_path / "scene.ply").colors, 0.25 * GAINS, rtol=1e-2, atol=0)


def test_scenes_of_different_exposures_are_baked_when_joined():
    first, second = exposed(ring(6)), cloud()
    joined = Gaussians.cat([first, second])
    assert joined.exposure is None and joined.colors.equal(torch.cat([first.baked().colors, second.colors]))
    assert Gaussians.cat([first[:5], first[5:]]).exposure is first.exposure


@pytest.mark.parametrize(("cameras", "cause"), [([], "one or more"), ([ring(1, 8, 8), ring(1, 9, 8)], "by itself")])
def test_a_list_that_cannot_be_one_render_is_refused(cameras, cause):
    with pytest.raises(VggdError, match=cause):
        render(cloud(), cameras)
