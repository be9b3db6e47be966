"""nerfstudio's own commands on our methods."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.ply import read_ply
from tests.scenes import decibels
from tests.tiny import ns, ns_eval, ns_train, open_data
from vggd_ns import Reconstructor, render
from vggd_ns.evaluation.scoring import predict
from vggd_ns.geometry.paths import OPENGL_FLIP


@pytest.fixture(scope="module")
def shown(tiny_run, street):
    """The first val bin, and its renders by the core alone."""
    bin = open_data(street).for_viewing("val").load(0)
    return bin, predict(Reconstructor.load(tiny_run, "cpu").network, bin).rgb


def picture(path):
    return torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1) / 255


def test_ns_eval_writes_the_designed_keys(own_run, tmp_path):
    results = ns_eval(own_run, tmp_path / "scores.json", "--render-output-path", tmp_path / "pictures")
    keys = "psnr ssim lpips psnr_novel ssim_novel lpips_novel psnr_novel_copy lpips_novel_copy psnr_input depth_absrel"
    assert set(keys.split()) <= results.keys() and "pcc" not in results
    assert results["bins"] == len([*(tmp_path / "pictures").iterdir()]) > 1
    assert (results["measured"]["resolution"], results["measured"]["depth_reference"]) == ([16, 32], "lidar")


def test_a_short_run_is_scored_at_its_start_middle_and_end(street, tiny_dino, tmp_path, capsys):
    from nerfstudio.utils import writer

    run = ns_train(street, tiny_dino, tmp_path, 7, "--pipeline.eval-bins", 2)
    writer.EVENT_WRITERS[0].tb_writer.flush()
    events = EventAccumulator(str(run)).Reload()
    assert {"Train Loss Dict/scale_warmup", "Train Metrics Dict/depth_ratio"} <= set(events.Tags()["scalars"])
    assert [event.step for event in events.Images("Eval Images/bin")] == [0, 5, 7]
    scores = events.Scalars("Eval Images Metrics Dict (all images)/psnr_novel")
    assert [event.step for event in scores] == [0, 5, 7] and scores[0].value != scores[-1].value
    printed = capsys.readouterr().err
    assert "the paper used Metric3D" in printed and "websocket" not in printed
    verdict = rf"on 2 val bins: {scores[0].value:.2f} dB before, {scores[-1].value:.2f} dB after, \S+ dB for a copy"
    assert re.search(verdict, printed.splitlines()[-1])


def test_ns_export_writes_the_scene_with_its_stages(tiny_run, street, tmp_path):
    ns("export", "gaussian-splat", "--load-config", tiny_run / "config.yml", "--output-dir", tmp_path)
    scene = Reconstructor.load(tiny_run, "cpu").scene(open_data(street).splits["val"].frames_of(0)[1])
    exported, expected = (
        render(own, scene.cameras[1]).rgb for own in (read_ply(tmp_path / "splat.ply"), scene.gaussians)
    )
    assert decibels(exported, expected) > 40


def test_ns_render_dataset_draws_each_view_from_its_own_bin(tiny_run, shown, street, tmp_path):
    flags = (
        "--output-path",
        tmp_path,
        "--rendered-output-names",
        "rgb",
        "--image-format",
        "png",
        "--split",
        "train+test",
    )
    ns("render", "dataset", "--load-config", tiny_run / "config.yml", *flags)
    assert decibels(picture(tmp_path / "test/rgb/street-1_bin000/CAM_FRONT-end.png"), shown[1][6]) > 45
    bins = open_data(street).for_viewing("train")
    expected = predict(Reconstructor.load(tiny_run, "cpu").network, bins.load(2)).rgb[15]
    assert decibels(picture(tmp_path / "train/rgb/street-0_bin002/CAM_BACK-input.png"), expected) > 45
    assert len([*tmp_path.glob("train/rgb/*/*.png")]) == 18 * len(bins)


def test_ns_render_camera_path_draws_the_chosen_bin(tiny_run, street, tmp_path, monkeypatch):
    monkeypatch.setenv("VGGD_BIN", "street-0_bin001")
    monkeypatch.setenv("VGGD_DETAIL", "0")
    monkeypatch.setattr("nerfstudio.utils.install_checks.check_ffmpeg_installed", lambda: None)  # Images need none.
    bin = open_data(street).for_viewing("train").load(1)
    camera = bin.target.cameras[3].with_(
        intrinsics=torch.tensor([[[20.0, 0, 30], [0, 20, 20], [0, 0, 1]]]).double(), height=40, width=60
    )
    pose = {"camera_to_world": (camera.camera_to_world[0] @ OPENGL_FLIP).flatten().tolist(), "fov": 90, "aspect": 1.5}
    (tmp_path / "path.json").write_text(
        json.dumps({"render_height": 40, "render_width": 60, "seconds": 1, "camera_path": [pose]})
    )
    flags = ("--output-path", tmp_path / "out", "--output-format", "images", "--image-format", "png")
    ns(
        "render",
        "camera-path",
        "--load-config",
        tiny_run / "config.yml",
        "--camera-path-filename",
        tmp_path / "path.json",
        *flags,
    )
    frame = open_data(street).splits["train"].frames_of(1)[1]
    expected = render(Reconstructor.load(tiny_run, "cpu").scene(frame, detail=False).gaussians, camera).rgb[0]
    assert decibels(picture(tmp_path / "out" / "00000.png"), expected) > 45


def test_a_run_that_cannot_work_stops_before_it_makes_a_folder(real_data, tiny_dino, tmp_path):
    for data, extra, cause in (
        (tmp_path / "absent", (), "There is no folder"),
        (real_data / "nuscenes", (), "no train bins.*three usable frames"),
        (real_data / "kitti", ("--machine.num-devices", 64), "asks for 64 GPUs"),
        (real_data / "kitti", ("--pipeline.datamanager.resolution", 9000, 9000), "outside the limits"),
    ):
        with pytest.raises(SystemExit, match=cause):
            ns_train(data, tiny_dino, tmp_path / "outputs", 1, *extra)
    assert not (tmp_path / "outputs").exists()


def test_config_yml_names_only_the_plugins_own_classes(tiny_run):
    """Stored runs need each of these paths for ever."""
    named = set(re.findall(r"vggd_ns\.([\w.]+)", (tiny_run / "config.yml").read_text()))
    assert named == {
        *("plugin.config.VggdTrainerConfig", "plugin.trainer.VggdTrainer"),
        *("plugin.pipeline.VggdPipelineConfig", "plugin.pipeline.VggdPipeline"),
        *("plugin.datamanager.VggdDataManagerConfig", "plugin.datamanager.VggdDataManager"),
        *("plugin.model.VggdModelConfig", "plugin.model.VggdModel"),
    }


def test_the_entry_points_register_both_methods_and_import_nothing_heavy():
    script = (
        "import sys, nerfstudio.scripts.eval; from nerfstudio.configs.method_configs import all_methods;"
        "assert {'vggd', 'vggd-lite', 'nerfacto'} <= all_methods.keys();"
        "print(list(sys.modules))"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not [name for name in ("numba", "lpips", "transformers", "onnxruntime") if f"'{name}'" in loaded]
