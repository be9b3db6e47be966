"""Reading one of nuScenes' JSON tables."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import GenericAlias
from typing import TypeVar

import msgspec

from vggd_ns.data.caching import Stamps
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import stamp

T = TypeVar("T")

_BLOCK, _BATCH = 1 << 18, 1000
"""Bytes, and about as many rows. They fit in a CPU's cache."""
_NOT_FINITE = re.compile(rb"(?<=[\[,:\s])(NaN|-?Infinity)(?=\s*[,\]}])")
"""Python's json module writes these, and JSON does not have them."""


class Pose(msgspec.Struct, gc=False):
    token: str
    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float]


def read_rows(folder: Path, name: str, row: type[T], faults: list[str] | None = None) -> Iterator[T]:
    """One row at a time: trainval's millions of rows, as objects, would take more memory than their text.

    Given `faults`, a row with a missing or wrong value is described there and skipped, unless most rows are so.
    """
    path = folder / f"{name}.json"
    decode = msgspec.json.Decoder(row, strict=False).decode
    remedy = "Unpack it again, or mend it as UTF-8 JSON."
    try:
        content = path.read_bytes().removeprefix(BOM_UTF8)
        if b"NaN" in content or b"Infinity" in content:
            content = _NOT_FINITE.sub(b"null", content)
        texts = msgspec.json.decode(content, type=list[msgspec.Raw])
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise VggdError(
            f"Cannot read the table {path}: {getattr(error, 'strerror', None) or error}. {remedy}"
        ) from None
    skipped = []
    for number, text in enumerate(texts, 1):
        try:
            yield decode(text)
        except (UnicodeError, msgspec.DecodeError) as error:
            skipped.append(f"{error}, in row {number}")
            if faults is None or len(skipped) > len(texts) / 2:
                raise VggdError(f"Cannot read the table {path}: {skipped[0]}. {remedy}") from None
    if faults is not None and skipped:
        faults.append(f"Left out {len(skipped):,} rows of {path.name}. The first: {skipped[0]}.")


def cut_after_rows(path: Path, size: int) -> Iterator[bytes]:
    """A table as JSON lists of about `size` bytes. Where a cut falls within a row, that list does not decode."""
    text = b""
    with path.open("rb") as file:
        while block := file.read(size):
            end = block.rfind(b"},")
            if end < 0:
                text += block
                continue
            yield b"".join([text, memoryview(block)[:end], b"}]"])
            text = b"[" + block[end + 2 :]
    yield text


def read_batches(folder: Path, name: str, row: type[T], faults: list[str]) -> Iterator[list[T]]:
    """The rows of `read_rows`, several times faster, since they are decoded a block at a time.

    From the first block that does not decode, as with a bad row or a cut within a row, they come from `read_rows`.
    """
    decode = msgspec.json.Decoder(GenericAlias(list, row), strict=False).decode
    count = 0
    try:
        for block in cut_after_rows(folder / f"{name}.json", _BLOCK):
            yield (rows := decode(block))
            count += len(rows)
    except (OSError, UnicodeError, msgspec.DecodeError):
        remaining = islice(read_rows(folder, name, row, faults), count, None)
        while rows := list(islice(remaining, _BATCH)):
            yield rows


def table_stamps(folder: Path, names: tuple[str, ...]) -> Stamps:
    return {str(path): stamp(path) for path in (folder / f"{name}.json" for name in names)}
