"""A long job's finished work, so that it can resume after a stop."""

import json
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from vggd_ns.support.files import digest, release

T = TypeVar("T")

_FILES = "progress-*.jsonl"


class Journal(Generic[T]):
    """One JSON line for each entry. Entries count only for the inputs and the release that they were made with.

    Each process appends to a file of its own, so several may share a journal.
    """

    def __init__(self, folder: Path, kind: type[T], inputs: object) -> None:
        self._folder = folder
        self._kind = kind
        self._prefix = f"progress-{digest(inputs, release())[:16]}-"

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob(_FILES))

    def drop_stale(self) -> bool:
        """Call before any work, which may replace the files that other inputs gave. Returns whether there was any."""
        stale = [path for path in self._paths() if not path.name.startswith(self._prefix)]
        for path in stale:
            path.unlink()
        return bool(stale)

    def read(self) -> list[T]:
        paths = [path for path in self._paths() if path.name.startswith(self._prefix)]
        paths.sort(key=lambda path: path.stat().st_mtime_ns)
        return [entry for path in paths for entry in read_lines(path, self._kind)]

    def add(self, entry: T) -> None:
        append_line(self._folder / f"{self._prefix}{_this_process()}.jsonl", entry)

    def delete(self) -> None:
        for path in self._paths():
            path.unlink(missing_ok=True)


@cache
def _this_process() -> str:
    """A pid would not do: machines that share a folder may use the same one."""
    return uuid.uuid4().hex[:8]


def append_line(path: Path, entry: object) -> None:
    """A line break comes first too, so that a line which a kill has torn cannot spoil the next."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(b"\n" + json.dumps(msgspec.to_builtins(entry)).encode() + b"\n")


def read_lines(path: Path, kind: type[T]) -> list[T]:
    """Torn lines are left out."""
    entries = []
    for line in filter(None, path.read_bytes().splitlines()):
        with suppress(ValueError, msgspec.ValidationError):
            entries.append(msgspec.convert(json.loads(line), kind))
    return entries
