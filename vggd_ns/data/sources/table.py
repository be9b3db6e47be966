"""What the rest of the project asks of a layout, and the table of layouts."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Protocol

from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Drive, Split
from vggd_ns.data.labels.store import Maps
from vggd_ns.data.recordings.folders import candidates
from vggd_ns.data.sources.argoverse import Argoverse
from vggd_ns.data.sources.kitti.odometry import KittiOdometry
from vggd_ns.data.sources.kitti.raw import KittiRaw
from vggd_ns.data.sources.locate import SAMPLE, find_data
from vggd_ns.data.sources.nuscenes.drives import NuScenes
from vggd_ns.data.sources.own.drives import OwnDrives
from vggd_ns.data.sources.own.transforms import OneFrame
from vggd_ns.data.sources.pandaset import PandaSet
from vggd_ns.data.sources.release import Release
from vggd_ns.data.sources.ros.bags import RosBags
from vggd_ns.data.sources.waymo.segments import Waymo
from vggd_ns.support.errors import VggdError


class Source(Protocol):
    """A dataset in one layout. Most derive from `DriveSource`, which leaves them one method to write."""

    title: str
    homes: ClassVar[tuple[str, ...]]
    """Patterns of the folders that may be a scene, within `--data`."""
    needs: ClassVar[tuple[str, ...]]
    """What such a folder holds. `a|b` is either."""

    location: Path
    version: str | None
    """With `location` as `data`, this opens it again."""
    root: Path
    """The folder with its `masks` and `splits.json`."""
    folder: Path
    """What messages call it: its tables, its listing or its root."""
    channels: list[str]
    """The cameras, the forward one first."""
    masks: dict[str, Path]
    labels: Mapping[str, Maps]
    """Those that come with it: `metric3d`, `confidence`, `disparity`."""
    has_lidar: bool
    frame_notes: list[str]
    """What was left out, and why."""
    notes: list[str]
    """Those, and what there is to say of its bins."""
    train: Split
    val: Split
    is_fit: bool
    """Whether train and val share frames."""
    split_rule: str
    bin_source: str
    fingerprint: str
    """Changes with anything that would change a val bin."""

    @property
    def drives(self) -> Mapping[str, Drive]:
        """Empty for a layout that holds only bins."""
        ...

    @classmethod
    def claims(cls, path: Path, config: DataConfig) -> bool: ...

    def __init__(self, path: Path, config: DataConfig) -> None: ...


SOURCES: list[type[Source]] = [
    Release,
    NuScenes,
    OwnDrives,
    OneFrame,
    KittiRaw,
    KittiOdometry,
    PandaSet,
    Argoverse,
    Waymo,
    RosBags,
]
"""The first that claims a path opens it."""


def open_source(config: DataConfig) -> Source:
    path = find_data(config.data)
    for layout in SOURCES:
        if layout.claims(path, config):
            if layout is not RosBags and (config.lidar_topic or config.pose_source):
                raise VggdError(f"{path} is {layout.title}, not a bag. Leave out --lidar-topic and --pose-source.")
            return layout(path, config)
    known = ", ".join(layout.title for layout in SOURCES)
    raise VggdError(f"{path} is in no layout that is known: {known}. {_nearest(path)}")


def _nearest(path: Path) -> str:
    near = [
        (1 - len(lacking) / len(layout.needs), layout.title, folder, lacking)
        for layout in SOURCES
        for folder, lacking in candidates(path, layout.homes, layout.needs)
    ]
    if near:
        _, title, folder, lacking = max(near, key=lambda found: found[0])
        return f"The nearest is {title}, but {folder} lacks {', '.join(lacking)}. Unpack that there."
    if any((path / name).is_dir() for name in ("samples", "sweeps")):
        return (
            "The nearest is nuScenes, but it lacks the tables, such as v1.0-mini/sample_data.json. Unpack them there."
        )
    if path.name == SAMPLE.name:
        return "It hides the package's own `--data sample`. For that, rename it or work in another folder."
    return (
        "Give the folder that the archives were unpacked into, or list your own drives in a drives.json. "
        "`--data sample` needs no data."
    )
