"""A model folder gives no drive and no path away, and still knows what it learned from."""

import json
import random
import re

import numpy as np
import pytest

from tests.runs.stored import unpack
from tests.tiny import ns
from vggd_ns import Reconstructor, VggdError, open_drives
from vggd_ns.data.segments import DATED, DriveSegment
from vggd_ns.runs.model_folder import find_model, read_model_config
from vggd_ns.runs.plain import from_plain, to_plain
from vggd_ns.runs.training_scenes import TrainingScenes


def assert_nothing_in_the_clear(model):
    stored = json.loads((model / "config.json").read_text())
    (encrypted,) = stored["trained_on"].pop("encrypted")
    assert encrypted.keys() == {"salt", "records"} and stored["trained_on"] == {"segments": [], "complete": True}
    assert not re.search(r'street-|pandaset|\d{10}\.|"/', json.dumps(stored))


def test_a_new_model_and_the_bundled_one_hold_nothing_in_the_clear(tiny_run):
    assert_nothing_in_the_clear(tiny_run / "model")
    assert_nothing_in_the_clear(find_model("bundled"))


def test_the_bundled_model_knows_its_drive_in_both_layouts(real_data):
    config = read_model_config(find_model("bundled"))
    for layout, known in (("pandaset", True), ("native/pandaset", True), ("kitti", False)):
        assert bool(config.was_trained_on([open_drives(real_data / layout).choose(None).segment])) == known


def test_resuming_a_run_of_format_2_makes_its_model_fit_to_share(tiny_dino, tmp_path, monkeypatch):
    stored = unpack(tmp_path, tiny_dino, monkeypatch, format=2)
    ns("train", "vggd-lite", "--load-config", stored / "run/config.yml", "--max-num-iterations", 4)
    assert_nothing_in_the_clear(stored / "run/model")
    segments = [drive.segment for drive in open_drives(stored / "street").values()]
    assert read_model_config(stored / "run/model").was_trained_on(segments) == ["street-0"]


def test_a_local_backbone_is_remembered_by_its_run_and_its_machine(own_run, tiny_dino, tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("VGGD_HOME", str(tmp_path / "another machine"))
        Reconstructor.load(own_run, "cpu")
        model = (own_run / "model").rename(tmp_path / "shared")
        with pytest.raises(VggdError, match=r"local file.*Set VGGD_BACKBONE"):
            Reconstructor.load(model, "cpu")
        elsewhere.setenv("VGGD_BACKBONE", str(tiny_dino))
        Reconstructor.load(model, "cpu")
    Reconstructor.load(model, "cpu")


@pytest.mark.parametrize("seed", range(4))
def test_encrypted_segments_overlap_where_the_plain_ones_do(seed):
    generator = random.Random(seed)
    times = (1.6e15 + generator.uniform(0, 1e8) + np.arange(1500) * 1e5).astype(np.int64)
    path = np.cumsum(1 + np.sin(np.arange(1500) / 60))

    def part(first, count, pace=1.0, identity=DATED):
        return DriveSegment.of("name", identity, times[first : first + count], pace * path[first : first + count])

    start, length = generator.randrange(300, 500), generator.choice([3, 200, 700])
    trained = part(start, length)
    shared = from_plain(to_plain(TrainingScenes([trained]).for_sharing), TrainingScenes, "config.json")
    inside, before, after = part(start + length // 2, 1), part(start - 200, 200), part(start + length, 200)
    assert shared.include(inside) and not shared.include(before) and not shared.include(after)
    assert not shared.include(part(start, length, identity="another first image"))
    for _ in range(40):
        candidate = part(generator.randrange(1200), generator.choice([1, 3, 30, 300]))
        assert shared.include(candidate) == trained.overlaps(candidate)
    assert length < 200 or not shared.include(part(start, length, pace=2.0))
