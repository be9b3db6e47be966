"""The sample in the package."""

import re
from pathlib import Path

import pytest
import torch

from tests.tiny import vggd
from vggd_ns import VggdError, open_drives
from vggd_ns.data.sources.locate import SAMPLE
from vggd_ns.runs.places import trained_on


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_opens_anywhere_and_the_bundled_model_is_known_to_have_seen_it():
    drives = open_drives("sample")
    drive = drives.choose(None)
    assert drives.notes == [] and len(drive) == 12 and len(drives.channels) == 6 and list(drives.masks) == ["CAM_BACK"]
    assert all(len(frame.points) > 30_000 and len(frame.boxes) > 30 for frame in drive)
    assert trained_on(SAMPLE.parents[1] / "runs" / "bundled").include(drive.segment)


def test_it_is_pandaset(real_data):
    ours = open_drives("sample", find_masks=False).choose(None)[6]
    theirs = open_drives(real_data / "pandaset", find_masks=False).choose(None)[65]
    assert ours.time == theirs.time and ours.masks[3].equal(theirs.masks[3])
    assert (ours.points - theirs.points).norm(dim=1).quantile(0.99) < 0.04
    for view in range(6):
        assert (ours.cameras[view].camera_to_world - theirs.cameras[view].camera_to_world).abs().max() < 1e-5
        assert (ours.images[view].float() - theirs.images[view]).abs().mean() < 2
    poses = [torch.stack([box.box_to_world for box in frame.boxes]) for frame in (ours, theirs)]
    assert (poses[0] - poses[1]).abs().max() < 1e-4


def test_it_is_small_and_all_of_it_is_package_data():
    files = [path for path in SAMPLE.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 8e6
    settings = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    patterns = re.findall(r'"([*/]+\.\w+)"', settings)
    assert set(files) == {path for pattern in patterns for path in SAMPLE.glob(pattern)}


def test_a_folder_of_that_name_wins(street):
    Path("sample").symlink_to(street)
    assert list(open_drives("sample")) == ["street-0", "street-1"]


@pytest.mark.parametrize("data", ["nothing", "transforms.json", "."])
def test_without_data_the_error_names_it(data):
    with pytest.raises(VggdError, match="--data sample"):
        open_drives(data)


def test_masks_are_never_written_into_the_package(capsys):
    with pytest.raises(SystemExit) as stop:
        vggd("label", "masks", "--data", "sample", "--overwrite")
    assert "read-only" in f"{stop.value} {capsys.readouterr()}"
