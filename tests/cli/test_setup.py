import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.rendering.test_build import fake_toolkit
from tests.tiny import vggd
from vggd_ns.rendering.cuda import build, kernels, toolkit
from vggd_ns.support import devices


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "default_device_type", lambda: "cpu")


def test_it_fetches_the_methods_weights_and_the_bundled_models(tiny_vggt, monkeypatch, capsys):
    monkeypatch.setenv("VGGD_BACKBONE", str(tiny_vggt))
    vggd("setup")
    note, *lines = capsys.readouterr().out.splitlines()
    bundled, vgg, backbone = (Path(line.split(": ", 1)[1]) for line in lines)
    assert "--arch" in note and backbone == tiny_vggt
    assert "dinov2" in str(bundled) and "vgg16" in str(vgg) and bundled.is_file() and vgg.is_file()


def test_it_asks_the_compiler_for_the_named_gpus_and_fetches_nothing(tmp_path, monkeypatch, capsys):
    """The compiler's stand-in writes its arguments in place of the library. .ci/gsplat has the real build."""
    monkeypatch.setenv("VGGD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CUDA_HOME", str(fake_toolkit(tmp_path / "cuda", "12.1")))
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setattr(torch.version, "cuda", "12.1")
    monkeypatch.setattr(toolkit, "_installed_file", lambda package, name: None)
    monkeypatch.setattr(build, "_COMPILE", "import sys; open('vggd_gsplat.so', 'w').write(sys.argv[1])")
    monkeypatch.setattr(kernels, "_import_library", lambda library: SimpleNamespace(__file__=library))
    monkeypatch.setattr(kernels, "_hand_to_gsplat", lambda module: None)
    vggd("setup", "--arch", "8.9", "9.0", "--no-weights")
    (line,) = capsys.readouterr().out.splitlines()
    library = Path(line.removeprefix("gsplat: "))
    assert library.is_relative_to(tmp_path / "home") and kernels.find_or_build([(9, 0)]) == library
    assert re.findall(r"code=(sm_\d+)", library.read_text()) == ["sm_86", "sm_90"]  # This compiler knows no 8.9.
    with pytest.raises(SystemExit, match="Give --arch"):
        vggd("setup", "--no-weights")


def test_its_help_says_what_no_weights_does(capsys):
    with pytest.raises(SystemExit):
        vggd("setup", "--help")
    assert re.search(r"--no-weights\W+Only build gsplat", capsys.readouterr().out)
