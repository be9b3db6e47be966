"""Arrays that are slow to work out from a dataset, cached outside it."""

import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic, digest, home, release, stamp

Arrays = dict[str, np.ndarray]
Stamps = dict[str, list[int]]
"""Of files and folders, by their paths."""


def unchanged(stamps: Stamps) -> bool:
    return all(stamp(Path(name)) == known for name, known in stamps.items())


def cached_arrays(kind: str, key: object, make: Callable[[], tuple[Arrays, Stamps]]) -> tuple[Arrays, Stamps]:
    """Made anew by another release, or if one of the files or folders that `make` stamped has changed."""
    path = home() / "index" / f"{digest(kind, key)}.npz"
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(path) as stored:
        made_by, stamps = json.loads(stored["state"].item())
        if made_by == release() and unchanged(stamps):
            return {name: stored[name] for name in stored.files if name != "state"}, stamps
    arrays, stamps = make()
    try:
        with atomic(path) as temporary:
            np.savez(temporary, state=json.dumps([release(), stamps]), **arrays)
    except VggdError as error:
        say(f"The {kind} are not cached. {error} VGGD_HOME sets the folder.")
    return arrays, stamps
