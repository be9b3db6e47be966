import json

import numpy as np
import pytest
from PIL import Image

from tests.data.layouts import Trip, write_drives_json
from tests.tiny import vggd
from vggd_ns import open_drives

ROWS, COLUMNS = np.mgrid[:72, :128]
BONNET = ROWS > 54 + ((COLUMNS - 70) / 16) ** 2


def hidden(path):
    return np.array(Image.open(path)) < 128


@pytest.fixture(scope="module")
def bonneted(tmp_path_factory):
    """The front camera sees a bonnet, in which the street is reflected."""
    root = tmp_path_factory.mktemp("bonnet")
    path = write_drives_json(root, [Trip(0, 16, (72, 128))], {"front": (1.5, 0, 0), "left": (1, 0.5, 70)})
    for file in root.glob("0/front/*.png"):
        pixels = np.array(Image.open(file))
        pixels[BONNET] = (0.1 * pixels[::-1] + [170, 170, 190])[BONNET]
        Image.fromarray(pixels).save(file)
    return path


def test_a_bonnet_is_noticed_found_and_then_used(bonneted, capsys):
    def needs_mask():
        vggd("inspect", "--data", bonneted, "--json")
        return json.loads(capsys.readouterr().out)["needs_mask"]

    assert needs_mask() == ["front"]
    vggd("label", "masks", "--data", bonneted)
    front, left = (~mask.numpy() for mask in open_drives(bonneted)["drive-0"][0].masks)
    assert (front & BONNET).sum() > 0.85 * (front | BONNET).sum() and not left.any() and needs_mask() == []
    with pytest.raises(SystemExit, match="--overwrite"):
        vggd("label", "masks", "--data", bonneted)


def test_a_car_that_stands_still_masks_nothing(bonneted, tmp_path):
    first = json.loads(bonneted.read_text())["drive-0"][0]
    standing = bonneted.with_name("standing.json")
    standing.write_text(json.dumps({"waiting": [first | {"time": number / 10} for number in range(20)]}))
    vggd("label", "masks", "--data", standing, "--output", tmp_path)
    assert [hidden(path).any() for path in sorted(tmp_path.iterdir())] == [False, False]


def test_real_drives(real_data, tmp_path):
    vggd("label", "masks", "--data", real_data / "pandaset", "--output", tmp_path)
    found = {path.stem: hidden(path) for path in tmp_path.iterdir()}
    expected = hidden(real_data / "pandaset" / "masks" / "CAM_BACK.png")
    back = found.pop("CAM_BACK")
    assert (back & expected).sum() > 0.9 * (back | expected).sum() and [mask.any() for mask in found.values()] == [
        0
    ] * 5
    vggd("label", "masks", "--data", real_data / "kitti", "--output", tmp_path / "kitti")
    assert not hidden(tmp_path / "kitti" / "CAM_FRONT.png").any()
