"""Whole drives, against the generator's truth."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

from tests.scenes import decibels
from tests.tiny import vggd
from vggd_ns import Cameras, DriveScene, Reconstructor, VggdError, open_drives
from vggd_ns.reconstruction.drive.checkpoints import Checkpoints
from vggd_ns.reconstruction.drive.planning import Planning


def front_only(frames, **changes):
    return [replace(frame, shots=frame.shots[:1], **changes) for frame in frames]


def test_a_held_out_frame_and_a_lane_change_match_the_truth(refined, traffic):
    street, drive = traffic
    frame = drive[4]
    cameras = Cameras.cat(frame.cameras)
    view = refined.render(cameras, [shot.timestamp / 1e6 for shot in frame.shots])
    assert decibels(view.rgb, torch.stack(frame.images) / 255) > 24

    aside = cameras.shifted(2 * frame.ego_to_world[:3, 1])
    view, truth = refined.render(aside, frame.time), street.truth(aside, frame.time)
    assert decibels(view.rgb, truth.rgb) > 21
    assert (view.depth / truth.depth).log().abs()[truth.depth < 40].median() < 0.05
    assert (view.depth[truth.depth.isinf()] > 100).float().mean() > 0.6


def test_actors_are_where_the_cars_are_and_leave_the_road_behind(refined, traffic):
    street, drive = traffic
    frame, leader = drive[4], street.moving[0]
    camera = frame.cameras[0].resized(108, 192)
    view, truth = refined.render(camera, frame.time), street.truth(camera, frame.time)
    ours, theirs = view.instances == view.tracks.index(leader), truth.instances == street.tracks.index(leader)
    assert (ours & theirs).sum() / (ours | theirs).sum() > 0.65

    emptied = refined.without(*refined.actors).render(camera, frame.time)
    on_cars = (truth.instances >= 0) & (truth.depth < 40)
    assert (emptied.depth > 1.1 * truth.depth)[on_cars].float().mean() > 0.7


def test_the_file_is_small_and_draws_alike(refined, traffic, tmp_path):
    frame = traffic[1][4]
    refined.save(tmp_path / "scene.vggd")
    refined.at(frame.time).save(tmp_path / "scene.ply")
    assert (tmp_path / "scene.vggd").stat().st_size <= 0.15 * (tmp_path / "scene.ply").stat().st_size
    pictures = [s.render(frame.cameras, frame.time).rgb for s in (refined, DriveScene.load(tmp_path / "scene.vggd"))]
    assert decibels(*pictures) > 38


@pytest.mark.parametrize("lidar", [True, False])
def test_without_boxes_a_moving_car_stays_out_of_the_background(reconstructor, traffic, lidar):
    street, drive = traffic
    scene = reconstructor.drive(front_only(drive, read_boxes=list), steps=60, lidar=lidar)
    frame = drive[2]
    view, truth = scene.render(frame.cameras[0], frame.time), street.truth(frame.cameras[0], frame.time)
    on_leader = truth.instances == street.tracks.index(street.moving[0])
    assert not scene.actors and (view.depth > 1.1 * truth.depth)[on_leader].float().mean() > 0.5
    assert decibels(view.rgb[0][:, truth.instances[0] < 0], truth.rgb[0][:, truth.instances[0] < 0]) > 21


def test_a_stopped_drive_of_two_stretches_resumes_to_the_same_scene(reconstructor, traffic, tmp_path, monkeypatch):
    short = Reconstructor(reconstructor.network, reconstructor.model_config)
    planning = Planning(stretch_frames=3, overlap_frames=1)
    short.config = replace(short.config, drive=replace(short.config.drive, planning=planning))
    frames, save, saved = front_only(traffic[1][:6]), Checkpoints.save, []
    expected = short.drive(frames, steps=36)

    def save_and_stop(self, *arguments):
        save(self, *arguments)
        saved.append(self.key[-1])
        if len(saved) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        short.drive(frames, steps=36, checkpoints=tmp_path)
    resumed = short.drive(frames, steps=36, checkpoints=tmp_path)
    assert saved == ["0", "0", "1", "1"] and len(resumed.stretches) == 2
    for frame in frames:
        assert decibels(*(scene.render(frame.cameras, frame.time).rgb for scene in (resumed, expected))) > 60

    short.drive(frames[1:], steps=8, checkpoints=tmp_path)
    assert len(saved) > 4  # Another job takes nothing from these checkpoints.


def test_one_frame_is_enough_and_frames_out_of_order_are_refused(reconstructor, traffic):
    frame = front_only(traffic[1])[0]
    view = reconstructor.drive([frame], steps=20).render(frame.cameras, frame.time)
    assert decibels(view.rgb[0], frame.images[0] / 255) > 22
    with pytest.raises(VggdError, match="Frame 1 is not later"):
        reconstructor.drive(traffic[1][::-1])


def test_the_command_scores_what_it_stored_and_skips_a_damaged_frame(traffic, tmp_path, capsys):
    data = shutil.copytree(traffic[1][0].shots[0].path.parent, tmp_path / "data")
    drive = open_drives(data, find_masks=False).choose(None)
    damaged, output = drive[2].shots[0].path, tmp_path / "scene"
    damaged.write_bytes(damaged.read_bytes()[:-600])
    flags = ["reconstruct", "--data", data, "--output", output, "--cameras", drive[0].names[0], "--no-find-masks"]
    vggd(*flags, "--frames", "1:8", "--hold-out", 8, "--steps", 24)
    printed, results = capsys.readouterr(), json.loads((output / "scores.json").read_text())
    assert damaged.name in printed.err and results["held_out"] == [4]
    view = DriveScene.load(output / "scene.vggd").render(drive[4].cameras[0], drive[4].time)
    assert f"{decibels(view.rgb[0], drive[4].images[0] / 255):.2f}" in printed.out
    written = {path.name for path in output.iterdir()}
    assert written == {"scene.vggd", "scene.html", "drive.mp4", "scores.json", "comparison.png"}

    vggd(*flags, "--frames", "0:2", "--steps", 0, "--overwrite")
    assert not (output / "scores.json").exists()


def test_ranks_share_the_drives_and_leave_finished_ones(street, tmp_path, monkeypatch):
    flags = ["reconstruct", "--data", street, "--output", tmp_path, "--cameras", "CAM_FRONT", "--no-find-masks"]
    monkeypatch.setenv("WORLD_SIZE", "2")
    stamps = []
    for rank in "010":
        monkeypatch.setenv("RANK", rank)
        vggd(*flags, "--frames", "0:2", "--steps", 0, "--all-scenes")
        stamps.append({path.parent.name: path.stat().st_mtime_ns for path in tmp_path.glob("*/scene.vggd")})
    assert [sorted(found) for found in stamps[:2]] == [["street-0"], ["street-0", "street-1"]]
    assert stamps[2] == stamps[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hold-out 8", "Add --frames"),
        ("--frames : --no-detail", "for one frame"),
        ("--frames : --hold-out 1", "2 or"),
    ],
)
def test_flags_that_cannot_apply_are_refused(flags, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        vggd("reconstruct", "--data", "sample", "--output", tmp_path, *flags.split())
