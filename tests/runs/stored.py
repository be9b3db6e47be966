"""What each release stored: a run stopped after 4 of 8 steps, its generated streets, its scores and a replay.

Format 1 also has depth labels. Format 2 has an export, and a bonnet in its front camera that no mask covers.
"""

import tarfile
from pathlib import Path


def unpack(folder, tiny_dino, monkeypatch, format=1):
    """The run was made in a folder that is gone, so it is told where its data and backbone are."""
    with tarfile.open(Path(__file__).with_name(f"format_{format}.tar.xz")) as archive:
        archive.extractall(folder)
    monkeypatch.setenv("VGGD_DATA", str(folder / "street"))
    monkeypatch.setenv("VGGD_BACKBONE", str(tiny_dino))
    return folder
