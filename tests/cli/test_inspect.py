import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.tiny import open_data, vggd
from vggd_ns.data.sensors import lidar

ROOT = Path(__file__).parents[2]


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
