"""Where a replay writes, and what it may find there."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vggd_ns.export.replay.frames import Journal
from vggd_ns.export.replay.kept_tables import POINT_LABELS
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import read_json, safe_name, write_json
from vggd_ns.support.outputs import swap

RECORD = "replay.json"
"""Written last. With it a replay is finished."""
VIDEO = "surround.mp4"
_FOLDERS = ["samples", "sweeps", "depth", "unseen", "maps", *POINT_LABELS]
_PROGRESS = ".vggd-progress"
_BESIDE = ".vggd-replay"
"""Where a replay that is to replace another is written until it is whole."""
_FIRST_VERSION = "v1.0-replay"
"""The tables of a replay whose record names none."""


@dataclass(frozen=True)
class Workspace:
    output: Path
    version: str

    @property
    def progress(self) -> Path:
        return self.output / _PROGRESS

    @property
    def root(self) -> Path:
        return self.output / _BESIDE if (self.output / _BESIDE).exists() else self.output

    def journal(self, scene: str) -> Journal:
        return Journal(self.progress, self.root, scene)

    def _stopped(self) -> dict[str, Any] | None:
        path = self.progress / "job.json"
        return read_json(path) if path.exists() else None

    def _names(self, *records: dict[str, Any] | None) -> list[str]:
        """Tables first, so that they are the first to go and never name a missing file."""
        versions = {self.version, *(str(record.get("version", _FIRST_VERSION)) for record in records if record)}
        return [
            *sorted(name for name in versions if Path(name).name == name and name not in ("", "..")),
            *_FOLDERS,
            VIDEO,
        ]

    def check(self, job: dict[str, Any], overwrite: bool) -> None:
        """Refuse, before any work, an output that holds what must not be lost."""
        stopped, output = self._stopped(), self.output
        if stopped == job:
            return
        if stopped is None and not (output / RECORD).exists():
            if any(os.path.lexists(output / name) for name in self._names()):
                raise VggdError(
                    f"{output} holds data that is not a replay, and is never replaced. Choose another output."
                )
        elif stopped is not None and not overwrite:
            changed = ", ".join(key for key in job if job[key] != stopped.get(key))
            raise VggdError(
                f"{output} holds a stopped replay with other settings ({changed}). "
                "Give its own command to go on, or pass --overwrite to start anew."
            )
        elif not overwrite:
            raise VggdError(f"{output / RECORD} exists. Choose another output, or pass --overwrite.")

    def begin(self, job: dict[str, Any]) -> None:
        """Go on with the same job, or start anew. A finished replay stays until the new one is whole."""
        stopped = self._stopped()
        if stopped != job:
            if stopped is not None and not (self.output / RECORD).exists():
                for name in self._names(stopped):
                    _remove(self.output / name)
            _remove(self.output / _BESIDE)
            _remove(self.progress)
            if (self.output / RECORD).exists():
                (self.output / _BESIDE).mkdir()
            write_json(self.progress / "job.json", job)
        for folder in _FOLDERS:
            for leftover in (self.root / folder).rglob(".partial-*"):
                leftover.unlink()
        for leftover in self.root.glob(".partial-*"):
            leftover.unlink()

    def new_tables(self) -> Path:
        """A folder that `finish` gives its true name."""
        folder = self.progress / safe_name(self.version)
        _remove(folder)
        return folder

    def finish(self, tables: Path, record: dict[str, Any]) -> None:
        root = self.root
        _remove(root / self.version)
        tables.rename(root / self.version)
        if root != self.output:
            swap(root, self.output, self._names(read_json(self.output / RECORD)))
            _remove(root)
        write_json(self.output / RECORD, record)
        _remove(self.progress)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
