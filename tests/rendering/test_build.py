"""Finding, keeping and sharing builds of gsplat, with stand-ins for the compilers. .ci/gsplat has the real build."""

import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from unittest import mock

import gsplat
import pytest
import torch

import vggd_ns.plugin.methods  # noqa: F401
from vggd_ns import VggdError
from vggd_ns.rendering.cuda import build, kernels, toolkit

WRITE_LIBRARY = "open('vggd_gsplat.so', 'w').write(open('unit.cu').read())"


def fake_toolkit(home, version):
    nvcc = home / "bin" / "nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(
        f"#!/bin/sh\necho 'release {version}, V1'; echo '#$ _HERE_={nvcc.parent}'; echo sm_80 sm_86 sm_90\n"
    )
    nvcc.chmod(0o755)
    return home


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """torch is for CUDA 12.1, whose toolkit lies among others."""
    for version in ("11.8", "12.0", "12.1", "13.0"):
        fake_toolkit(tmp_path / "system" / f"cuda-{version}", version)
    monkeypatch.setattr(toolkit, "_SYSTEM_FOLDER", tmp_path / "system")
    monkeypatch.setattr(toolkit, "_installed_file", lambda package, name: None)
    monkeypatch.setattr(torch.version, "cuda", "12.1")
    monkeypatch.setattr(build, "_COMPILE", WRITE_LIBRARY)
    monkeypatch.setenv("VGGD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("CXX", sys.executable)
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)


def test_the_toolkit_is_torchs_own_version_wherever_it_lies(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "system" / "cuda-11.8"))
    assert toolkit.find_toolkit().home.name == "cuda-12.1"
    real = fake_toolkit(tmp_path / "elsewhere", "12.1")
    wrapper = tmp_path / "path" / "nvcc"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {real}/bin/nvcc "$@"\n')
    wrapper.chmod(0o755)
    assert toolkit.find_toolkit().home == real
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert toolkit.find_toolkit().version.startswith("12.")
    monkeypatch.setattr(torch.version, "cuda", "14.0")
    with pytest.raises(VggdError, match=r"CUDA 14 compiler.*11\.8 in .*cuda-toolkit\[nvcc,cccl\]==14\.0"):
        toolkit.find_toolkit()


def test_a_build_serves_every_gpu_that_it_fits_and_only_its_own_torch(monkeypatch, capsys):
    library = kernels.find_or_build([(9, 0), (8, 0)])
    assert library.read_text().count("#include") == 24 and "Building gsplat for 8.0, 9.0" in capsys.readouterr().err
    assert kernels.find_or_build([(8, 9)]) == library and not capsys.readouterr().err
    monkeypatch.setattr(torch, "__version__", "2.2.0")
    assert kernels.find_or_build([(9, 0)]).parents[1] != library.parents[1] and library.exists()
    assert kernels.find_or_build([(8, 6)]) != kernels.find_or_build([(9, 0)])


def test_ranks_that_start_together_build_once(capsys):
    together = threading.Barrier(4)

    def rank(_):
        together.wait()
        return kernels.find_or_build([(9, 0)])

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(rank, range(4)))) == 1
    assert capsys.readouterr().err.count("Building gsplat") == 1


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("error: #error -- unsupported GNU version! gcc versions later than 12", "older one in CXX"),
        ("g++: fatal error: Killed signal terminated program cc1plus", "out of memory"),
        ("[1/3] nvcc\nunit.cu(3): error: it is wrong\nninja: build stopped", r"unit\.cu\(3\): error: it is wrong"),
    ],
)
def test_a_failed_build_names_its_cause_and_its_log_and_can_be_tried_again(output, cause, monkeypatch):
    monkeypatch.setattr(build, "_COMPILE", f"{WRITE_LIBRARY}; raise SystemExit({output!r})")
    with pytest.raises(VggdError, match=cause) as caught:
        kernels.find_or_build([(9, 0)])
    (log,) = kernels.builds_folder().glob("*/build.log")
    assert str(log) in str(caught.value) and output in log.read_text() and not list(log.parent.rglob("*.so"))
    monkeypatch.setattr(build, "_COMPILE", WRITE_LIBRARY)
    assert kernels.find_or_build([(9, 0)]).exists()


def test_what_is_missing_is_named_before_anything_compiles(monkeypatch):
    with pytest.raises(VggdError, match=r"cannot compile for the architecture 12\.0, only for 8\.0, 8\.6, 9\.0"):
        kernels.find_or_build([(12, 0)])
    monkeypatch.delenv("CXX")
    with pytest.raises(VggdError, match=r"there is no g\+\+"):
        kernels.find_or_build([(9, 0)])


def test_gsplats_own_compiled_module_is_used_and_nothing_is_built(monkeypatch):
    compiled = ModuleType("gsplat.csrc")
    monkeypatch.delitem(sys.modules, "gsplat.cuda._backend", raising=False)
    monkeypatch.setitem(sys.modules, "gsplat.csrc", compiled)
    assert kernels.load_kernels([(9, 0)]) is compiled and not kernels.builds_folder().exists()


def test_splatfacto_gets_the_build_of_vggd_setup_and_compiles_nothing(monkeypatch):
    """Every nerfstudio command imports the entry points, and gsplat imports its backend at its first kernel call."""
    monkeypatch.setattr(kernels, "usable_capabilities", lambda: [(9, 0)])
    monkeypatch.setattr(kernels, "_import_library", lambda library: ModuleType(str(library)))

    def module_that_gsplat_takes():
        with mock.patch.dict(sys.modules), mock.patch.dict(vars(gsplat)), mock.patch.dict(vars(gsplat.cuda)):
            sys.modules.pop("gsplat.cuda._backend", None)
            return importlib.import_module("gsplat.cuda._backend")._C

    kernels.find_or_build([(8, 0)])
    assert module_that_gsplat_takes() is None
    library = kernels.find_or_build([(9, 0)])
    assert module_that_gsplat_takes().__name__ == str(library)
