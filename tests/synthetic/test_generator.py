import math
from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from vggd_ns.synthetic import Street, SyntheticSample, solids
from vggd_ns.synthetic.layout import Layout
from vggd_ns.synthetic.optics import Light
from vggd_ns.synthetic.raycast import World
from vggd_ns.synthetic.rigs import FARTHEST, random_rig


def test_rays_meet_solids_and_the_ground_where_closed_forms_say():
    layout, things = Layout(Random(0), "town", clear=10, plain=True), solids.Solids()
    grey = (0.5, 0.5, 0.5)
    things.add(solids.ELLIPSOID, solids.PLAIN, (10, 0, 2), (2, 2, 2), grey)
    things.add(solids.BOX, solids.PLAIN, (0, 10, 2), (2, 2, 2), grey, turn=(math.pi / 4, 0, 0))
    things.add(solids.CYLINDER, solids.PLAIN, (-10, 0.6, 2), (2, 2, 4), grey)
    things.add(solids.GABLE, solids.PLAIN, (0, -10, 2), (6, 4, 2), grey)
    layout.solids, layout.nodes = things.packed()
    pose = np.eye(4)
    pose[2, 3] = 2
    rays = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0], [1, 1, -0.5], [0, 0, 1]])
    distances = World(layout, Light.random(Random(0))).cast(pose, rays)[1]
    np.testing.assert_allclose(distances, [9, 10 - math.sqrt(2), 9.2, 9, 4, math.inf], rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_an_outings_frames_agree_with_each_other(seed):
    bin = SyntheticSample(Random(seed), (48, 80), cameras=1 + seed % 2).bin()
    context, start = bin.context[:1], bin.start[:1]
    points = context.cameras.unproject(context.depth)[context.depth < FARTHEST]
    pixels, z = start.cameras.project(points)
    grid = 2 * pixels / torch.tensor([80, 48]) - 1
    found = F.grid_sample(start.depth[:, None], grid[:, None], align_corners=False)[0, 0]
    inside = (grid.abs() < 0.95).all(-1)
    assert inside.sum() > 200 and (found / z - 1)[inside].abs().median() < 0.03
    assert bin.target.images.min() >= 0 and bin.target.images.max() <= 1 and context.images.std() > 0.02


def test_rigs_span_the_lenses_and_heights_that_cars_have():
    rigs = [random_rig(Random(seed), 1 + seed % 8, (40, 60)) for seed in range(60)]
    angles = torch.cat([2 * (30 / rig.focal[:, 0]).atan().rad2deg() for rig in rigs])
    heights = torch.cat([rig.positions[:, 2] for rig in rigs])
    assert 30 <= angles.min() < 40 and 110 < angles.max() <= 120
    assert 1.2 <= heights.min() < 1.35 and 2.2 < heights.max() <= 2.5


def test_a_seed_gives_one_street():
    first, again, other = (Street(seed).record(0, (18, 32))[1].points for seed in (3, 3, 4))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_plain_street_is_the_one_that_the_documented_scores_are_on():
    """The values are those of the release."""
    photos, cloud = Street(3).record(2, (18, 32))
    assert [round(photo.image.mean(), 1) for photo in photos] == [102.1, 106.7, 84.3, 100.4, 88.7, 99.0]
    assert len(cloud.points) == 22_221 and np.abs(cloud.points).sum() == pytest.approx(365_802.448, abs=0.01)


def test_poles_and_signs_are_upright_things_by_the_road_that_stand_before_their_background():
    street = Street(3)
    camera = street.record(0, (90, 160))[0][0].camera
    depth, thin = street.see(camera)[1], street.poles_and_signs(camera)
    assert 20 < thin.sum() < 0.05 * thin.size and np.isfinite(depth[thin]).all()
    around = F.max_pool2d(torch.from_numpy(depth)[None], (1, 7), stride=1, padding=(0, 3))[0].numpy()
    assert (around > 1.1 * depth)[thin].mean() > 0.8
    points = camera.unproject(torch.from_numpy(depth).clamp(max=1000).float()[None])[0][thin]
    assert points[:, 2].min() > 0 and points[:, 2].max() < 11
