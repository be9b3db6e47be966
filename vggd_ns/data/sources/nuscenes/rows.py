"""Reading one of nuScenes' JSON tables, and keeping what was made of it."""

import json
import zipfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic, digest, home, stamp

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
Stamps = dict[str, list[int]]

_FORMAT = 2


class Pose(msgspec.Struct, gc=False):
    token: str
    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float]


def read_rows(folder: Path, name: str, row: type[T]) -> Iterator[T]:
    """One row at a time: trainval's millions of rows, as objects, would take more memory than their text."""
    path = folder / f"{name}.json"
    decode = msgspec.json.Decoder(row, strict=False).decode
    number = 0
    try:
        for text in msgspec.json.decode(path.read_bytes().removeprefix(BOM_UTF8), type=list[msgspec.Raw]):
            number += 1
            yield decode(text)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        cause = f"{getattr(error, 'strerror', None) or error}{f', in row {number}' if number else ''}"
        raise VggdError(f"Cannot read the table {path}: {cause}. Unpack it again, or mend it as UTF-8 JSON.") from None


def table_stamps(folder: Path, names: tuple[str, ...]) -> Stamps:
    return {str(path): stamp(path) for path in (folder / f"{name}.json" for name in names)}


def cached_arrays(
    kind: str, root: Path, folder: Path, make: Callable[[], tuple[Arrays, Stamps]]
) -> tuple[Arrays, Stamps]:
    """Made anew if a stamp has changed: a table was written, or a folder has gained or lost a file."""
    path = home() / "index" / f"{digest(_FORMAT, kind, root, folder, folder.resolve())}.npz"
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(path) as stored:
        stamps = json.loads(stored["stamps"].item())
        if all(stamp(Path(name)) == known for name, known in stamps.items()):
            return {name: stored[name] for name in stored.files if name != "stamps"}, stamps
    arrays, stamps = make()
    try:
        with atomic(path) as temporary:
            np.savez(temporary, stamps=json.dumps(stamps), **arrays)
    except VggdError as error:
        say(f"The {kind} are not cached. {error} VGGD_HOME sets the folder.")
    return arrays, stamps
