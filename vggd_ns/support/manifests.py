"""Outputs that are trees of files. A manifest lists what each job wrote, and a later job replaces only that.

Users add masks, maps and notes to such a tree, and several jobs may share one.
"""

import math
import os
import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from vggd_ns.support.console import progress, say
from vggd_ns.support.files import read_json, safe_name, write_json

Files = dict[str, str]
"""Checksums, by path within the output."""

MANIFESTS = ".vggd-files"
SET_ASIDE = "vggd-set-aside"
"""Where a user's file goes if a job needs its name."""
_MANY_FILES = 2000


def checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
        return f"{file.tell()}-{total:08x}"


def files_in(folder: Path) -> list[str]:
    """Without the leftovers of atomic writes."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".partial-"))
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Folders that this leaves empty go too."""
    parents = set()
    for name in filter(is_inside, names):
        (folder / name).unlink(missing_ok=True)
        parents.update(PurePosixPath(name).parents[:-1])
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()


@dataclass(frozen=True)
class Manifest:
    """What one job has written into `folder`. Hold the folder exclusively to change it."""

    folder: Path
    job: str

    @property
    def _path(self) -> Path:
        return self.folder / MANIFESTS / f"{safe_name(self.job)}.json"

    @property
    def _pending(self) -> Path:
        """The next manifest, from the moment that its files are whole until they are all in place."""
        return self._path.with_suffix(".pending")

    def exists(self) -> bool:
        return self._path.exists()

    def is_pending(self) -> bool:
        return self._pending.exists()

    def files(self) -> Files:
        return read_json(self._path)["files"] if self.exists() else {}

    def adopt(self, names: Sequence[str]) -> None:
        """Make the manifest of an output from a release that kept none.

        The last of `names` was written last, so a file that is newer has been edited since, and is left out.
        """
        paths = {name: self.folder / name for name in names if is_inside(name) and (self.folder / name).is_file()}
        end = paths[names[-1]].stat().st_mtime if names[-1] in paths else -math.inf
        self._write(self._path, {name: path for name, path in paths.items() if path.stat().st_mtime <= end})

    def _write(self, manifest: Path, paths: dict[str, Path]) -> None:
        names = progress(sorted(paths), "Listing the files", show=len(paths) > _MANY_FILES)
        write_json(manifest, {"job": self.job, "files": {name: checksum(paths[name]) for name in names}})

    def disown(self, folder: str) -> None:
        """Leave everything in a subfolder to the user."""
        files = {name: value for name, value in self.files().items() if not name.startswith(f"{folder}/")}
        write_json(self._path, {"job": self.job, "files": files})

    def of_other_jobs(self) -> dict[str, str]:
        """The job that wrote each file."""
        others = [read_json(path) for path in (self.folder / MANIFESTS).glob("[!.]*.json") if path != self._path]
        return {name: other["job"] for other in others for name in other["files"]}

    def is_unchanged(self, name: str, files: Files) -> bool:
        """Whether the file is one of `files`, as it was written."""
        path = self.folder / name
        return name in files and path.is_file() and files[name] == checksum(path)

    def publish(self, staging: Path, index: str, in_place: Collection[str] = (), keep: Collection[str] = ()) -> None:
        """Replace the job's earlier files by those in `staging`, which is on the same disk.

        `index` is the file or folder that names the others. It goes first and comes last, so that it never names a
        file of another job. `in_place` are files that the job wrote straight into the folder. `keep` are earlier
        files that something else still needs.
        """
        paths = {name: self.folder / name for name in in_place} | {name: staging / name for name in files_in(staging)}
        self._write(self._pending, paths)
        self.finish_publishing(staging, index, keep)

    def finish_publishing(self, staging: Path, index: str, keep: Collection[str] = ()) -> None:
        """Each step can be repeated, so this also completes what a kill has cut short."""
        earlier, new = self.files(), read_json(self._pending)["files"]
        waiting = [name for name in new if (staging / name).exists()]
        of_index = {name for name in waiting if PurePosixPath(name).is_relative_to(index)}
        displaced = []

        def vacate(name: str) -> None:
            path = self.folder / name
            if self.is_unchanged(name, earlier) or self.is_unchanged(name, new):
                path.unlink()
            elif os.path.lexists(path):
                displaced.append(self._set_aside(name))

        for name in of_index:
            vacate(name)
        for name in sorted(waiting, key=of_index.__contains__):
            vacate(name)
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).rename(self.folder / name)
        unneeded = earlier.keys() - new.keys() - self.of_other_jobs().keys() - set(keep)
        remove_files(self.folder, [name for name in unneeded if self.is_unchanged(name, earlier)])
        self._pending.replace(self._path)
        if displaced:
            say(
                f"Moved {len(displaced):,} files that were added or edited to {self.folder / SET_ASIDE}, since the "
                f"new output has their names. The first is {displaced[0]}."
            )

    def _set_aside(self, name: str) -> Path:
        places = (self.folder / SET_ASIDE / str(number) / name for number in count(1))
        place = next(place for place in places if not os.path.lexists(place))
        place.parent.mkdir(parents=True, exist_ok=True)
        return (self.folder / name).rename(place)
