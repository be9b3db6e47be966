"""Data as the viewer plays it: scenes of moments. A run's moments are its bins, and `vggd view`'s are frames."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset, SplitName
from vggd_ns.data.drives import Drives
from vggd_ns.data.frames import Drive, Frame, Split
from vggd_ns.data.segments import DriveSegment
from vggd_ns.data.sources.table import open_source
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError, suggest

SPLITS: tuple[SplitName, ...] = ("val", "train")
INPUT = "input"
UNSPLIT = "all"
"""The split of a reel of frames."""


@dataclass(frozen=True, eq=False)
class View:
    """One photo of a moment."""

    frame: Frame
    number: int
    """Its camera's place in the frame."""
    is_input: bool


@dataclass(frozen=True, eq=False)
class Moment:
    name: str
    context: Frame
    """What the model sees."""
    novel: dict[str, Frame] = field(default_factory=dict)
    """Frames to compare its result with, by their role."""

    def views(self) -> dict[str, View]:
        """By names such as CAM_FRONT-input. The forward input camera is the first."""
        return {
            f"{name}-{role}": View(frame, number, is_input=role == INPUT)
            for role, frame in {INPUT: self.context, **self.novel}.items()
            for number, name in enumerate(frame.names)
        }


@dataclass(frozen=True, eq=False)
class Reel:
    """One scene's moments, which are read when asked for."""

    split: str
    segment: DriveSegment
    length: int
    name_at: Callable[[int], str]
    moment_at: Callable[[int], Moment]

    @property
    def scene(self) -> str:
        return self.segment.name


def _reel_of_bins(name: str, split: Split, segment: DriveSegment, numbers: list[int]) -> Reel:
    def name_at(position: int) -> str:
        return split.bin_names[numbers[position]]

    def moment_at(position: int) -> Moment:
        start, context, end = split.frames_of(numbers[position])
        return Moment(name_at(position), context, {"start": start, "end": end})

    return Reel(name, segment, len(numbers), name_at, moment_at)


def reels_of_bins(dataset: Dataset) -> list[Reel]:
    """The val scenes come first."""
    reels = []
    for name in SPLITS:
        split = dataset.splits[name]
        segments = {segment.name: segment for segment in dataset.seen(name)}
        by_scene = defaultdict(list)
        for number, scene in enumerate(split.bin_scenes):
            by_scene[scene].append(number)
        reels += [_reel_of_bins(name, split, segments[scene], own) for scene, own in by_scene.items()]
    return reels


def _frame_name(drive: Drive, position: int) -> str:
    return f"{drive.name}_frame{position:03d}"


def _frame_moment(drive: Drive, position: int) -> Moment:
    neighbours = {"previous": position - 1, "next": position + 1}
    novel = {role: drive[other] for role, other in neighbours.items() if 0 <= other < len(drive)}
    return Moment(_frame_name(drive, position), drive[position], novel)


def _reel_of_frames(drive: Drive) -> Reel:
    return Reel(UNSPLIT, drive.segment, len(drive), partial(_frame_name, drive), partial(_frame_moment, drive))


def open_reels(config: DataConfig, scene: str | None, position: int) -> tuple[list[Reel], Reel]:
    """Every scene of any data, and the one to open at. A layout that has no whole drives gives its bins."""
    source = open_source(config)
    if source.drives or not (source.train.bin_names or source.val.bin_names):
        drives = Drives(config)
        reels = [_reel_of_frames(drive) for drive in drives.values()]
        scene = drives.choose(scene).name
    else:
        reels = reels_of_bins(Dataset(config))
    for note in source.frame_notes:
        say(note)
    first = next((reel for reel in reels if scene in (None, reel.scene)), None)
    if first is None:
        raise VggdError(f"{source.folder} has no scene {scene!r}. {suggest(str(scene), (own.scene for own in reels))}")
    if not 0 <= position < first.length:
        raise VggdError(f"{first.scene} has the frames 0 to {first.length - 1}. Give one as --frame.")
    first.moment_at(position).context.check()
    return reels, first
