"""Where depth teachers' labels are stored: one float16 map for each image, outside the dataset."""

import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from jaxtyping import Float32

from vggd_ns.data.containers.members import file_of, read_bytes
from vggd_ns.data.records import Shot
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import atomic, digest, home, read_versioned, write_json

Kind = Literal["metric3d", "disparity"]
FORMAT = 1
_UNREADABLE = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile)


class Maps(Protocol):
    """A source of one map for each image."""

    @property
    def description(self) -> str: ...

    def read(self, shot: Shot) -> Float32[np.ndarray, "row column"] | None: ...


@dataclass(frozen=True)
class LabelStore:
    folder: Path

    @staticmethod
    def of(kind: Kind, root: Path, labels: Path | None) -> "LabelStore":
        return LabelStore((labels or home() / "labels" / root.resolve().name) / kind)

    def exists(self) -> bool:
        return (self.folder / "stamp.json").exists()

    def stamp(self) -> dict[str, object]:
        return read_versioned(self.folder / "stamp.json", FORMAT)

    @property
    def description(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in self.stamp().items() if key != "format")

    def begin(self, model: str, revision: str, size: tuple[int, int]) -> None:
        """Stamp the folder, or check that it is the same labelling that goes on."""
        wanted = {"format": FORMAT, "model": model, "revision": revision, "size": list(size)}
        if not self.exists():
            write_json(self.folder / "stamp.json", wanted)
        elif self.stamp() != wanted:
            raise VggdError(
                f"{self.folder} holds other labels ({self.description}). Use those settings, or another --output."
            )

    def path(self, shot: Shot) -> Path:
        """Named for the image and its lens, so that a moved dataset finds its labels and a changed image does not."""
        try:
            length = file_of(shot.path).stat().st_size
        except OSError as error:
            raise BadFileError(f"Cannot read the image {shot.path}: {error.strerror}. Copy it again.") from None
        focal = round(float(shot.camera.focal[0, 0]), 2)
        distortion = [] if shot.lens is None else [astuple(shot.lens)]
        name = digest(shot.channel, shot.path.name, shot.timestamp, length, focal, *distortion)
        return self.folder / name[:2] / f"{name}.npz"

    def write(self, shot: Shot, values: Float32[np.ndarray, "row column"]) -> None:
        with atomic(self.path(shot)) as temporary:
            halves = values.clip(0, np.finfo(np.float16).max).astype(np.float16)
            np.savez_compressed(temporary, values=halves, source=_source(shot))

    def holds(self, shot: Shot) -> bool:
        """Whether the image, as it is now, has a label."""
        path = self.path(shot)
        with suppress(*_UNREADABLE), np.load(path) as stored:
            return _is_current(stored, shot)
        return False

    def read(self, shot: Shot) -> Float32[np.ndarray, "row column"] | None:
        path = self.path(shot)
        try:
            with np.load(path) as stored:
                return stored["values"].astype(np.float32) if _is_current(stored, shot) else None
        except FileNotFoundError:
            return None
        except _UNREADABLE as error:
            raise BadFileError(f"The label {path} is damaged ({error}). Run `vggd label` again.") from None


def _source(shot: Shot) -> str:
    """What a label depends on beyond its file's name: the image's bytes, and the intrinsics that undistort it."""
    intrinsics = None if shot.lens is None else shot.camera.intrinsics.numpy().round(2).tolist()
    return digest(zlib.crc32(read_bytes(shot.path)), intrinsics)


def _is_current(stored: Mapping[str, np.ndarray], shot: Shot) -> bool:
    """Labels of releases up to 0.2.0 hold no source."""
    return "source" not in stored or stored["source"].item() == _source(shot)
