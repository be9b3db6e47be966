"""Any dataset as named sequences of frames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import open_tables
from vggd_ns.data.frames import Frame
from vggd_ns.data.reader import find_masks


class Drive(Sequence[Frame]):
    def __init__(self, drives: "Drives", name: str) -> None:
        self.name, self._drives, self._numbers = name, drives, drives.source.frames_of_scene(name)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        frame = self._drives.source.frame(self._numbers[index])
        shots = [replace(shot, mask_path=self._drives.masks.get(shot.channel)) for shot in frame.shots]
        return replace(frame, shots=shots)

    @property
    def rate(self) -> float:
        """Frames a second."""
        return self._drives.source.frame_rate(self._numbers)


class Drives(Mapping[str, Drive]):
    def __init__(self, config: DataConfig) -> None:
        self.source = open_tables(config)
        self.root = self.source.root
        self.channels = self.source.channels
        self.notes = self.source.notes
        """What was left out, and why."""
        self.default = self.source.default_scene
        """The first val scene, or else the first."""
        self.masks = find_masks(self.root, config.masks, self.channels)

    def __len__(self) -> int:
        return len(self.source.scenes)

    def __iter__(self) -> Iterator[str]:
        return iter(self.source.scenes)

    def __getitem__(self, name: str) -> Drive:
        return Drive(self, name)


def open_drives(
    data: str | Path, *, version: str | None = None, masks: str | Path | None = None, cameras: Sequence[str] = ()
) -> Drives:
    """Any layout that `--data` takes. `cameras` chooses some by name."""
    return Drives(DataConfig(Path(data), version, masks=None if masks is None else Path(masks), cameras=tuple(cameras)))
