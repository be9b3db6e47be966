"""Checks of files that are copied or listed without being used. Each raises BadFileError, which names the file."""

from collections.abc import Sequence
from pathlib import Path

from vggd_ns.data.sensors.clouds import around, check_length, read_returns
from vggd_ns.data.sensors.decoding import open_image


def check_image(path: Path) -> None:
    with open_image(path) as image:
        image.draft("L", (1, 1))  # A JPEG is still read to its end.
        image.load()


def check_cloud(paths: Sequence[Path], number: int) -> None:
    """One of a LiDAR's or a radar's files, which are given in time order."""
    check_length(paths[number], around(paths, number))
    read_returns(paths[number])
