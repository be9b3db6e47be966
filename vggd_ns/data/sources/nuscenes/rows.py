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


def read_batches(folder: Path, name: str, row: type[T], faults: list[str]) -> Iterator[list[T]]:
    """The rows of `read_rows`, several times faster: the text is cut after a row, and decoded a block at a time.

    From the first block that does not decode, as with a bad row or a cut within a row, they come from `read_rows`.
    """
    decode = msgspec.json.Decoder(GenericAlias(list, row), strict=False).decode
    count, text = 0, b""
    try:
        with (folder / f"{name}.json").open("rb") as file:
            while block := file.read(_BLOCK):
                whole, found, rest = block.rpartition(b"},")
                if found:
                    yield (rows := decode(b"".join([text, whole, b"}]"])))
                    count, text = count + len(rows), b"["
                text += rest
        yield decode(text)
    except (OSError, UnicodeError, msgspec.DecodeError):
        remaining = islice(read_rows(folder, name, row, faults), count, None)
        while rows := list(islice(remaining, _BATCH)):
            yield rows


def table_stamps(folder: Path, names: tuple[str, ...]) -> Stamps:
    return {str(path): stamp(path) for path in (folder / f"{name}.json" for name in names)}
