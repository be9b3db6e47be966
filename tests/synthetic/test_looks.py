"""The looks that only training's samples have."""

import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from vggd_ns.synthetic import heavy, solids
from vggd_ns.synthetic.layout import Layout
from vggd_ns.synthetic.optics import Film, Light
from vggd_ns.synthetic.plan import OWN_LANE
from vggd_ns.synthetic.raycast import World
from vggd_ns.synthetic.things import Builder, Site

LIGHT = replace(Light.random(Random(0), fair=True), visibility=1e9)
RED = (0.9, 0.0, 0.0)


def cast(things, origin, rays, light=LIGHT, **road):
    layout = Layout(Random(0), "town", clear=10, plain=True)
    layout.solids, layout.nodes = things.packed()
    layout.road = replace(layout.road, **road)
    pose = np.eye(4)
    pose[:3, 3] = origin
    return World(layout, light).cast(pose, np.array(rays, float), spread=0.001)[:2]


def test_glass_shows_the_sky_and_the_street_and_has_its_own_depth():
    things = solids.Solids()
    things.add(solids.BOX, solids.GLASS, (15, 1, 20), (10, 40, 40), (1, 1, 1), style=(4, 5, 0.05, 0.05, 0.1, 0.8))
    things.add(solids.BOX, solids.PLAIN, (-10, 0, 2), (2, 6, 4), RED)
    clear = replace(LIGHT, cloud=-9, sunlight=(0, 0, 0))
    (street, mirrored, sky), depth = cast(things, (0, 0, 2), [[1, 0, 0], [1, 0, 1], [-1, 0, 1]], clear)
    np.testing.assert_allclose(depth, [10, 10, math.inf])
    assert street[0] > 10 * street[1]
    np.testing.assert_allclose(mirrored / sky, 0.72, atol=0.1)


def test_a_wet_road_mirrors_what_stands_on_it_and_keeps_its_depth():
    things = solids.Solids()
    things.add(solids.BOX, solids.PLAIN, (30, 0, 10), (2, 40, 20), RED)
    rays = [[1, left, -0.1] for left in np.linspace(-0.1, 0.1, 50)]
    (dry, dry_depth), (wet, wet_depth) = (cast(things, (0, 0, 1.5), rays, soaked=soaked, wet=0.8) for soaked in (0, 1))
    np.testing.assert_allclose([dry_depth, wet_depth], 15)
    assert np.median(wet[:, 0] / wet[:, 1]) > 1.5 * np.median(dry[:, 0] / dry[:, 1])


@pytest.mark.parametrize("kind", heavy.KINDS)
def test_lorries_and_buses_have_the_size_of_real_ones(kind):
    build = Builder(Random(kind))
    length = heavy.KINDS[kind][2]
    heavy.add(build, Site(0, 0, 0), kind, length)
    ahead, beside, above = (
        cast(build.solids, origin, [ray])[1][0]
        for origin, ray in [((30, 0, 1), (-1, 0, 0)), ((-1, 30, 1.7), (0, -1, 0)), ((-1, 0, 30), (0, 0, -1))]
    )
    assert 30 - ahead == pytest.approx(length / 2, abs=0.01)
    assert 0.95 < 30 - beside < 1.26 and 1.8 < 30 - above < 4.6


def test_an_overpass_spans_the_road_with_headroom():
    layouts = (Layout(Random(seed), "motorway", clear=10) for seed in range(12))
    spanned = [layout for layout in layouts if layout.road.overpass_width]
    assert spanned
    for layout in spanned:
        site = layout.site(layout.road.overpass, OWN_LANE)
        pose = np.eye(4)
        pose[:3, 3] = site.x + layout.road.overpass_skew * site.y, site.y, site.z + 4.7
        assert 0.1 < World(layout, LIGHT).cast(pose, np.array([[0.0, 0, 1]]))[1][0] < 4.5


def test_jpeg_noise_grows_as_quality_falls_and_keeps_the_colours():
    radiance = np.random.default_rng(0).uniform(0.5, 1, (32, 32, 1)).astype(np.float32) * np.float32([0.6, 0.3, 0.1])
    clean, fine, coarse = (Film(jpeg_quality=quality).develop(radiance) for quality in (None, 90, 25))
    assert 0 < np.abs(fine - clean).mean() < np.abs(coarse - clean).mean() < 0.05
