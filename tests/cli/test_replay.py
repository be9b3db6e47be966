import json

import numpy as np
import pytest
import torch
from PIL import Image

from tests.tiny import edit_table, open_data, vggd
from tests.videos import frames_in
from vggd_ns import Reconstructor
from vggd_ns.data.reader import FrameReader
from vggd_ns.data.sensors.images import Window
from vggd_ns.data.street import Street
from vggd_ns.evaluation.scoring import predict
from vggd_ns.metrics import scores as metrics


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
