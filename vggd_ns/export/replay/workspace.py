"""Where a replay writes, and what it may find there. Replays of several versions may share a folder."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vggd_ns.export.replay.contents import MAP_FOLDERS, has_tables, listed_files
from vggd_ns.export.replay.frames import Written
from vggd_ns.support import ranks
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import digest, read_json, safe_name, write_json
from vggd_ns.support.journal import Journal, append_line, read_lines
from vggd_ns.support.manifests import Manifest, remove_files

RECORD = "replay.json"
VIDEO = "surround.mp4"
_FRAME_FOLDERS = ("samples", "sweeps", *MAP_FOLDERS)
_PROGRESS = ".vggd-progress"
"""With the version appended. Release 0.2.0 had one such folder for the whole output, without it."""
_JOB, _IN_PLACE, _STARTED = "job.json", "in-place", "started-*.jsonl"
_STAGING_OF_0_2 = ".vggd-replay"
_VERSION_OF_0_1 = "v1.0-replay"


@dataclass(frozen=True)
class Workspace:
    output: Path
    version: str

    @property
    def _manifest(self) -> Manifest:
        return Manifest(self.output, self.version)

    @property
    def _progress(self) -> Path:
        return self.output / f"{_PROGRESS}-{safe_name(self.version)}"

    @property
    def staging(self) -> Path:
        """Where files wait until the replay is whole."""
        return self._progress / "staging"

    @property
    def frames_root(self) -> Path:
        """Frames go straight into an output that had none, so that they can be looked at meanwhile."""
        return self.output if (self._progress / _IN_PLACE).exists() else self.staging

    def name_of(self, name: str) -> str:
        """RECORD or VIDEO. The first replay in a folder has the plain name, and others add their version."""

        def with_version(name: str) -> str:
            return f"{Path(name).stem}-{self.version}{Path(name).suffix}"

        is_taken = self._version_of_record() not in (None, self.version)
        return with_version(name) if is_taken or (self.output / with_version(RECORD)).exists() else name

    def journal(self, scene: str, inputs: object) -> Journal[Written]:
        return Journal(self._progress / digest(scene), Written, inputs)

    def scratch(self, scene: str, inputs: object) -> Path:
        """For a scene's work so far. It goes when the replay is whole."""
        return self._progress / digest(scene) / digest(inputs)

    def note_started(self, names: list[str]) -> None:
        """Call before these files are written, so that those of a frame that never ends are known too."""
        append_line(self._progress / _STARTED.replace("*", str(ranks.rank())), names)

    def _version_of_record(self) -> str | None:
        path = self.output / RECORD
        return str(read_json(path).get("version", _VERSION_OF_0_1)) if path.exists() else None

    def _stopped(self) -> Path | None:
        """The progress folder of a stopped replay of this version."""
        folders = [folder for folder in (self._progress, self.output / _PROGRESS) if (folder / _JOB).exists()]
        return next((folder for folder in folders if read_json(folder / _JOB).get("version") == self.version), None)

    def resumes(self, job: dict[str, Any]) -> bool:
        """Whether the output holds this very job, stopped."""
        stopped = self._stopped()
        return stopped is not None and read_json(stopped / _JOB) == job

    def _is_finished(self) -> bool:
        return self._manifest.exists() or self._manifest.is_pending() or self._version_of_record() == self.version

    def check(self, job: dict[str, Any], overwrite: bool) -> None:
        """Refuse, before any work, an output that holds what must not be lost."""
        output, stopped = self.output, self._stopped()
        holds_a_replay = any(output.glob("replay*.json")) or any(output.glob(f"{_PROGRESS}*"))
        foreign = [self.version] if holds_a_replay else [self.version, *_FRAME_FOLDERS, VIDEO]
        if not self._is_finished() and any(os.path.lexists(output / name) for name in foreign):
            raise VggdError(f"{output} holds data that is not a replay, and is never replaced. Choose another output.")
        if overwrite:
            return
        if stopped is not None:
            earlier = read_json(stopped / _JOB)
            if changed := [key for key in job if job[key] != earlier.get(key)]:
                raise VggdError(
                    f"{output} holds a stopped replay with other settings ({', '.join(changed)}). "
                    "Give its own command to go on, or pass --overwrite to start anew."
                )
        elif self._is_finished() and any(os.path.lexists(output / name) for name in (self.version, *_FRAME_FOLDERS)):
            raise VggdError(
                f"A replay of {self.version} exists in {output}. Choose another output, or pass --overwrite to "
                "replace it. Other versions, and files that you have added, stay."
            )

    def _files_of_others(self) -> dict[str, str]:
        """The version that each file belongs to. Tables may be older than manifests, or have been renamed."""
        owners = self._manifest.of_other_jobs()
        for folder in self.output.iterdir():
            if has_tables(folder) and folder.name != self.version and not Manifest(self.output, folder.name).exists():
                owners |= dict.fromkeys(listed_files(self.output, folder.name), folder.name)
        for folder in self.output.glob(f"{_PROGRESS}-*"):
            if folder != self._progress and (folder / _JOB).exists():
                owners |= dict.fromkeys(_started(folder), str(read_json(folder / _JOB)["version"]))
        return owners

    def begin(self, job: dict[str, Any], pictures: Iterable[str]) -> dict[str, Any] | None:
        """Resume the same job, or start anew. `pictures` are the names that it will write.

        Returns the record if the job had been stopped when its files were whole, and is now done.
        """
        is_same = self.resumes(job)
        others = self._files_of_others()
        if self._manifest.is_pending():
            self._manifest.finish_publishing(self.staging, self.version, others)
            self._discard(others)
            if is_same:
                return read_json(self.output / self.name_of(RECORD))
        if others and (shared := next((name for name in pictures if name in others), None)):
            raise VggdError(
                f"{self.output / shared} belongs to {others[shared]}, and this replay has a picture of that name. "
                "Choose another output."
            )
        if not is_same:
            self._discard(others)
            if self._stopped() is not None:
                self._discard_stopped_replay_of_0_2(others)
            if not any((self.output / name).exists() for name in _FRAME_FOLDERS):
                write_json(self._progress / _IN_PLACE, {})
            write_json(self._progress / _JOB, job)
        self._remove_partial_files()
        shutil.rmtree(self.staging / self.version, ignore_errors=True)
        return None

    def finish(self, frame_files: set[str], record: dict[str, Any]) -> None:
        """Put the staged tables, and all that they name, in place of this version's earlier replay."""
        others, manifest = self._files_of_others(), self._manifest
        remove_files(self.frames_root, _started(self._progress) - frame_files)
        write_json(self.staging / self.name_of(RECORD), record)
        if self._is_finished() and not manifest.exists():
            manifest.adopt([*listed_files(self.output, self.version), VIDEO, RECORD])
        manifest.publish(self.staging, self.version, frame_files if self.frames_root == self.output else (), others)
        self._discard(others)

    def _discard(self, others: dict[str, str]) -> None:
        """Delete the progress, and the frames that were written in place and that no finished replay has."""
        if self.frames_root == self.output:
            self._remove_partial_files()
            remove_files(self.output, _started(self._progress) - others.keys() - self._manifest.files().keys())
        (self._progress / _JOB).unlink(missing_ok=True)
        shutil.rmtree(self._progress, ignore_errors=True)

    def _discard_stopped_replay_of_0_2(self, others: dict[str, str]) -> None:
        progress, staging = self.output / _PROGRESS, self.output / _STAGING_OF_0_2
        if not self._is_finished():
            entries = [entry for path in progress.glob("*.jsonl") for entry in read_lines(path, Written)]
            remove_files(self.output, {name for entry in entries for name in entry.files} - others.keys())
        shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(progress)

    def _remove_partial_files(self) -> None:
        for folder in _FRAME_FOLDERS:
            for leftover in (self.frames_root / folder).rglob(".partial-*"):
                leftover.unlink()


def _started(progress: Path) -> set[str]:
    return {name for path in progress.glob(_STARTED) for names in read_lines(path, list[str]) for name in names}
