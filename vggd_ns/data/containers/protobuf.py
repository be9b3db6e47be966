"""Protocol buffer messages, read where they lie in a file.

The protobuf package parses whole messages. A frame's poses are a few hundred bytes among megabytes of images.
"""

import io
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from jaxtyping import Float

from vggd_ns.data.containers.tfrecord import Span

_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
_LONGEST_HEADER = 16
"""A tag, and a varint."""


class Message:
    """Fields are asked for by number. An absent one is empty or 0. Damage raises ValueError or IndexError."""

    def __init__(self, file: BinaryIO, span: Span, last_field: int = 2**29) -> None:
        """Fields are written in the order of their numbers, so those after `last_field` need not be passed through."""
        self.file = file
        self._spans: dict[int, list[Span]] = {}
        offset, end = span
        while offset < end:
            file.seek(offset)
            header = file.read(_LONGEST_HEADER)
            tag, used = _varint(header, 0)
            number, wire_type = tag >> 3, tag & 7
            if number > last_field:
                return
            if wire_type == _SIZED:
                length, used = _varint(header, used)
            elif wire_type == _VARINT:
                length = _varint(header, used)[1] - used
            else:
                length = {_FIXED_64: 8, _FIXED_32: 4}.get(wire_type, end)
            start = offset + used
            offset = start + length
            if offset > end or not number:
                raise ValueError(f"the data at byte {start:,} is damaged")
            self._spans.setdefault(number, []).append((start, offset))

    @staticmethod
    def of(content: bytes) -> "Message":
        return Message(io.BytesIO(content), (0, len(content)))

    def span(self, number: int) -> Span:
        return self._spans.get(number, [(0, 0)])[-1]

    def size(self, number: int) -> int:
        start, end = self.span(number)
        return end - start

    def _read(self, span: Span) -> bytes:
        self.file.seek(span[0])
        return self.file.read(span[1] - span[0])

    def content(self, number: int) -> bytes:
        return self._read(self.span(number))

    def message(self, number: int) -> "Message":
        return Message(self.file, self.span(number))

    def messages(self, number: int) -> list["Message"]:
        return [Message(self.file, span) for span in self._spans.get(number, [])]

    def _joined(self, number: int) -> bytes:
        """A repeated field's values, whether they are packed or not."""
        return b"".join(map(self._read, self._spans.get(number, [])))

    def floats(self, number: int, kind: str = "<f8") -> Float[np.ndarray, " value"]:
        return np.frombuffer(self._joined(number), kind)

    def double(self, number: int) -> float:
        return float(self.floats(number)[-1]) if self.size(number) else 0.0

    def integers(self, number: int) -> Iterator[int]:
        content, offset = self._joined(number), 0
        while offset < len(content):
            value, offset = _varint(content, offset)
            yield value

    def integer(self, number: int) -> int:
        return next(self.integers(number), 0)


def _varint(content: bytes, offset: int) -> tuple[int, int]:
    """Its value, and the offset after it."""
    value = shift = 0
    while (byte := content[offset]) > 127:
        value |= (byte - 128) << shift
        offset += 1
        shift += 7
    return value | byte << shift, offset + 1
