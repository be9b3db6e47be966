"""Shared fixtures. This file imports no nerfstudio, so that the `gpu` tests run without it."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from benchmarks import seeded
from vggd_ns.synthetic import write_streets

pytest.register_assert_rewrite("tests.tiny")


def pytest_configure():
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        threads = max(torch.get_num_threads() // int(workers), 1)
        torch.set_num_threads(threads)
        os.environ["OMP_NUM_THREADS"] = str(threads)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(scope="session", autouse=True)
def own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VGGD_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        for name in ("NUSCENES_ROOT", "VGGD_DATA", "VGGD_BACKBONE", "VGGD_BIN"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("VGGD_TEST_DATA"):
        pytest.skip("VGGD_TEST_DATA does not name the folder of real drives")
    return (Path(__file__).parents[1] / os.environ["VGGD_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def street(tmp_path_factory):
    """Two small drives of 10 frames. street-1 is held out. Do not change it: take `own_street`."""
    root = tmp_path_factory.mktemp("data") / "street"
    write_streets(root, scenes=2, frames=10, size=(72, 128))
    return root


@pytest.fixture
def own_street(street, tmp_path):
    return shutil.copytree(street, tmp_path / "own-street")


@pytest.fixture(scope="session")
def tiny_vggt(tmp_path_factory):
    return seeded.write(tmp_path_factory.mktemp("weights") / "vggt.safetensors", seeded.vggt_shapes(tiny=True))


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    return seeded.write(tmp_path_factory.mktemp("weights") / "dino.safetensors", seeded.tiny_dino_shapes())


@pytest.fixture(scope="session")
def tiny_run(street, tiny_dino, tmp_path_factory):
    """Four steps of ns-train on a tiny network. Do not change it: take `own_run`."""
    from tests.tiny import ns_train

    return ns_train(street, tiny_dino, tmp_path_factory.mktemp("outputs"), steps=4)


@pytest.fixture
def own_run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "own-run", ignore=shutil.ignore_patterns("eval"))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A short `vggd demo` on the real DINOv2: the one model here that has learned something."""
    from vggd_ns.cli.main import main

    folder = tmp_path_factory.mktemp("demo")
    main(["demo", "--output", str(folder), "--steps", "100", "--resolution", "48", "88", "--streets", "5"])
    return folder


@pytest.fixture(scope="session")
def demo_run(demo):
    return next(demo.glob("runs/street/vggd-lite/*"))
