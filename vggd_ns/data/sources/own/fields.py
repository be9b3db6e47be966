"""The fields of a JSON file that a user wrote."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from vggd_ns.data.recordings.poses import Poses
from vggd_ns.data.sensors.decoding import SUFFIXES
from vggd_ns.data.sensors.lens import finite, refuse_unread_lens
from vggd_ns.support.errors import VggdError

Entry = Mapping[str, Any]


@contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except VggdError as error:
        raise VggdError(f"{place}: {str(error).replace('Camera 0', 'The camera')}") from None


def unread_keys(entry: Any, known: Collection[str], lens_remedy: str, harmless: Collection[str] = ()) -> list[str]:
    """Other tools add keys of their own. One that is nearly ours, or that describes the lens, is an error."""
    if not isinstance(entry, dict):
        raise VggdError(f"It must be an object, {{...}}, with keys such as {next(iter(known))!r}.")
    others = sorted(key for key in entry if key not in known and entry[key] is not None)
    for key in others:
        absent = [name for name in known if name not in entry]
        if key not in harmless and (close := difflib.get_close_matches(key.strip().lower(), absent, 1, 0.78)):
            raise VggdError(f"The key {key!r} is unknown. Did you mean {close[0]!r}?")
    refuse_unread_lens(entry, [*known, *harmless], lens_remedy)
    return others


def required(entry: Entry, key: str, remedy: str = "Add it.") -> Any:
    if entry.get(key) is None:
        raise VggdError(f"{key!r} is missing. {remedy}")
    return entry[key]


def number(entry: Entry, key: str, default: float) -> float:
    return default if entry.get(key) is None else finite(entry[key], key)


def file_name(entry: Entry, key: str, folder: Path) -> str:
    """As it is spelt on disk, where accents may be stored apart from their letters or with them."""
    name = required(entry, key)
    if not isinstance(name, str) or not name.strip():
        raise VggdError(f"{key!r} must be a path, relative to this file.")
    name = name.strip().replace("\\", "/")
    spellings = () if name.isascii() else (name, normalize("NFC", name), normalize("NFD", name))
    return next((spelling for spelling in spellings if (folder / spelling).exists()), name)


def with_extension(path: Path) -> Path:
    """Blender's exporters leave an image's extension out."""
    if path.suffix.lower() in SUFFIXES or path.is_file():
        return path
    spellings = [path.with_name(path.name + spelt) for suffix in SUFFIXES for spelt in (suffix, suffix.upper())]
    found = list({option.name.lower(): option for option in spellings[::-1] if option.is_file()}.values())
    if len(found) > 1:
        raise VggdError(f"{path} could be {found[0].name} or {found[1].name}. Add its extension.")
    return found[0] if found else path


def matrix(entry: Entry, key: str, side: int, meaning: str) -> Poses:
    """Rows, or all the numbers in one list. A pose may leave its last row out."""
    given = required(entry, key, f"Give {meaning}.")
    try:
        values = np.array(given, dtype=float)
        if side == 4 and values.shape in ((3, 4), (12,)):
            values = np.append(values, [0, 0, 0, 1])
        return values.reshape(side, side)
    except (TypeError, ValueError, OverflowError):
        word = {3: "three", 4: "four"}[side]
        raise VggdError(f"{key!r} must be {word} rows of {word} numbers: {meaning}.") from None


def pose(entry: Entry, key: str) -> Poses:
    """One that holds NaN costs its frame, as a lost fix does in any dataset."""
    values = matrix(entry, key, 4, "a rotation, and a translation in metres")
    if not np.isfinite(values).all():
        return np.full((4, 4), np.nan)
    rotation = values[:3, :3]
    if np.abs(values[3] - [0, 0, 0, 1]).max() > 1e-4:
        raise VggdError(f"The last row of {key!r} is not 0 0 0 1. If the matrix is transposed, transpose it back.")
    if np.abs(rotation.T @ rotation - np.eye(3)).max() > 1e-2 or np.linalg.det(rotation) < 0:
        raise VggdError(f"{key!r} is scaled, sheared or a reflection. Give a rotation, and a translation in metres.")
    return values
