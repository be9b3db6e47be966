import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.tiny import vggd


def test_inspect_counts_the_real_drives(real_data, capsys):
    found = {}
    for name in ("kitti", "ddad", "nuscenes", "native/t4"):
        vggd("inspect", "--data", real_data / name, "--json")
        found[name] = json.loads(capsys.readouterr().out)
    assert (found["kitti"]["train"], found["kitti"]["val"]["bins"]) == ({"scenes": 3, "frames": 398, "bins": 384}, 48)
    assert found["ddad"]["train"]["bins"] == 1 and found["ddad"]["fit"] and not found["kitti"]["fit"]
    assert found["nuscenes"]["train"]["bins"] == found["nuscenes"]["val"]["bins"] == 0
    _, unchecked = found["native/t4"]["notes"]  # The sample's cameras have no real mountings.
    assert "was not checked" in unchecked and found["native/t4"]["val"]["frames"] == 3
    assert not any("pictures" in note for name in ("kitti", "ddad", "nuscenes") for note in found[name]["notes"])
    assert "needs three usable frames" in " ".join(found["nuscenes"]["notes"])


def test_inspect_refuses_mirrored_lidar(real_data, tmp_path):
    root = shutil.copytree(real_data / "native/kitti-raw", tmp_path / "kitti", copy_function=shutil.copyfile)
    for path in root.rglob("*.bin"):
        (np.fromfile(path, "<f4").reshape(-1, 4) * np.float32([1, -1, 1, 1])).tofile(path)
    with pytest.raises(SystemExit, match=r"disagree with the pictures.*mirrored"):
        vggd("inspect", "--data", root)


def test_inspect_draws_a_sheet_and_never_overwrites_unasked(street, tmp_path):
    command = ("inspect", "--data", street, "--odd-rig", "--sheet", tmp_path / "sheet.png")
    vggd(*command)
    assert Image.open(tmp_path / "sheet.png").width == 6 * 400
    with pytest.raises(SystemExit, match="--overwrite"):
        vggd(*command)
    vggd(*command, "--overwrite")


@pytest.mark.parametrize("data", ["rig", "nuscenes"])
def test_the_sheet_of_data_without_bins_shows_a_frame(data, real_data, tmp_path):
    vggd("inspect", "--data", real_data / data, "--odd-rig", "--sheet", tmp_path / "sheet.png")
    assert Image.open(tmp_path / "sheet.png").width == 6 * 400
