import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.layouts import Trip, moved, write_drives_json
from tests.tiny import open_data, vggd
from vggd_ns import open_drives
from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.labels import body, found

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


def overlap(mask, truth):
    return (mask & truth).sum() / (mask | truth).sum()


@pytest.fixture
def copy(bonneted, tmp_path):
    return shutil.copytree(bonneted.parent, tmp_path / "copy") / bonneted.name


def test_scenes_are_masked_by_default_and_the_benchmark_is_not(bonneted, monkeypatch):
    front, left = open_drives(bonneted)["drive-0"][3].masks
    assert overlap(~front.numpy(), BONNET) > 0.85 and left is None
    monkeypatch.setattr(found, "find_body", None)  # From here on it comes from the cache.
    assert open_drives(bonneted)["drive-0"][9].masks[0].equal(front)
    assert open_drives(bonneted, find_masks=False)["drive-0"][3].masks == [None, None]
    assert open_data(bonneted).for_scoring().load(0).context.masks is None
    staged = Dataset(DataConfig(bonneted, resolution=(72, 128)), benchmark=False)
    assert staged.for_scoring().load(0).start.masks[0].equal(front)


def test_a_users_mask_wins_and_other_photos_are_looked_at_anew(copy):
    assert open_drives(copy)["drive-0"][0].masks[0] is not None
    for file in copy.parent.glob("0/front/*.png"):
        Image.new("L", (128, 72), 90).save(file)
    assert open_drives(copy)["drive-0"][0].masks[0] is None
    (copy.parent / "masks").mkdir()
    Image.fromarray(ROWS < 30).save(copy.parent / "masks" / "front.png")
    assert open_drives(copy)["drive-0"][0].masks[0].sum() == 30 * 128


def test_a_found_mask_is_undistorted_as_its_photo_is(copy):
    scenes = json.loads(copy.read_text())
    for frame in scenes["drive-0"]:
        frame["cameras"]["front"]["distortion"] = [-0.15, 0, 0, 0]
    copy.write_text(json.dumps(scenes))
    mask = open_drives(copy)["drive-0"][0].masks[0]
    (copy.parent / "masks").mkdir()
    Image.fromarray(~BONNET).save(copy.parent / "masks" / "front.png")
    assert overlap(~mask.numpy(), ~open_drives(copy)["drive-0"][0].masks[0].numpy()) > 0.85


def test_a_standing_car_has_the_body_of_its_other_drives(copy):
    driving = json.loads(copy.read_text())["drive-0"]
    waiting = [driving[0] | {"time": number / 10} for number in range(5)]
    copy.write_text(json.dumps({"waiting": waiting, "driving": driving}))
    assert overlap(~open_drives(copy)["waiting"][0].masks[0].numpy(), BONNET) > 0.85


def test_a_vehicle_that_keeps_pace_for_a_moment_is_no_body(copy):
    """The bonnet's pixels, with LiDAR returns that put them 2.2 m away."""
    drive = open_drives(copy, find_masks=False)["drive-0"]
    pairs = body.driving_pairs([drive])
    assert body.find_body(pairs, 0).any()
    frame = pairs[0][1]
    points = frame.cameras[0].unproject(torch.full((1, 72, 128), 2.2, dtype=torch.float64))[0][BONNET]
    local = moved(torch.cat([frame.points, points[::3]]).numpy(), np.linalg.inv(frame.sweep.lidar_to_world))
    np.save(frame.sweep.path, local)
    assert not body.find_body(body.driving_pairs([drive]), 0).any()


def test_a_bonnet_is_noticed_labelled_and_then_used(copy, capsys):
    bonneted = copy

    def needs_mask():
        vggd("inspect", "--data", bonneted, "--json")
        return json.loads(capsys.readouterr().out)["needs_mask"]

    assert needs_mask() == ["front"]
    vggd("label", "masks", "--data", bonneted)
    front, left = (~mask.numpy() for mask in open_drives(bonneted, find_masks=False)["drive-0"][0].masks)
    assert (front & BONNET).sum() > 0.85 * (front | BONNET).sum() and not left.any() and needs_mask() == []
    with pytest.raises(SystemExit, match="--overwrite"):
        vggd("label", "masks", "--data", bonneted)


def test_a_car_that_stands_still_masks_nothing(bonneted, tmp_path):
    first = json.loads(bonneted.read_text())["drive-0"][0]
    standing = bonneted.with_name("standing.json")
    standing.write_text(json.dumps({"waiting": [first | {"time": number / 10} for number in range(20)]}))
    vggd("label", "masks", "--data", standing, "--output", tmp_path)
    assert [hidden(path).any() for path in sorted(tmp_path.iterdir())] == [False, False]
    assert open_drives(standing)["waiting"][0].masks == [None, None]


def test_ddads_glossy_roof_is_masked_and_its_road_is_not(real_data):
    """Places in shares of the width and the height, model-labelled from the photos."""
    on_body = {1: [(0.3, 0.96)], 2: [(0.5, 0.95)], 3: [(0.5, 0.87)], 4: [(0.1, 0.8), (0.6, 0.95), (0.03, 0.03)]}
    on_body[5] = [(0.3, 0.97), (0.9, 0.8), (0.97, 0.03)]
    on_street = {1: [(0.1, 0.8), (0.8, 0.85)], 2: [(0.3, 0.8)], 3: [(0.5, 0.7)], 4: [(0.5, 0.62)], 5: [(0.4, 0.75)]}
    masks = open_drives(real_data / "ddad").choose(None)[1].reduced(400).masks
    assert masks[0] is None
    for places, expected in ((on_body, False), (on_street, True)):
        for view, spots in places.items():
            assert [bool(masks[view][int(251 * y), int(400 * x)]) for x, y in spots] == [expected] * len(spots)


@pytest.mark.parametrize("name", ["kitti-raw", "kitti-odometry", "pandaset"])
def test_a_few_real_frames_mask_no_street(name, real_data):
    frame = open_drives(real_data / "native" / name).choose(None)[0].reduced(100)
    masked = [name for name, mask in zip(frame.names, frame.masks) if mask is not None]
    assert masked == ["back_camera"] * (name == "pandaset")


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
