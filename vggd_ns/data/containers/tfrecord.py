"""TFRecord files. Each record is its length, a checksum, its content and another checksum."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

Span = tuple[int, int]
"""The offsets of a first byte, and of the one after the last."""

_HEADER = struct.Struct("<QI")
_FOOTER_SIZE = 4


def records(file: BinaryIO) -> tuple[list[Span], int]:
    """The whole records, and how many bytes follow them."""
    size = file.seek(0, os.SEEK_END)
    spans: list[Span] = []
    offset = 0
    while offset + _HEADER.size <= size:
        file.seek(offset)
        length, _ = _HEADER.unpack(file.read(_HEADER.size))
        start = offset + _HEADER.size
        if not length or start + length + _FOOTER_SIZE > size:
            break
        spans.append((start, start + length))
        offset = start + length + _FOOTER_SIZE
    return spans, size - offset


def member_name(container: Path, sensor: str, span: Span) -> str:
    return f"{container.name}/{sensor}/bytes-{span[0]}-{span[1]}"


def span_of(member: Path) -> Span:
    _, start, end = member.name.split("-")
    return int(start), int(end)


def read_member(member: Path) -> bytes:
    start, end = span_of(member)
    with member.parents[1].open("rb") as file:
        file.seek(start)
        return file.read(end - start)
