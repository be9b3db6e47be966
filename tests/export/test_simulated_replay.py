"""Replays along another path and with other traffic, as nuscenes-devkit reads them."""

import json

import numpy as np
import pytest
from nuscenes.utils.data_classes import LidarPointCloud
from nuscenes.utils.geometry_utils import points_in_box
from PIL import Image

from tests.export.detectors import car_ap, check_for_detectors
from tests.export.test_replay import files, poses
from tests.tiny import vggd
from vggd_ns import Reconstructor
from vggd_ns.export.replay import job
from vggd_ns.geometry.paths import motion
from vggd_ns.synthetic import TrafficStreet

STREET = TrafficStreet(3, frames=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    STREET.write(folder / "drive", (36, 64))
    lead = STREET.moving[0]
    (folder / "path.yaml").write_text("waypoints: [{time: 0, y: 1}]")
    (folder / "edits.yaml").write_text(
        f"remove: [{lead}]\nplace: [{{track: cut-in, copy: {lead}, waypoints: [{{time: 0, x: 9, y: 1}}]}}]"
    )
    (folder / "beams.csv").write_text("elevation\n-8\n-5\n-3\n")
    return folder


def replay(folder, output, *flags):
    scenario = ("--trajectory", folder / "path.yaml", "--edits", folder / "edits.yaml", "--beams", folder / "beams.csv")
    vggd("replay", "--data", folder / "drive", "--no-find-masks", "--output", output, *scenario, "--steps", 0, *flags)


def test_the_car_the_boxes_the_masks_and_the_lidar_follow_the_files_after_a_stop(folder, tmp_path, monkeypatch):
    output, write_frame = tmp_path / "out", job.write_frame

    def stopping(*arguments):
        if arguments[3] == 1:
            raise KeyboardInterrupt
        return write_frame(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(job, "write_frame", stopping)
        replay(folder, output)
    first = {name: content for name, content in files(output).items() if name.startswith("samples")}
    with pytest.raises(SystemExit, match=r"other settings \(trajectory\)"):
        (tmp_path / "other.yaml").write_text("waypoints: [{time: 0, y: 2}]")
        replay(folder, output, "--trajectory", tmp_path / "other.yaml")
    monkeypatch.setattr(Reconstructor, "drive", None)
    replay(folder, output)
    assert first and first.items() <= files(output).items() and not [*output.glob(".vggd-progress*")]

    devkit = check_for_detectors(output, sweep_gap=0.09)
    instances = {row["track"]: row for row in devkit.instance}
    assert (
        len(devkit.sample) == 3 and STREET.moving[0] not in instances and car_ap(devkit, tmp_path) == pytest.approx(1)
    )
    sweep, image = (devkit.get("sample_data", devkit.sample[1]["data"][name]) for name in ("LIDAR_TOP", "CAM_FRONT"))
    car = poses(devkit, sweep)[0]
    np.testing.assert_allclose(car, STREET.pose(sweep["timestamp"] / 1e6) @ motion(left=1), atol=0.02)
    (box,) = [
        row
        for row in devkit.sample_annotation
        if row["sample_token"] == sweep["sample_token"] and row["instance_token"] == instances["cut-in"]["token"]
    ]
    np.testing.assert_allclose((np.linalg.inv(car) @ [*box["translation"], 1])[:2], [9, 0], atol=0.3)

    path, (in_lidar,), _ = devkit.get_sample_data(sweep["token"], selected_anntokens=[box["token"]])
    inside = points_in_box(in_lidar, LidarPointCloud.from_file(path).points[:3]).sum()
    assert box["num_lidar_pts"] > 30 and inside == pytest.approx(box["num_lidar_pts"], abs=2)
    image_boxes = json.loads((output / "v1.0-mini/image_annotations.json").read_text())
    (flat,) = [row for row in image_boxes if row["sample_annotation_token"] == box["token"]]
    mask = np.array(Image.open(output / image["filename"].replace("samples", "instances").replace("jpg", "png")))
    rows, columns = np.nonzero(mask == instances["cut-in"]["mask_value"])
    assert flat["sample_data_token"] == image["token"] and box["visibility_token"] == "4"
    left, top, right, bottom = flat["bbox_corners"]
    assert ((left - 2 < columns) & (columns < right + 2) & (top - 2 < rows) & (rows < bottom + 2)).all()
    assert len(rows) > 0.4 * (right - left) * (bottom - top)


@pytest.mark.parametrize(
    ("flag", "content", "cause"),
    [
        ("--trajectory", "waypoints: [{time: 0, left: 1}]", "unknown field `left`"),
        ("--trajectory", "waypoints: [{time: 0, y: 40}]", "from the recorded path"),
        ("--trajectory", "waypoints: [{time: 1600000000, y: 1}]", "Count seconds from its first frame"),
        ("--edits", "remove: [lorry]", "'lorry', which the drive does not have"),
        ("--edits", "place: [{track: a, file: bad.yaml, waypoints: [{time: 0}]}]", ""),
    ],
)
def test_a_bad_file_is_named_before_any_work(flag, content, cause, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Reconstructor, "load", None)
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(SystemExit, match=rf"(?s)bad\.yaml.*{cause}"):
        replay(folder, tmp_path / "out", flag, tmp_path / "bad.yaml")
    assert not (tmp_path / "out").exists()
