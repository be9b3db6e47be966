"""Any dataset as named sequences of frames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vggd_ns.data.completion import complete
from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Drive
from vggd_ns.data.recordings.source import DriveSource
from vggd_ns.data.sources.release import Release
from vggd_ns.data.sources.table import open_source
from vggd_ns.support.errors import VggdError, suggest

__all__ = ["Drive", "Drives", "open_drives"]


class UnknownSceneError(VggdError, KeyError):
    def __str__(self) -> str:
        return self.args[0]  # A KeyError would put it in quotes.


class Drives(Mapping[str, Drive]):
    def __init__(self, config: DataConfig) -> None:
        self.source = source = open_source(config)
        if isinstance(source, Release):
            raise VggdError(f"{source.root} is {source.title}, which holds only bins. Give a dataset of whole drives.")
        if not source.drives:
            raise VggdError(f"{source.folder} has no usable frame. {' '.join(source.notes)}")
        complete(source, config.find_masks)
        self.root = source.root
        self.channels = source.channels
        self.chosen_cameras = config.cameras
        """Empty if all are used."""
        self.masks = source.masks
        """The user's mask files, by camera."""
        self.finds_masks = config.find_masks
        self.notes = source.frame_notes
        """What was left out, and why."""
        self.default = next(iter([*source.val.scenes, *source.drives]))
        """The first val scene, or else the first."""

    def __len__(self) -> int:
        return len(self.source.drives)

    def __iter__(self) -> Iterator[str]:
        return iter(self.source.drives)

    def __getitem__(self, name: str) -> Drive:
        if name not in self.source.drives and isinstance(self.source, DriveSource):
            name = self.source.aliases.get(name, name)
        if name not in self.source.drives:
            raise UnknownSceneError(f"{self.source.folder} has no usable scene {name!r}. {suggest(str(name), self)}")
        return self.source.drives[name]

    def choose(self, name: str | None) -> Drive:
        return self[self.default if name is None else name]

    def __repr__(self) -> str:
        frames = sum(map(len, self.values()))
        return f"Drives({self.source.folder}: {len(self):,} scenes, {frames:,} frames of {', '.join(self.channels)})"


def open_drives(
    data: str | Path,
    *,
    version: str | None = None,
    masks: str | Path | None = None,
    cameras: Sequence[str] = (),
    odd_rig: bool = False,
    find_masks: bool = True,
    lidar_topic: str | None = None,
    pose_source: str | None = None,
) -> Drives:
    """Any layout that `--data` takes. `cameras` chooses some by name.

    In cameras that have no mask, the car's body is found from the drive, unless `find_masks` is False.
    `lidar_topic` and `pose_source` choose among a ROS bag's topics.
    """
    chosen = (cameras,) if isinstance(cameras, str) else tuple(cameras)
    folder = None if masks is None else Path(masks)
    config = DataConfig(Path(data), version, masks=folder, find_masks=find_masks, cameras=chosen, odd_rig=odd_rig)
    return Drives(replace(config, lidar_topic=lidar_topic, pose_source=pose_source))
