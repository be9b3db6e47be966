import pytest
import torch

from vggd_ns import Cameras, VggdError
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.synthetic import TrafficStreet


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    street = TrafficStreet(30, frames=4)
    return street, street.write(tmp_path_factory.mktemp("traffic"), (36, 64))


def test_the_photos_are_the_truth_at_each_cameras_own_time(recorded):
    street, drive = recorded
    frame = drive[2]
    assert len(drive) == 4 and len(frame.points) > 20_000
    for shot, camera, image in zip(frame.shots, frame.cameras, frame.images):
        assert (street.truth(camera, shot.timestamp / 1e6).rgb[0] - image / 255).abs().mean() < 0.012
    assert torch.allclose(frame.ego_to_world, street.pose(frame.time), atol=1e-2)


def test_each_cars_pixels_lie_in_its_box_as_it_moves(recorded):
    street, drive = recorded
    cameras, time = Cameras.cat(drive[0].cameras), drive[0].time + 0.4
    truth = street.truth(cameras, time)
    points = cameras.unproject(truth.depth.double())
    seen = []
    for box in street.boxes(time):
        local = transformed_points(invert(box.box_to_world), points[truth.instances == street.tracks.index(box.track)])
        assert (local.abs() <= torch.tensor(box.size) / 2 + 0.01).all()
        seen += [box.track] * (len(local) > 0)
    assert set(street.moving[:2]) < set(seen) and set(seen) - set(street.moving)

    first, last = ({box.track: box.box_to_world[:3, 3] for box in drive[number].boxes} for number in (0, 3))
    for track in first.keys() & last.keys():
        assert ((first[track] - last[track]).norm() > 0.4) == (track in street.moving)


def test_a_car_that_is_left_out_shows_what_was_behind_it(recorded):
    street, drive = recorded
    camera, time = drive[0].cameras[0], drive[0].time
    whole, without = street.truth(camera, time), street.truth(camera, time, without=street.moving[:1])
    car = whole.instances == street.tracks.index(street.moving[0])
    assert car.sum() > 10 and (without.depth[car] > whole.depth[car]).all()
    assert (without.instances[~car] == whole.instances[~car]).all()


def test_a_long_drive_has_street_and_traffic_to_its_end(recorded):
    street = TrafficStreet(30, frames=4000)
    start = recorded[1][0]
    time = start.time + 3999 / 12
    camera = start.cameras[2].transformed(street.pose(time) @ invert(start.ego_to_world))
    depth = street.truth(camera, time).depth[0]
    assert depth[-1].max() < 10 and (depth[:18] < 60).float().mean() > 0.05
    assert len({box.track for box in street.boxes(time)} & set(street.moving)) >= 6


def test_a_folder_in_use_is_refused(recorded, tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(VggdError, match="not empty"):
        recorded[0].write(tmp_path)
