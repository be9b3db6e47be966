"""What a layout says of one scene."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int64

from vggd_ns.data.recordings.outliers import pose_jumps
from vggd_ns.data.recordings.poses import Poses, is_known
from vggd_ns.data.records import Box
from vggd_ns.data.sensors.clouds import Returns, read_returns
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.timing import Times
from vggd_ns.support.files import stamp

S = TypeVar("S", bound="Stream")


@dataclass(frozen=True, eq=False)
class Optics:
    intrinsics: Float[np.ndarray, "3 3"]
    """With pixel centres at +0.5."""
    size: tuple[int, int] | None = None
    """Height and width. By default the image's own."""
    lens: Lens | None = None
    mask: Path | None = None


def pinhole(fx: float, fy: float, cx: float, cy: float) -> Float[np.ndarray, "3 3"]:
    """Intrinsics from a calibration that puts pixel centres on integers, as OpenCV and the datasets do."""
    return np.array([[fx, 0, cx + 0.5], [0, fy, cy + 0.5], [0, 0, 1]], float)


@dataclass(eq=False, kw_only=True)
class Stream:
    """One sensor's files, in time order."""

    name: str
    folder: Path
    files: Sequence[str]
    """Relative to the folder."""
    times: Times
    to_world: Poses
    """The sensor's poses, with OpenCV axes for a camera. NaN where one is unknown."""
    ego_to_world: Poses | None = None
    """The car's poses at the same times: x forward and z up, from the road."""
    samples: Int64[np.ndarray, " record"] | None = None
    """A number that all sensors' records of one key frame share; -1 for others. Without it, times alone match them."""
    present: Bool[np.ndarray, " record"] | None = None
    """Which files are on disk. By default all."""

    def on_disk(self) -> Bool[np.ndarray, " record"]:
        return np.ones(len(self.files), bool) if self.present is None else self.present

    def posed(self) -> Bool[np.ndarray, " record"]:
        known = is_known(self.to_world)
        return known if self.ego_to_world is None else known & is_known(self.ego_to_world)

    @cached_property
    def jumps(self) -> Bool[np.ndarray, " record"]:
        """Which poses stand out from those around them."""
        return pose_jumps(self.times, self.to_world)

    def subset(self: S, chosen: Bool[np.ndarray, " record"]) -> S:
        changes = {}
        for name in ("files", "times", "to_world", "ego_to_world", "samples", "present", "optics"):
            values = getattr(self, name, None)
            if isinstance(values, np.ndarray):
                changes[name] = values[chosen]
            elif isinstance(values, Sequence):
                changes[name] = list(compress(values, chosen))
        return replace(self, **changes)

    def label(self, record: int) -> str:
        """A record's file, as messages name it."""
        file = self.files[record]
        return file if "/" in file else f"{self.folder.name}/{file}"


@dataclass(eq=False, kw_only=True)
class CameraStream(Stream):
    optics: Optics | Sequence[Optics]
    """One for all images, or one for each."""
    optional: bool = False
    """Whether it is used only when it is chosen by name."""

    def optics_of(self, record: int) -> Optics:
        return self.optics if isinstance(self.optics, Optics) else self.optics[record]


@dataclass(eq=False, kw_only=True)
class LidarStream(Stream):
    read: Callable[[Path], Returns] = read_returns
    """Gives a file's returns in the LiDAR's own frame."""
    slower: bool = False
    """Whether it has about every second frame, its key frames. The others then borrow the nearest sweep."""


@dataclass(eq=False)
class Recording:
    cameras: list[CameraStream]
    lidar: LidarStream | None = None
    boxes: Callable[[int, int], list[Box]] | None = None
    """Gives a frame's boxes from its sample, or -1, and its time."""
    notes: list[str] = field(default_factory=list)
    """What the scene holds that is not used."""
    may_lack_heights: bool = False
    """Whether the layout writes 0 for the car's z where it is unknown."""
    either_side: bool = False
    """Whether a sensor that fires midway between two frames takes the side that gives more frames, not the nearer."""


class Listings:
    """One listing for each folder, which on a network disk is far quicker than asking for each file."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.stamps: dict[str, list[int]] = {}
        """Of each folder, from before it was listed."""
        self._names: dict[str, set[str]] = {}

    def present(self, files: Iterable[str]) -> Bool[np.ndarray, " file"]:
        parts = [file.rpartition("/") for file in files]
        for parent in sorted({parent for parent, _, _ in parts}.difference(self._names)):
            folder = self.root / parent
            self.stamps[str(folder)] = stamp(folder)
            self._names[parent] = set(names_in(folder))
        found = [
            # A disk may store accents otherwise than they were typed.
            name in self._names[parent] or (not name.isascii() and (self.root / parent / name).exists())
            for parent, _, name in parts
        ]
        return np.array(found, bool)


def names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 - a Path for each of millions of files is slow
