"""The flags that say how to read a dataset, in every command that takes `--data`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro

from vggd_ns.data.config import DataConfig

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
