from dataclasses import replace

import pytest

from tests.simulation.scenes import START, WORLD, box_pose, car_pose, street
from vggd_ns import Simulator, VggdError
from vggd_ns.geometry.paths import motion


def with_road(scene, change):
    (stretch,) = scene.stretches
    gaussians = replace(stretch.background.gaussians, colors=change(stretch.background.gaussians))
    return replace(scene, stretches=(replace(stretch, background=replace(stretch.background, gaussians=gaussians)),))


@pytest.fixture(scope="module")
def textured():
    """The street with a texture that its scene lacks, and photos of it."""
    true = with_road(street(), lambda road: road.colors + 0.05 * (4 * road.means[:, :1]).sin())
    return true, [Simulator(true).observe(START + tenths / 10) for tenths in range(21)]


def error(frame, truth, rows=slice(40, None), columns=slice(None)):
    pairs = zip(frame.pictures, truth.pictures)
    return [float((one.rgb - other.rgb)[:, rows, columns].abs().mean()) for one, other in pairs]


def test_photos_bring_back_a_texture_that_the_gaussians_lack_in_each_cameras_exposure(textured):
    true, photos = textured
    moment = (START + 1.05, car_pose(1.05) @ motion(left=-0.1))
    truth, plain = Simulator(true).observe(*moment), Simulator(street(), photos=False).observe(*moment)
    sharp = Simulator(replace(street(), recording=replace(street().recording, frames=tuple(photos)))).observe(*moment)
    assert all(better < 0.75 * worse for better, worse in zip(error(sharp, truth), error(plain, truth)))

    later = Simulator(street(), photos=photos).observe(START + 0.2, moment[1])
    assert later.images[0][..., 56:].equal(sharp.images[0][..., 56:])


def test_photos_paint_no_removed_car_back_and_no_road_onto_a_new_one(textured):
    def greyed(scene):
        """As grey as the road, so that colours cannot tell them apart."""
        actors = {
            name: replace(a, gaussians=replace(a.gaussians, colors=0 * a.gaussians.colors + 0.44))
            for name, a in scene.actors.items()
        }
        return replace(scene, actors=actors)

    recorded = greyed(textured[0])
    photos = [Simulator(recorded).observe(START + tenths / 10) for tenths in (9, 10, 11)]
    edited = greyed(street()).with_actor("parked", recorded.actors["parked"], {START: box_pose(11, 0)}).without("ahead")
    sharp, plain = (Simulator(edited, photos=given).observe(START + 1) for given in (photos, False))
    cars = (photos[1].instances[0] >= 0) | (plain.instances[0] >= 0)
    changes = (sharp.pictures[0].rgb - plain.pictures[0].rgb).abs().amax(0)
    assert cars.sum() > 800 and changes[cars].max() < 0.004 and changes[~cars].max() > 0.02


def test_frames_that_the_scene_was_not_made_from_do_not_serve(textured):
    between, elsewhere = (
        Simulator(street()).observe(START + 0.55),
        Simulator(street()).observe(START, WORLD @ motion(25)),
    )
    with pytest.raises(VggdError, match="None of `photos`"):
        Simulator(street(), photos=[between, elsewhere])


def test_a_parked_cars_shadow_goes_with_it():
    def shaded(road):
        local = (road.means + road.origin - box_pose(14, -4)[:3, 3]) @ WORLD[:3, :3]
        return road.colors * (1 - 0.8 * ((local[:, :1].abs() < 2.2) & (local[:, 1:2].abs() < 1.2))).float()

    scene = with_road(street(), shaded)
    bare, removed = (
        Simulator(s).observe(START + 1) for s in (replace(street(), actors={}), scene.without(*scene.actors))
    )
    left = Simulator(replace(scene, actors={})).observe(START + 1)
    place = (slice(35, 42), slice(66, 86))
    assert error(left, bare, *place)[0] > 0.1 and error(removed, bare, *place)[0] < 0.01
    assert removed.unseen[0][37, 74] and not removed.unseen[0][45, 48]
