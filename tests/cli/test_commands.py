import json
import runpy
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from tests.ply import read_ply
from tests.scenes import decibels
from tests.tiny import edit_table, ns_eval, open_data, scores_of, vggd
from vggd_ns import Reconstructor, render
from vggd_ns.data.reader import FrameReader
from vggd_ns.data.sensors import lidar
from vggd_ns.data.sensors.images import Window
from vggd_ns.data.sources.transforms import read_transforms
from vggd_ns.data.street import Street
from vggd_ns.evaluation.scoring import predict
from vggd_ns.metrics import scores as metrics

ROOT = Path(__file__).parents[2]


def frames_in(video):
    with av.open(str(video)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_inspect_counts_the_real_drives(real_data, capsys):
    found = {}
    for name in ("kitti", "ddad", "nuscenes"):
        vggd("inspect", "--data", real_data / name, "--json")
        found[name] = json.loads(capsys.readouterr().out)
    assert (found["kitti"]["train"], found["kitti"]["val"]["bins"]) == ({"scenes": 3, "frames": 398, "bins": 384}, 48)
    assert (
        found["ddad"]["train"]["bins"] == 1
        and found["nuscenes"]["train"]["bins"] == found["nuscenes"]["val"]["bins"] == 0
    )
    assert "needs three usable frames" in " ".join(found["nuscenes"]["notes"])


def test_inspect_draws_a_sheet_and_never_overwrites_unasked(street, tmp_path):
    command = ("inspect", "--data", street, "--sheet", tmp_path / "sheet.png")
    vggd(*command)
    assert Image.open(tmp_path / "sheet.png").width == 6 * 400
    with pytest.raises(SystemExit, match="--overwrite"):
        vggd(*command)
    vggd(*command, "--overwrite")


def test_a_mistake_ends_in_one_line_and_help_imports_no_torch(tmp_path):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=tmp_path)

    failed = run("-m", "vggd_ns.cli", "inspect", "--data", "nowhere")
    assert failed.returncode == 1 and len(failed.stderr.splitlines()) == 1 and "nowhere" in failed.stderr
    helped = run("-X", "importtime", "-m", "vggd_ns.cli", "--help")
    assert "reconstruct" in helped.stdout and "torch" not in helped.stderr


def test_the_demo_learns_and_writes_everything(demo, demo_run):
    scores = json.loads((demo / "scores.json").read_text())["results"]
    assert scores["psnr_novel"] > scores["psnr_novel_copy"] + 3 and scores["depth_absrel"] < 0.3
    video = frames_in(demo / "flythrough.mp4")
    assert len(video) == 96 and min(frame.std() for frame in video) > 10 and len(read_ply(demo / "scene.ply")) > 20_000


def test_the_sky_is_far_after_training(demo, demo_run):
    reconstructor = Reconstructor.load(demo_run, "cpu")
    dataset = open_data(demo / "street", reconstructor.card.resolution)
    street, shots = Street(int(dataset.source.val.scenes[0][7:])), dataset.source.val.frames_of(0)[1].shots
    sky = np.stack([np.isinf(street.see(shot.camera.resized(*dataset.size))[1]) for shot in shots])
    assert predict(reconstructor.network, dataset.for_viewing("val").load(0)).depth[12:][sky].median() > 100


def test_transforms_json_and_nuscenes_give_the_same_scene(real_data, demo_run, tmp_path):
    vggd(
        "reconstruct", "--model", demo_run, "--data", real_data / "rig" / "transforms.json", "--output", tmp_path / "a"
    )
    vggd("reconstruct", "--model", demo_run, "--data", real_data / "nuscenes", "--output", tmp_path / "b")
    views = FrameReader().read(read_transforms(real_data / "rig" / "transforms.json"), Window((48, 88)))
    first, second = (render(read_ply(tmp_path / name / "scene.ply"), views.cameras).rgb for name in "ab")
    assert decibels(first, second) > 45 and decibels(first, views.images) > 20
    with pytest.raises(SystemExit, match="exists"):
        vggd("reconstruct", "--model", demo_run, "--data", real_data / "rig", "--output", tmp_path / "a")


def replayed(root, size):
    drives = open_data(root, size).source
    return [FrameReader(lidar=True).read(drives.frame(number), Window(size)) for number in drives.frames_of_scene(None)]


def test_replay_without_a_shift_scores_as_evaluations_input_views(demo, demo_run, tmp_path):
    vggd("replay", "--model", demo_run, "--data", demo / "street", "--output", tmp_path)
    reconstructor = Reconstructor.load(demo_run, "cpu")
    dataset, frames = open_data(demo / "street", (48, 88)), replayed(tmp_path, (48, 88))
    bin, centre = dataset.for_scoring().load(0), dataset.source.val.frames_of(0)[1]
    views = min(frames, key=lambda views: (views.cameras.positions[0] - centre.shots[0].camera.positions[0]).norm())
    drawn, context = predict(reconstructor.network, bin), bin.context
    ours, evaluated = (
        metrics.psnr(rgb, context.images, context.kept()).mean() for rgb in (views.images, drawn.rgb[12:])
    )
    assert abs(ours - evaluated) < 0.1 and len(frames_in(tmp_path / "surround.mp4")) == len(frames) == 12
    assert metrics.depth_errors(drawn.depth[12:], views.lidar, context.kept())[0] < 0.1
    stored = np.array(Image.open(next(tmp_path.glob(f"depth/CAM_FRONT/*{centre.shots[0].timestamp}.png")))) / 256
    assert np.median(np.abs(stored - drawn.depth[12].numpy())) < 0.05


def test_replay_a_metre_to_the_left_beats_the_unshifted_images(demo, demo_run, tmp_path):
    vggd("replay", "--model", demo_run, "--data", demo / "street", "--output", tmp_path, "--left", 1)
    street, gains = Street(int(open_data(demo / "street").source.val.scenes[0][7:])), []
    for moved, recorded in zip(replayed(tmp_path, (48, 88))[::4], replayed(demo / "street", (48, 88))[::4]):
        shift = (moved.cameras.positions - recorded.cameras.positions) @ recorded.cameras.rotations[0]
        torch.testing.assert_close(shift, torch.tensor([[-1.0, 0, 0]] * 6).double(), atol=1e-3, rtol=0)
        large = np.stack([street.see(moved.cameras[view].resized(192, 352))[0] for view in range(6)])
        truth = torch.nn.functional.avg_pool2d(torch.from_numpy(large).permute(0, 3, 1, 2) / 255, 4)
        gains.append(
            metrics.psnr(moved.images, truth, moved.kept()) - metrics.psnr(recorded.images, truth, moved.kept())
        )
    assert torch.cat(gains).mean() > 3


def test_replay_takes_another_rig_and_writes_only_inside_its_output(tiny_run, own_street, tmp_path):
    (own_street / "v1.0-mini" / "splits.json").unlink()
    edit_table(own_street, "scene", lambda rows: rows[1].update(name="../../../out"))
    lens = {"fl_x": 500, "fl_y": 500, "cx": 400, "cy": 400, "w": 800, "h": 800}
    poses = {"ahead": np.eye(4), "behind": np.diag([-1.0, 1, -1, 1])}
    entries = [{"file_path": f"{name}.jpg", "transform_matrix": pose.tolist()} for name, pose in poses.items()]
    (tmp_path / "rig.json").write_text(json.dumps(lens | {"frames": entries}))
    output = tmp_path / "deep" / "replay"
    command = ("replay", "--model", tiny_run, "--data", own_street, "--rig", tmp_path / "rig.json", "--output")
    vggd(*command, output)
    assert {path.name for path in tmp_path.iterdir()} == {"deep", "own-street", "rig.json"} and len(
        [*output.parent.iterdir()]
    ) == 1
    dataset = open_data(output, None)
    assert dataset.source.channels == ["ahead", "behind"] and dataset.aspect == 1 and len(dataset.for_training()) > 1
    with pytest.raises(SystemExit, match="being read"):
        vggd(*command, own_street, "--overwrite")
    with pytest.raises(SystemExit, match="exists"):
        vggd(*command, output)


def test_replay_holds_no_more_frames_on_a_longer_drive(tiny_run, street, tmp_path, monkeypatch):
    import gc

    from vggd_ns.data.sources.nuscenes.writer import DriveWriter
    from vggd_ns.geometry import Gaussians, Views

    alive, add_frame = [], DriveWriter.add_frame

    def counting(*args):
        alive.append(sum(type(item) in (Views, Gaussians) for item in gc.get_objects()))
        return add_frame(*args)

    monkeypatch.setattr(DriveWriter, "add_frame", counting)
    gc.collect()
    vggd("replay", "--model", tiny_run, "--data", street, "--output", tmp_path)
    assert len(alive) == 10 and alive[-1] <= alive[0]


def test_vggd_eval_equals_ns_eval_on_one_device_or_two_and_is_reported(own_run, own_street, tmp_path, capsys):
    expected = ns_eval(own_run, tmp_path / "ns.json")
    vggd("eval", own_run, "--output-path", tmp_path / "two.json", "--devices", "cpu", "cpu")
    ours = json.loads((tmp_path / "two.json").read_text())
    assert ours.keys() == json.loads((tmp_path / "ns.json").read_text()).keys()
    assert (
        scores_of(ours["results"]) == pytest.approx(scores_of(expected))
        and ours["results"]["measured"] == expected["measured"]
    )

    odd = own_run.rename(tmp_path / "a|<b>")
    first = next((odd / "eval").iterdir())
    vggd("eval", odd, "--data", own_street, "--subset")
    capsys.readouterr()
    vggd("report", first, odd, "--output", tmp_path / "report")
    header, _, whole, subset = capsys.readouterr().out.splitlines()[:4]
    assert (
        f"| {expected['psnr']:.2f} |" in whole
        and r"a\|\<b\>" in subset
        and "| 1 | 0 |" in subset
        and "subset" in header
    )
    assert Image.open(tmp_path / "report" / "report.png").width > 2 * 6 * 32


def test_check_passes_a_sound_setup_and_fails_weights_that_know_no_depth(street, tiny_dino, tiny_vggt, capsys):
    vggd("check", "--data", street, "--method", "vggd-lite", "--weights", tiny_dino, "--resolution", 16, 32)
    assert "peak memory" in (printed := capsys.readouterr().out) and "hours" in printed
    with pytest.raises(SystemExit, match=r"correlation of .* with lidar"):
        vggd("check", "--data", street, "--weights", tiny_vggt, "--resolution", 32, 56)


def test_a_depth_that_is_right_passes_the_correlation_check(demo, demo_run):
    from vggd_ns.training.diagnostics import depth_correlation

    context = open_data(demo / "street", (48, 88)).for_training().load(0).context
    assert depth_correlation(Reconstructor.load(demo_run, "cpu").network, [context]) > 0.8


def test_the_example_script_writes_a_dataset_that_gives_the_same_bins(street, tmp_path):
    drives, frames = open_data(street).source, []
    for frame in map(drives.frame, drives.scenes["street-0"]):
        name = f"{len(frames)}.npy"
        np.save(tmp_path / name, lidar.read_points(frame.sweep.path))
        cameras = {
            f"eye{9 - n}": {
                "image": str(shot.path),
                "intrinsics": shot.camera.intrinsics[0].tolist(),
                "camera_to_world": shot.camera.camera_to_world[0].tolist(),
            }
            for n, shot in enumerate(frame.shots)
        }
        frames.append(
            {
                "time": len(frames) / 12,
                "cameras": cameras,
                "lidar": {"points": name, "lidar_to_world": frame.sweep.lidar_to_world.tolist()},
            }
        )
    (tmp_path / "drives.json").write_text(json.dumps({"mine": frames}))
    runpy.run_path(str(ROOT / "examples" / "write_dataset.py"))["main"](tmp_path / "drives.json", tmp_path / "own")
    ours, theirs = (open_data(root).for_training().load(0).target for root in (tmp_path / "own", street))
    assert ours.images.equal(theirs.images)
    torch.testing.assert_close(
        (ours.depth, ours.cameras.camera_to_world), (theirs.depth, theirs.cameras.camera_to_world)
    )


def test_the_gpu_benchmark_runs_small_without_nerfstudio():
    script = (
        "import runpy, sys; sys.modules['nerfstudio'] = None; sys.path.insert(0, 'benchmarks');"
        "sys.argv[1:] = ['--small', '--repeats', '1']; runpy.run_path('benchmarks/gpu.py', run_name='__main__')"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout
    assert "| volume head |" in printed and "| training step of one bin |" in printed
