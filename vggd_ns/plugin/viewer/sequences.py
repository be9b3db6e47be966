"""Data as the viewer plays it: sequences of samples. A run's samples are its bins, and `vggd view`'s are frames."""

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
"""The split of a sequence of frames."""


@dataclass(frozen=True, eq=False)
class View:
    """One photo of a sample."""

    frame: Frame
    number: int
    """Its camera's place in the frame."""
    is_input: bool


def _is_present(read: Callable[[], bool]) -> bool:
    """A damaged file counts as present, so that its switch stays enabled and tells the cause."""
    try:
        return read()
    except VggdError:
        return True


@dataclass(frozen=True, eq=False)
class Sample:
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

    @property
    def has_points(self) -> bool:
        return _is_present(lambda: self.context.points is not None)

    @property
    def has_boxes(self) -> bool:
        return _is_present(lambda: bool(self.context.boxes))

    def closest_view(self, name: str) -> tuple[str, View]:
        """The view of that name. Failing that the same camera's input view, and failing that the first."""
        views = self.views()
        same_camera = f"{name.rpartition('-')[0]}-{INPUT}"
        found = next(candidate for candidate in (name, same_camera, *views) if candidate in views)
        return found, views[found]


@dataclass(frozen=True, eq=False)
class FrameSequence:
    """One scene's samples, which are read when asked for."""

    split: str
    segment: DriveSegment
    length: int
    name_at: Callable[[int], str]
    sample_at: Callable[[int], Sample]
    start: int = 0
    """Of a part of a drive: its first frame's number in the whole."""

    @property
    def scene(self) -> str:
        return self.segment.name

    def position_of(self, frame: int | None) -> int:
        """By its number in the whole drive. By default the first."""
        return 0 if frame is None else frame - self.start


def _sequence_of_bins(name: str, split: Split, segment: DriveSegment, numbers: list[int]) -> FrameSequence:
    def name_at(position: int) -> str:
        return split.bin_names[numbers[position]]

    def sample_at(position: int) -> Sample:
        start, context, end = split.frames_of(numbers[position])
        return Sample(name_at(position), context, {"start": start, "end": end})

    return FrameSequence(name, segment, len(numbers), name_at, sample_at)


def sequences_of_bins(dataset: Dataset) -> list[FrameSequence]:
    """The val scenes come first."""
    sequences = []
    for name in SPLITS:
        split = dataset.splits[name]
        segments = {segment.name: segment for segment in dataset.seen(name)}
        by_scene = defaultdict(list)
        for number, scene in enumerate(split.bin_scenes):
            by_scene[scene].append(number)
        sequences += [_sequence_of_bins(name, split, segments[scene], numbers) for scene, numbers in by_scene.items()]
    return sequences


def _frame_name(drive: Drive, position: int) -> str:
    return f"{drive.name}_frame{drive.start + position:03d}"


def _frame_sample(drive: Drive, position: int) -> Sample:
    neighbours = {"previous": position - 1, "next": position + 1}
    novel = {role: drive[other] for role, other in neighbours.items() if 0 <= other < len(drive)}
    return Sample(_frame_name(drive, position), drive[position], novel)


def _sequence_of_frames(drive: Drive) -> FrameSequence:
    name_at, sample_at = partial(_frame_name, drive), partial(_frame_sample, drive)
    return FrameSequence(UNSPLIT, drive.segment, len(drive), name_at, sample_at, drive.start)


def open_sequences(
    config: DataConfig, scene: str | None, frame: int | None, part: slice | None = None
) -> tuple[list[FrameSequence], FrameSequence]:
    """Every scene of any data, or a `part` of one, and the one to open at, whose `frame` is checked.

    A layout that has no whole drives gives its bins.
    """
    source = open_source(config)
    if source.drives or not (source.train.bin_names or source.val.bin_names):
        drives = Drives(config)
        scene = drives.choose(scene).name
        shown = drives.values() if part is None else [drives[scene].part(part)]
        sequences = [_sequence_of_frames(drive) for drive in shown]
    elif part is not None:
        raise VggdError(f"{source.folder} holds bins and no whole drives. Leave out --frames.")
    else:
        sequences = sequences_of_bins(Dataset(config, benchmark=False))
    for note in source.frame_notes:
        say(note)
    first = next((sequence for sequence in sequences if scene in (None, sequence.scene)), None)
    if first is None:
        names = [sequence.scene for sequence in sequences]
        raise VggdError(f"{source.folder} has no scene {scene!r}. {suggest(str(scene), names)}")
    position = first.position_of(frame)
    if not 0 <= position < first.length:
        holder = first.scene if part is None else "--frames"
        raise VggdError(
            f"{holder} has the frames {first.start} to {first.start + first.length - 1}. Give one as --frame."
        )
    first.sample_at(position).context.check()
    return sequences, first
