import json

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
    assert len(found["native/t4"]["notes"]) == 1 and found["native/t4"]["val"]["frames"] == 3
    assert "needs three usable frames" in " ".join(found["nuscenes"]["notes"])


def test_inspect_draws_a_sheet_and_never_overwrites_unasked(street, tmp_path):
    command = ("inspect", "--data", street, "--sheet", tmp_path / "sheet.png")
    vggd(*command)
    assert Image.open(tmp_path / "sheet.png").width == 6 * 400
    with pytest.raises(SystemExit, match="--overwrite"):
        vggd(*command)
    vggd(*command, "--overwrite")
