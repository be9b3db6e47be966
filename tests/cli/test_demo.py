import json
import shutil
from pathlib import Path

import numpy as np

from tests.ply import read_ply
from tests.tiny import open_data
from tests.videos import frames_in
from vggd_ns import Reconstructor
from vggd_ns.cli.main import main
from vggd_ns.cli.models import demo as command
from vggd_ns.evaluation.scoring import predict
from vggd_ns.support.manifests import Manifest, files_in
from vggd_ns.support.outputs import replacing_tree
from vggd_ns.synthetic import Street


def test_the_demo_learns_and_writes_everything(demo, demo_run):
    scores = json.loads((demo / "scores.json").read_text())["results"]
    assert scores["psnr_novel"] > scores["psnr_novel_copy"] + 3 and scores["depth_delta1"] > 0.4
    video = frames_in(demo / "flythrough.mp4")
    assert len(video) == 96 and min(frame.std() for frame in video) > 10 and len(read_ply(demo / "scene.ply")) > 20_000


def test_its_depth_follows_the_street_and_the_sky_is_far(demo, demo_run):
    reconstructor = Reconstructor.load(demo_run, "cpu")
    dataset = open_data(demo / "street", reconstructor.model_config.resolution)
    street, shots = Street(int(dataset.source.val.scenes[0][7:])), dataset.source.val.frames_of(0)[1].shots
    truth = np.stack([street.see(shot.camera.resized(*dataset.size))[1] for shot in shots])
    depth = predict(reconstructor.network, dataset.for_viewing("val").load(0)).depth[12:].numpy()
    assert np.median(depth[np.isinf(truth)]) > 100
    ours, true = depth[truth < 40], truth[truth < 40]
    assert np.median(np.abs(ours / true - 1)) < 0.6 * np.median(np.abs(np.median(true) / true - 1))
    assert np.corrcoef(np.log(ours), np.log(true))[0, 1] > 0.6


def test_its_scores_name_files_that_exist(demo):
    evaluation = json.loads((demo / "scores.json").read_text())
    assert Path(evaluation["checkpoint"]).exists() and Path(evaluation["results"]["measured"]["data"]).exists()


def test_overwriting_it_keeps_a_run_that_was_saved_into_whole(demo, tmp_path):
    output = shutil.copytree(demo, tmp_path / "demo")
    (run,) = output.glob("runs/*/*/*")
    (run / "notes.txt").write_text("mine")
    before, manifest = files_in(run), Manifest(output, "demo")
    command._keep_changed_runs(manifest)
    with replacing_tree(manifest, "demo.json", command._unrecorded, overwrite=True) as staging:
        (staging / "demo.json").write_text("{}")
    assert files_in(run) == before and not (output / "street").exists()


def test_its_run_finds_its_data_once_both_are_in_place(demo, demo_run, tmp_path):
    main(["eval", str(demo_run), "--output-path", str(tmp_path / "again.json")])
    first, again = (json.loads(path.read_text())["results"] for path in (demo / "scores.json", tmp_path / "again.json"))
    assert again["psnr"] == first["psnr"]
