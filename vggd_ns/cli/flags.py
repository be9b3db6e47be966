"""The flags that say how to read a dataset, in every command that takes `--data`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro

from vggd_ns.data.config import DataConfig
from vggd_ns.support.errors import VggdError

if TYPE_CHECKING:
    from vggd_ns.data.drives import Drives

T = TypeVar("T")

Unprefixed = Annotated[T, tyro.conf.arg(name="")]
"""A parameter whose fields are flags of the command itself."""


@dataclass(frozen=True)
class SourceFlags:
    """Which part of the dataset is read."""

    version: str | None = None
    """The dataset's folder of tables, if it has several."""
    cameras: tuple[str, ...] = ()
    """The recorded cameras to use, by name. By default all."""
    odd_rig: bool = False
    """Take the calibration and the motion as they are, though no ordinary vehicle would have them."""
    lidar_topic: str | None = None
    """In a ROS bag: the PointCloud2 topic. By default the one with the most points."""
    pose_source: str | None = None
    """In a ROS bag: an Odometry topic, or the tf frame that is the world. By default tf's root."""

    def settings(self) -> dict[str, Any]:
        """The fields of DataConfig that the user has set."""
        return {name: value for name, value in vars(self).items() if value}

    def config(self, data: Path, **others: Any) -> DataConfig:
        return DataConfig(data, **self.settings(), **others)


@dataclass(frozen=True)
class DataFlags(SourceFlags):
    """How the dataset is read."""

    masks: Path | None = None
    """A folder of CHANNEL.png masks of the car's body. For a transforms.json, an image's name is its channel."""
    no_find_masks: bool = False
    """Do not look for the car's body in cameras that have no mask."""

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if settings.pop("no_find_masks", False):
            settings["find_masks"] = False
        return settings

    def open(self, data: Path) -> "Drives":
        from vggd_ns.data.drives import open_drives

        return open_drives(data, **self.settings())


NO_FLAGS = DataFlags()


def parse_frames(text: str | None) -> slice:
    """`--frames A:B`, for `Drive.part`: from frame A up to, but without, frame B. Either may be left out."""
    if text is None:
        return slice(None)
    ends = re.fullmatch(r"([0-9]*):([0-9]*)", text.strip())
    if ends is None:
        raise VggdError(f"--frames takes A:B, such as 30:80, 30: or :80, or a lone : for all. It was given {text!r}.")
    start, stop = (int(end) if end else None for end in ends.groups())
    if stop is not None and stop <= (start or 0):
        raise VggdError(f"--frames {text} holds no frame. A:B is from frame A up to, but without, frame B.")
    return slice(start, stop)
