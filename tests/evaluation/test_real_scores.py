"""The documented scores, on a few bins of each real drive. The floors are those of release 0.2.0, less 0.1 dB."""

import json

import pytest

from benchmarks.scores import stages as benchmark
from tests.tiny import open_data, vggd
from vggd_ns import Reconstructor
from vggd_ns.evaluation.scoring import draw_bins, score, summarise
from vggd_ns.evaluation.stages import Stages

BINS = (0, 16, 32, 47)


@pytest.mark.parametrize(
    ("size", "detail", "novel", "own_view", "absrel"),
    [((96, 320), False, 18.19, 23.98, 0.085), ((168, 544), True, 17.74, 34.9, 0.037)],
)
def test_kitti_with_lidar(real_data, size, detail, novel, own_view, absrel):
    bins = open_data(real_data / "kitti", size).for_scoring()
    drawn = draw_bins(Reconstructor.load(device="cpu"), bins, BINS, stages=Stages(lidar=True, detail=detail))
    scores = summarise(BINS, {number: score(bin, views, None) for number, bin, views in drawn})
    assert scores["psnr_novel"] > novel and scores["psnr_input"] > own_view and scores["depth_absrel"] < absrel


def test_kittis_left_camera_replays_as_its_right_one(real_data, tmp_path):
    replayed, unchanged = benchmark.stereo(real_data / "native" / "kitti-raw", tmp_path)
    assert replayed > 20.7 and unchanged == pytest.approx(13.2, abs=0.1)


def test_a_replay_without_a_move_gives_pandasets_photos_back(real_data, tmp_path):
    flags = ("--key-frames", "--cameras", "CAM_FRONT", "--no-neighbours")
    vggd("replay", "--data", real_data / "pandaset", "--output", tmp_path, *flags)
    assert json.loads((tmp_path / "replay.json").read_text())["psnr"] > 47
