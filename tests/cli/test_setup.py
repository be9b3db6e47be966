from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.tiny import vggd
from vggd_ns.rendering.cuda import kernels
from vggd_ns.support import devices


@pytest.fixture(autouse=True)
def no_card(monkeypatch):
    monkeypatch.setattr(devices, "default_device_type", lambda: "cpu")


def test_it_fetches_the_methods_weights_and_the_bundled_models(tiny_vggt, monkeypatch, capsys):
    monkeypatch.setenv("VGGD_BACKBONE", str(tiny_vggt))
    vggd("setup")
    note, *lines = capsys.readouterr().out.splitlines()
    bundled, vgg, backbone = (Path(line.split(": ", 1)[1]) for line in lines)
    assert "--arch" in note and backbone == tiny_vggt
    assert "dinov2" in str(bundled) and "vgg16" in str(vgg) and bundled.is_file() and vgg.is_file()


def test_it_builds_for_the_named_cards_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(kernels, "load_kernels", lambda cards: SimpleNamespace(__file__=cards))
    vggd("setup", "--arch", "8.0", "9.0", "--no-weights")
    assert capsys.readouterr().out == "gsplat: [(8, 0), (9, 0)]\n"
    with pytest.raises(SystemExit, match="Give --arch"):
        vggd("setup", "--no-weights")
