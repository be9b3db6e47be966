import json

import numpy as np

from tests.ply import read_ply
from tests.tiny import open_data
from tests.videos import frames_in
from vggd_ns import Reconstructor
from vggd_ns.cli.main import main
from vggd_ns.evaluation.scoring import predict
from vggd_ns.synthetic import Street


def test_the_demo_learns_and_writes_everything(demo, demo_run):
    scores = json.loads((demo / "scores.json").read_text())["results"]
    assert scores["psnr_novel"] > scores["psnr_novel_copy"] + 3 and scores["depth_delta1"] > 0.35
    video = frames_in(demo / "flythrough.mp4")
    assert len(video) == 96 and min(frame.std() for frame in video) > 10 and len(read_ply(demo / "scene.ply")) > 20_000


def test_the_sky_is_far_after_training(demo, demo_run):
    reconstructor = Reconstructor.load(demo_run, "cpu")
    dataset = open_data(demo / "street", reconstructor.model_config.resolution)
    street, shots = Street(int(dataset.source.val.scenes[0][7:])), dataset.source.val.frames_of(0)[1].shots
    sky = np.stack([np.isinf(street.see(shot.camera.resized(*dataset.size))[1]) for shot in shots])
    assert predict(reconstructor.network, dataset.for_viewing("val").load(0)).depth[12:][sky].median() > 100


def test_its_run_finds_its_data_once_both_are_in_place(demo, demo_run, tmp_path):
    main(["eval", str(demo_run), "--output-path", str(tmp_path / "again.json")])
    first, again = (json.loads(path.read_text())["results"] for path in (demo / "scores.json", tmp_path / "again.json"))
    assert again["psnr"] == first["psnr"]
