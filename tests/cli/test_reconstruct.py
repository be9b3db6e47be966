import pytest

from tests.ply import read_ply
from tests.scenes import decibels
from tests.tiny import vggd
from vggd_ns import render
from vggd_ns.data.reader import FrameReader
from vggd_ns.data.sensors.images import Window
from vggd_ns.data.sources.transforms import read_transforms


def test_transforms_json_and_nuscenes_give_the_same_scene(real_data, demo_run, tmp_path):
    vggd(
        "reconstruct", "--model", demo_run, "--data", real_data / "rig" / "transforms.json", "--output", tmp_path / "a"
    )
    vggd("reconstruct", "--model", demo_run, "--data", real_data / "nuscenes", "--output", tmp_path / "b")
    views = FrameReader().read(read_transforms(real_data / "rig" / "transforms.json"), Window((48, 88)))
    first, second = (render(read_ply(tmp_path / name / "scene.ply"), views.cameras).rgb for name in "ab")
    assert decibels(first, second) > 45 and decibels(first, views.images) > 20
    with pytest.raises(SystemExit, match="exists"):
        vggd("reconstruct", "--model", demo_run, "--data", real_data / "rig", "--output", tmp_path / "a")
