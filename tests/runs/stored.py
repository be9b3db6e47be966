"""What release 0.1.0 stored: a run stopped after 4 of 8 steps, its data, its labels and a replay of it."""

import tarfile
from pathlib import Path


def unpack(folder, tiny_dino, monkeypatch):
    """The run was made in a folder that is gone, so it is told where its data and backbone are."""
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(folder)
    monkeypatch.setenv("VGGD_DATA", str(folder / "street"))
    monkeypatch.setenv("VGGD_BACKBONE", str(tiny_dino))
    return folder
