"""An image or a sweep inside a container file has a path too: CONTAINER/SENSOR/PLACE.

Its reader can find it from that path alone. Code that opens a sensor's file does so through this module.
"""

import io
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

TFRECORDS = (".tfrecord",)
BAGS = (".bag", ".mcap", ".db3")
CONTAINERS = TFRECORDS + BAGS
_READERS: dict[str, str] = {**dict.fromkeys(TFRECORDS, "tfrecord"), **dict.fromkeys(BAGS, "bag_members")}
"""Modules with a `read_member`. Each is imported when its first file is read."""


def file_of(path: Path) -> Path:
    """The file on disk: the container, or else the path itself."""
    container = path.parent.parent
    return container if container.suffix in CONTAINERS and container.is_file() else path


def open_file(path: Path) -> BinaryIO:
    """An image in a container comes as the content of an image file."""
    container = file_of(path)
    if container == path:
        return path.open("rb")
    reader = import_module(f"{__package__}.{_READERS[container.suffix]}")
    return io.BytesIO(reader.read_member(path))


def read_bytes(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read()
