"""A drive's scene and its file, on closed-form shapes."""

import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.scenes import decibels
from tests.simulation.scenes import GREY, RED, START, WALL, WORLD, car_pose, street
from vggd_ns import Actor, Cameras, DriveScene, Gaussians, VggdError, render
from vggd_ns.geometry.rotations import quaternion_to_matrix
from vggd_ns.reconstruction.drive.node import Node

STORED = Path(__file__).with_name("format_1.vggd")


def pixel_of(camera, x, y, z):
    point = (WORLD @ torch.tensor([x, y, z, 1], dtype=torch.float64))[None, :3]
    column, row = camera.project(point)[0][0, 0].long().tolist()
    return row, column


@pytest.mark.parametrize("seconds", [0.0, 0.537])
def test_a_view_has_each_things_colour_depth_and_instance_between_frames_too(seconds):
    scene = street()
    front, back = scene.recording.cameras(START + seconds)
    view = scene.render([front, back], START + seconds)
    ahead = 6 + 6 * seconds
    for (x, y, z), track in (((WALL, 0, 3), None), ((12, -4, 0.9), "parked"), ((ahead, 2.9, 1.1), "ahead")):
        pixel = (0, *pixel_of(front, x, y, z))
        assert float(view.depth[pixel]) == pytest.approx(x - 5 * seconds, rel=0.03)
        assert int(view.instances[pixel]) == (view.tracks.index(track) if track else -1)
    assert view.rgb[0].permute(1, 2, 0)[pixel_of(front, 12, -4, 0.9)].tolist() == pytest.approx(RED, abs=0.02)
    assert view.rgb[1].permute(1, 2, 0)[pixel_of(back, -6, 0, 0)].tolist() == pytest.approx(
        [grey / 2 for grey in GREY], abs=0.02
    )
    assert view.depth[1, 0, 0] == 4000 and not view.unseen.any()


def test_instances_hold_for_more_actors_than_one_pass_has_bits():
    scene = street()
    small = scene.actors["parked"].gaussians
    small = replace(small, means=small.means / 4, scales=small.scales / 4)
    places = [(12.0, y - 5.0, 2.0) for y in range(11)]
    actors = {}
    for number, place in enumerate(places):
        pose = car_pose(0).clone()
        pose[:3, 3] += WORLD[:3, :3] @ torch.tensor(place, dtype=torch.float64)
        track = replace(scene.actors["parked"].track, poses=pose[None])
        actors[f"car-{number}"] = replace(scene.actors["parked"], gaussians=small, track=track)
    front = scene.recording.cameras(START)[0].resized(108, 192)
    found = replace(scene, actors=actors).render(front, START).instances[0]
    assert [int(found[pixel_of(front, *place)]) for place in places] == list(range(11))


def test_one_moment_as_gaussians_draws_as_the_scene_does(tmp_path):
    scene, time = street(), START + 1
    cameras = scene.recording.cameras(time)
    assert decibels(render(scene.at(time), cameras).rgb, scene.render(cameras, time).rgb) > 50
    scene.at(time).save(tmp_path / "moment.ply")
    assert len(Gaussians.load(tmp_path / "moment.ply")) == len(scene.at(time))


def test_stretches_cross_fade_without_a_seam():
    scene = street()
    (stretch,) = scene.stretches

    def part(times, brightness):
        gaussians = stretch.background.gaussians
        tinted = replace(stretch.background, gaussians=replace(gaussians, colors=gaussians.colors * brightness))
        views = Cameras.cat([scene.recording.cameras(START + time)[0] for time in times])
        return replace(stretch, background=tinted, views=views)

    joined = replace(scene, stretches=(part([0, 0.5, 0.9], 1.0), part([1.1, 1.5, 2], 2.0)), actors={})
    times = START + np.linspace(0, 2, 41)
    road = torch.stack([joined.render(scene.recording.cameras(t)[0], t).rgb[0, 0, -1, 48] for t in times])
    assert road[[0, -1]].tolist() == pytest.approx([0.4, 0.8], abs=0.02)
    assert road.diff().abs().max() < 0.06
    assert len(joined.background.gaussians) == len(stretch.background.gaussians)


def test_bad_times_and_tracks_are_refused_with_what_there_is():
    scene = street()
    with pytest.raises(VggdError, match=r"1600000000\.00 to 1600000002\.00"):
        scene.render(scene.recording.cameras(START), 0.5)
    with pytest.raises(VggdError, match="Did you mean 'parked'"):
        scene.without("parkd")


def test_an_exact_file_gives_the_same_pictures(tmp_path):
    scene = street()
    scene.save(tmp_path / "street.vggd", exact=True)
    loaded, cameras = DriveScene.load(tmp_path / "street.vggd"), scene.recording.cameras(START + 1)
    assert loaded.render(cameras, START + 1).rgb.equal(scene.render(cameras, START + 1).rgb)
    assert [(box.track, box.size) for box in loaded.boxes(START)] == [(b.track, b.size) for b in scene.boxes(START)]


def covariances(gaussians):
    axes = quaternion_to_matrix(gaussians.quats) * gaussians.scales[:, None]
    return axes @ axes.mT


def test_a_quantised_actor_keeps_each_gaussian_to_a_share_of_its_size(tmp_path):
    random = torch.Generator().manual_seed(0)
    numbers, scales = torch.arange(500), (torch.rand(500, 1, generator=random) * 8 - 6).exp().expand(500, 3)
    means = torch.randn(500, 3, generator=random) * 300 * scales
    sides = scales * torch.tensor([3, 1, 0.1])[torch.rand(500, 3, generator=random).argsort(1)]
    colors = torch.stack([numbers // 25 / 10, numbers % 25 / 10, torch.zeros(500)], dim=1)
    gaussians = Gaussians(means, torch.randn(500, 4, generator=random), sides, torch.full((500,), 0.6), colors)
    street().actors["parked"].with_node(Node(gaussians, numbers % 3 == 0, torch.zeros(500))).save(tmp_path / "a.vggd")
    loaded = Actor.load(tmp_path / "a.vggd")
    back = (10 * loaded.gaussians.colors[:, :2]).round().long() @ torch.tensor([25, 1])
    assert sorted(back.tolist()) == numbers.tolist() and loaded.guessed.equal(back % 3 == 0)
    assert ((loaded.gaussians.means - means[back]).abs() <= scales[back] / 7.9).all()
    expected, found = (covariances(part) for part in (gaussians[back], loaded.gaussians))
    assert ((found - expected).norm(dim=(1, 2)) < 0.16 * expected.norm(dim=(1, 2))).all()


def test_a_file_of_the_first_format_draws_as_it_did():
    scene = DriveScene.load(STORED)
    front = scene.recording.cameras(START)[0]
    view = scene.render(front, START)
    assert view.rgb[0].permute(1, 2, 0)[pixel_of(front, 12, -4, 0.9)].tolist() == pytest.approx(RED, abs=0.02)
    assert float(view.depth[0][pixel_of(front, WALL, 0, 3)]) == pytest.approx(WALL, rel=0.01)
    assert list(scene.actors) == ["parked", "ahead"] and scene.span == (START, START + 2)


def rewritten(**members):
    content = io.BytesIO()
    with np.load(STORED) as archive:
        np.savez(content, **{**archive, **members})
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "not a whole"),
        (lambda: STORED.read_bytes()[:5000], "not a whole"),
        (lambda: STORED.read_bytes().replace(STORED.read_bytes()[900:910], bytes(10), 1), "not a whole"),
        (lambda: rewritten(header=np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8)), "format 99"),
        (lambda: rewritten(**{"path/times": np.array([print], object)}), "allow_pickle"),
        (lambda: rewritten(**{"path/poses": np.zeros((21, 4, 4))}), "rigid"),
        (lambda: rewritten(**{"stretches/0/gains": np.full((2, 3), np.nan, np.float32)}), "gains"),
    ],
)
def test_a_damaged_file_is_refused_by_name(content, message, tmp_path):
    (tmp_path / "bad.vggd").write_bytes(content())
    with pytest.raises(VggdError, match=f"bad.vggd.*{message}"):
        DriveScene.load(tmp_path / "bad.vggd")
