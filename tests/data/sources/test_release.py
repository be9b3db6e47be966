"""The real release was not at hand: the fixture follows its documented layout."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest

from tests.tiny import SIZE, ns_train, open_data
from vggd_ns import Reconstructor
from vggd_ns.data.labels.store import LabelStore
from vggd_ns.evaluation.benchmark import Benchmark
from vggd_ns.geometry.rotations import invert
from vggd_ns.support.errors import BadFileError
from vggd_ns.synthetic import Street


@pytest.fixture(scope="module")
def folder(street, tmp_path_factory):
    """The street as a release, under a root that has `samples` in its name, and its disparity as labels."""
    folder, drives = tmp_path_factory.mktemp("samples-and-sweeps"), open_data(street).source
    lists, store = folder / "release" / "interp_12Hz_trainval", LabelStore.of("disparity", street, folder / "labels")
    (lists / "bin_infos_3.2m").mkdir(parents=True)
    store.begin("ray casting", "exact", (72, 128))

    def record(shot, world_to_lidar, seed):
        def place(kind, ending):
            path = folder / "release" / f"{shot.path.parts[-3]}{kind}_small" / shot.channel / (shot.path.stem + ending)
            path.parent.mkdir(parents=True, exist_ok=True)
            return path

        depth = Street(seed).see(shot.camera)[1]
        store.write(shot, 100 / depth)
        shutil.copyfile(shot.path, place("", ".jpg"))
        place("_param", ".json").write_text(json.dumps({"camera_intrinsic": shot.camera.intrinsics[0].tolist()}))
        np.save(place("_dpt", ".npy"), store.read(shot))
        np.save(place("_dptm", "_dpt.npy"), depth.clip(max=160).astype(np.float16))
        np.save(place("_dptm", "_conf.npy"), np.where(depth < 20, 1.3, -0.2))
        pose = (world_to_lidar @ shot.camera.camera_to_world[0]).numpy()
        return {"data_path": "/datasets/nuScenes/" + "/".join(shot.path.parts[-3:]), "sensor2lidar_transform": pose}

    for seed, (name, split) in enumerate({"train": drives.train, "val": drives.val}.items()):
        tokens = [f"scene{seed:032x}_bin{number:03d}" for number in range(len(split.bin_names))]
        (lists / f"bins_{name}_3.2m.json").write_text(json.dumps({"bins": tokens}))
        for number, token in enumerate(tokens):
            start, centre, end = split.frames_of(number)
            sensors = {
                channel: [
                    record(frame.shots[c], invert(centre.sweep.lidar_to_world), seed) for frame in (centre, start, end)
                ]
                for c, channel in enumerate(drives.channels)
            }
            content = {"sensor_info": sensors, "bin_length": np.float64(3.2)}
            (lists / "bin_infos_3.2m" / f"{token}.pkl").write_bytes(pickle.dumps(content, protocol=2 + number % 4))
    return folder


def test_the_same_drives_score_the_same_in_both_layouts(folder, street, tiny_run, tmp_path):
    reconstructor = Reconstructor.load(tiny_run)
    raw, released = (
        Benchmark(reconstructor, dataset, tmp_path, 0).run()
        for dataset in (open_data(street, labels=folder / "labels"), open_data(folder / "release"))
    )
    keys = ("psnr", "ssim", "lpips", "pcc", "psnr_novel", "bins")
    assert [released[key] for key in keys] == pytest.approx([raw[key] for key in keys], abs=1e-4)
    assert "depth_absrel" not in released and "Omni-Scene" in released["measured"]["bin_source"]


def test_it_trains_on_the_releases_metric3d_with_confidence_clamped(folder, tiny_dino, tmp_path):
    target = open_data(folder / "release").for_training().load(0).target
    assert target.depth.shape == (18, *SIZE) and target.depth.min() > 0
    assert (target.confidence.min(), target.confidence.max()) == (0, 1)
    run = ns_train(folder / "release", tiny_dino, tmp_path, 1)
    assert Reconstructor.load(run).model_config.depth_reference == "metric3d"


def test_the_small_subset_opens_without_bin_lists(folder, tmp_path):
    whole = open_data(folder / "release").source
    release = shutil.copytree(folder / "release", tmp_path / "release", ignore=shutil.ignore_patterns("bins_*.json"))
    dataset = open_data(release)
    assert dataset.source.val.bin_names == [*whole.train.bin_names, *whole.val.bin_names]
    assert len(dataset.for_scoring().load(0).target) == 18 and "without its val list" in dataset.source.bin_source


def test_a_pickle_cannot_run_code(folder, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    release = shutil.copytree(folder / "release", tmp_path / "release")
    next(release.rglob("*1_bin000.pkl")).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(BadFileError, match="not allowed"):
        open_data(release).for_scoring().load(0)
    assert not (tmp_path / "ran").exists()
