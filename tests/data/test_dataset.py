"""Datasets as users have them."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.scenes import decibels
from tests.tiny import edit_table, open_data
from vggd_ns import VggdError
from vggd_ns.data.config import AugmentationConfig
from vggd_ns.data.loading import TrainingBins
from vggd_ns.data.records import NUSCENES_CAMERAS
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.data.sources.nuscenes import tables
from vggd_ns.data.splits import choose_splits, official_splits
from vggd_ns.support.errors import BadFileError
from vggd_ns.synthetic import Street, write_streets


def first_bin(root, **settings):
    return open_data(root, **settings).for_training().load(0).target


def assert_same(a, b):
    assert a.images.equal(b.images) and a.depth.equal(b.depth)
    torch.testing.assert_close(a.cameras.camera_to_world, b.cameras.camera_to_world)


def notes(root):
    return " ".join(open_data(root).source.notes)


def test_targets_are_start_end_and_input_in_the_rig_frame(street):
    dataset = open_data(street)
    cameras = dataset.for_training().load(0).target.cameras
    x = cameras.positions[:, 0]
    assert tuple(dataset.source.channels) == NUSCENES_CAMERAS
    assert (x[:6] < x[12:] - 1.5).all() and (x[6:12] > x[:6] + 3.1).all()
    assert cameras.positions[12:].mean(0).norm() < 1e-6 and cameras.rotations[12, 0, 2] > 0.999
    torch.testing.assert_close(dataset.for_viewing("train").cameras(0).camera_to_world, cameras.camera_to_world)


def test_data_is_found_by_name_version_folder_or_symlink(street, own_street, tmp_path, monkeypatch):
    root = own_street.rename(tmp_path / "données [de] route")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "linked").symlink_to(root)
    (tmp_path / "tables").symlink_to(root / "v1.0-mini")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(VggdError, match=r"nuscenes or .*data/nuscenes, and NUSCENES_ROOT"):
        open_data(Path("nuscenes"))
    monkeypatch.setenv("NUSCENES_ROOT", str(root))
    before = {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}
    for name in (root, root / "v1.0-mini", "linked", "tables", "nuscenes"):
        assert_same(first_bin(Path(name)), first_bin(street))
    assert before == {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}  # So it may be read-only.


def test_two_versions_need_a_choice(own_street, tmp_path):
    shutil.copytree(own_street / "v1.0-mini", own_street / "v1.0-trainval")
    with pytest.raises(VggdError, match=r"v1\.0-mini and v1\.0-trainval"):
        open_data(own_street)
    assert "135,941" in open_data(own_street, version="v1.0-trainval").describe()
    with pytest.raises(VggdError, match="no layout that is known"):
        open_data(tmp_path / "own-street" / "samples")


def test_others_names_float_times_pngs_and_no_maps(street, own_street):
    shutil.rmtree(own_street / "maps")
    (own_street / "v1.0-mini").rename(own_street / "annotation")
    (own_street / "annotation" / "map.json").unlink()
    renamed = {"CAM_FRONT": "CAMERA_Z", "LIDAR_TOP": "LIDAR_CONCAT"}
    radar = {"token": "r", "channel": "RADAR_FRONT", "modality": "radar"}
    edit_table(
        own_street,
        "sensor",
        lambda rows: [row | {"channel": renamed.get(row["channel"], row["channel"])} for row in rows[::-1]] + [radar],
    )

    def to_png(rows):
        for row in rows:
            row["timestamp"] += 0.25
            if row["fileformat"] == "jpg" and "street-0" in row["filename"]:
                image = Image.open(own_street / row["filename"])
                row["filename"] = row["filename"].replace(".jpg", ".png")
                image.save(own_street / row["filename"])
                del row["width"], row["height"]

    edit_table(own_street, "sample_data", to_png)
    assert open_data(own_street).source.channels[0] == "CAMERA_Z"
    assert_same(first_bin(own_street, size=(72, 128)), first_bin(street, size=(72, 128)))


def test_key_frames_alone_give_long_bins_and_say_so(tmp_path):
    write_streets(tmp_path, scenes=1, frames=19, size=(18, 32))
    shutil.rmtree(tmp_path / "sweeps")
    dataset = open_data(tmp_path)
    assert len(dataset.source.drives["street-0"]) == 4
    assert "15 of 19 frames: a sweep's image is not on disk" in notes(tmp_path) and "key frames alone" in notes(
        tmp_path
    )


def test_missing_archives_cameras_and_lidar_are_each_said_once(own_street):
    for path in [*own_street.rglob("street-1__*"), *own_street.rglob("*__CAM_BACK__*"), *own_street.rglob("*.pcd.bin")]:
        path.unlink(missing_ok=True)
    dataset = open_data(own_street)
    assert len(dataset.for_viewing("train").load(0).target) == 15
    assert [
        notes(own_street).count(text)
        for text in ("1 of 2 scenes", "Left out CAM_BACK:", "10 of 10 frames have no LiDAR")
    ] == [1, 1, 1]
    with pytest.raises(VggdError, match="vggd label"):
        dataset.for_training()
    with pytest.raises(VggdError, match="no val bins"):
        dataset.for_scoring()


def test_a_dropped_image_and_a_zero_quaternion_cost_one_frame_each(own_street):
    edit_table(own_street, "sample_data", lambda rows: rows[:17] + rows[18:])
    edit_table(own_street, "ego_pose", lambda rows: rows[28].update(rotation=[0, 0, 0, 0], translation=[0, 0, 0]))
    dataset = open_data(own_street)
    assert dataset.source.train.frame_count == 8
    assert "no image at that time" in notes(own_street) and "quaternion" in notes(own_street)
    assert dataset.for_training().load(0).target.cameras.positions.abs().max() < 5


@pytest.mark.parametrize("damage", ["truncated", "resized", "lidar"])
def test_training_skips_and_counts_a_bad_bin(damage, own_street, capsys):
    dataset = open_data(own_street)
    frame = dataset.source.frame(0)
    path = frame.sweep.path if damage == "lidar" else frame.shots[1].path
    if damage == "resized":
        Image.open(path).resize((64, 36)).save(path)
    else:
        path.write_bytes(path.read_bytes()[:1001])
    with pytest.raises(BadFileError, match=path.name):
        dataset.for_training().load(0)
    bins = TrainingBins(dataset.for_training(), AugmentationConfig(), seed=0, workers=2)
    assert len(bins.take(range(12))) == 12 and bins.bad == {0} and capsys.readouterr().err.count("Skipping") == 1


def test_training_stops_if_many_bins_are_bad(tmp_path):
    write_streets(tmp_path, scenes=1, frames=30, size=(18, 32))
    for path in sorted(tmp_path.rglob("*__CAM_BACK__*"), key=lambda path: path.name)[:16]:
        path.write_bytes(b"")
    with pytest.raises(VggdError, match="Too many bins"):
        TrainingBins(open_data(tmp_path).for_training(), AugmentationConfig(), 0, 2).take(range(30))


def test_each_epoch_takes_every_bin_once_and_a_place_always_gives_the_same(street):
    bins, augmentation = open_data(street).for_training(), AugmentationConfig(True, 0.2, 1.5)
    taken = TrainingBins(bins, augmentation, 1, 2).take(range(2 * len(bins)))
    assert sorted(bin.name for bin in taken[len(bins) :]) == list(bins.split.bin_names)
    assert_same(TrainingBins(bins, augmentation, 1, 1).take([7])[0].target, taken[7].target)


def test_zooming_keeps_intrinsics_true(street):
    shot, window = open_data(street).source.frame(0).shots[0], Window((36, 64), left=0.375, top=0.25, extent=0.5)
    truth = Street(0).see(window.camera(shot.camera))[0]
    assert decibels(torch.from_numpy(read_image(shot, window)) / 255, torch.from_numpy(truth) / 255) > 35


def test_the_cache_is_used_and_is_never_stale(own_street, monkeypatch, tmp_path):
    monkeypatch.setenv("VGGD_HOME", str(tmp_path / "home"))
    builds = []
    build = tables._read_tables
    monkeypatch.setattr(tables, "_read_tables", lambda *args: builds.append(1) or build(*args))

    def frames():
        return open_data(own_street).source.train.frame_count

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: frames(), range(3))) == [10] * 3
    builds.clear()
    assert len(open_data(own_street, bin_length=1.5).source.train.bin_names) > len(
        open_data(own_street).source.train.bin_names
    )
    assert not builds
    path = next(own_street.glob("sweeps/CAM_BACK/street-0*"))
    path.rename(tmp_path / "away")
    assert frames() == 9
    (tmp_path / "away").rename(path)
    assert frames() == 10
    table = own_street / "v1.0-mini" / "sample_data.json"
    status = table.stat()
    table.write_text(table.read_text().replace(path.name, path.name.upper()))
    os.utime(table, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert frames() == 9
    for cached in (tmp_path / "home" / "index").iterdir():
        cached.write_bytes(b"PK")
    assert frames() == 9


def test_a_damaged_table_is_named(own_street):
    table = own_street / "v1.0-mini" / "ego_pose.json"
    table.write_bytes(table.read_bytes()[:500])
    with pytest.raises(VggdError, match=r"ego_pose\.json"):
        open_data(own_street)


def test_default_splits():
    names = [f"drive-{number}" for number in range(11)]
    assert choose_splits(names, None, None)[0]["val"] == ["drive-4", "drive-9"]
    assert choose_splits(names[:3], None, None)[0] == {"train": names[:2], "val": ["drive-2"]}
    assert official_splits(["scene-0553", "scene-0103"], "v1.0-mini") == {
        "train": ["scene-0553"],
        "val": ["scene-0103"],
    }
    assert official_splits(["scene-0553", "scene-0061"], "v1.0-trainval") == {
        "train": ["scene-0061"],
        "val": ["scene-0553"],
    }
    assert official_splits(names, "v1.0-mini") is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"train": ["street-0"], "val": ["stret-1"]}', "Did you mean 'street-1'"),
        ('{"trian": ["street-0"], "val": []}', "Did you mean 'train'"),
        ('{"train": ["street-0", "street-1"], "val": ["street-1"]}', "both train and val"),
        ('{"train": "street-0", "val": []}', "list of scene names"),
        ('{"train": [], "val": [], "val": ["street-1"]}', "given twice"),
        ('{"train": [],}', "not valid JSON"),
    ],
)
def test_a_wrong_splits_file_says_what_is_wrong(street, tmp_path, text, cause):
    (tmp_path / "splits.json").write_text(text)
    with pytest.raises(VggdError, match=rf"splits\.json.*{cause}"):
        open_data(street, splits=tmp_path / "splits.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_splits_file_from_windows_is_read(street, tmp_path, encoding):
    text = json.dumps({"train": ["street-1"], "val": ["street-0"]}, indent=1)
    (tmp_path / "splits.json").write_text(text, encoding, newline="\r\n")
    assert open_data(street, splits=tmp_path / "splits.json").source.val.scenes == ["street-0"]


def test_a_scene_name_matches_however_its_accents_are_stored(tmp_path):
    (tmp_path / "splits.json").write_text(json.dumps({"train": [], "val": ["e\u0301te\u0301"]}))
    assert choose_splits(["\xe9t\xe9"], tmp_path / "splits.json", None)[0]["val"] == ["\xe9t\xe9"]


def test_masks_are_found_by_channel_whatever_their_values(own_street):
    (own_street / "masks").mkdir()
    mask = np.repeat([[1], [1], [1], [0]], 4, axis=1).repeat(18, 0).astype(np.uint8)
    Image.fromarray(mask).save(own_street / "masks" / "CAM_BACK.png")
    Image.fromarray(255 * mask).convert("RGBA").save(own_street / "masks" / "CAM_FRONT.png")
    masks = open_data(own_street).for_training().load(0).context.masks
    assert masks[0].equal(masks[3]) and masks[0, :11].all() and not masks[0, 12:].any() and masks[1].all()
    Image.fromarray(mask).save(own_street / "masks" / "CAM_BAK.png")
    with pytest.raises(VggdError, match="Did you mean 'CAM_BACK'"):
        open_data(own_street)


def test_quick_jpeg_decoding_is_within_40_db_of_the_whole(real_data):
    for shot in open_data(real_data / "nuscenes").source.frame(0).shots:
        whole = np.array(Image.open(shot.path).resize((400, 224), Image.Resampling.BICUBIC))
        assert (
            decibels(torch.from_numpy(read_image(shot, Window((224, 400))) / 255), torch.from_numpy(whole / 255)) > 40
        )


def test_training_leaves_out_what_a_replay_marks_as_unseen(own_street):
    for image in own_street.glob("s*/CAM_FRONT/*.jpg"):
        path = own_street / "unseen/CAM_FRONT" / image.with_suffix(".png").name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.repeat([255, 0], [32, 96]).astype(np.uint8)[None].repeat(72, 0)).save(path)
    dataset = open_data(own_street)
    for views in (dataset.for_training().load(0).start, dataset.for_training().load(0).context):
        assert not views.masks[0, :, :8].any() and views.masks[0, :, 8:].all() and views.masks[1:].all()
    assert dataset.for_scoring().load(0).start.masks is None
