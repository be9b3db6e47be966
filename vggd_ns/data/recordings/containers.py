"""A `DriveSource` whose scenes are container files."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from vggd_ns.data.config import DataConfig
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import stamp


class ContainerSource(DriveSource):
    """A layout gives `title`, `homes`, `suffixes`, `scene_of` and `read`. `self.files[scene]` are a scene's files."""

    needs: ClassVar[tuple[str, ...]] = ()
    suffixes: ClassVar[tuple[str, ...]]

    @classmethod
    def files_in(cls, path: Path) -> list[Path]:
        patterns = [str(Path(home, f"[!.]*{suffix}")) for home in cls.homes for suffix in cls.suffixes]
        found = sorted(file for pattern in patterns for file in path.glob(pattern)) if path.is_dir() else [path]
        return [file for file in found if file.name.endswith(cls.suffixes) and file.is_file()]

    @classmethod
    def claims(cls, path: Path, config: DataConfig) -> bool:
        return bool(cls.files_in(path))

    @abstractmethod
    def scene_of(self, file: Path) -> tuple[str, Path]:
        """The scene's name, and its place: the file itself, or the folder of a scene of several files."""

    def find_scenes(self) -> list[str]:
        self.files: dict[str, list[Path]] = {}
        for file in self.files_in(self.location):
            name, place = self.scene_of(file)
            if self.places.setdefault(name, place) != place:
                raise VggdError(f"{self.places[name]} and {place} are scenes of one name. Rename one, or give one.")
            self.files.setdefault(name, []).append(file)
        if self.location.is_file():
            self.root = self.location.parent
        return list(self.places)

    def split_folders(self) -> Sequence[Path]:
        """A splits.json beside a lone file is about the whole folder."""
        return [self.root] if self.location.is_dir() else []

    def stamps(self) -> object:
        return [(str(file), stamp(file)) for files in self.files.values() for file in files]
