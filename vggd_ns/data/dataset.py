"""A dataset as training and evaluation see it: two lists of bins."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from vggd_ns.data.completion import complete
from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Frame, Split
from vggd_ns.data.labels.store import Kind, LabelStore, Maps
from vggd_ns.data.reader import FrameReader
from vggd_ns.data.segments import DriveSegment
from vggd_ns.data.sensors.images import Window
from vggd_ns.data.sensors.masks import UNSEEN
from vggd_ns.data.sources.table import open_source
from vggd_ns.geometry import Bin, Cameras, Views
from vggd_ns.geometry.resizing import rig_aspect
from vggd_ns.geometry.sizes import checked_size, size_for
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import digest, stamp

SplitName = Literal["train", "val"]
PAPER_BINS = {"train": 135_941, "val": 30_080}


@dataclass(frozen=True)
class Bins:
    split: Split
    reader: FrameReader
    size: tuple[int, int]
    lidar_is_reference: bool = False

    def __len__(self) -> int:
        return len(self.split.bin_names)

    def load(self, number: int, window: Window | None = None) -> Bin:
        """Raises BadFileError if one of its files is damaged."""
        frames = self.split.frames_of(number)
        start, centre, end = (
            self.reader.read(frame.shots, window or Window(self.size), frame.sweep) for frame in frames
        )
        rig = frames[1].rig_frame()

        def in_rig_frame(views: Views) -> Views:
            depth = views.lidar if self.lidar_is_reference else views.depth
            return replace(views, cameras=rig.from_world(views.cameras), depth=depth)

        return Bin(self.split.bin_names[number], start, centre, end, self.lidar_is_reference).map(in_rig_frame)

    def cameras(self, number: int) -> Cameras:
        """A bin's target cameras, without reading its images."""
        start, centre, end = self.split.frames_of(number)
        cameras = [self.reader.cameras(frame.shots, Window(self.size)) for frame in (start, end, centre)]
        return centre.rig_frame().from_world(Cameras.cat(cameras))

    def first_readable(self) -> int:
        """The first bin or, if that is damaged, one of a few later ones."""
        failure = None
        for number in range(0, len(self), len(self) // 30 + 1):
            try:
                self.load(number)
            except BadFileError as error:
                failure = failure or error
            else:
                return number
        raise VggdError(f"No bin that was tried can be read. {failure}")


class Dataset:
    def __init__(self, config: DataConfig, benchmark: bool = True) -> None:
        """The benchmark takes masks and poses as the files give them. Otherwise frames are those of `open_drives`."""
        if config.labels is not None and not config.labels.is_dir():
            raise VggdError(f"There is no label folder {config.labels}. Give the --output of `vggd label`.")
        self.config = config
        self.source = open_source(config)
        self.benchmark = True
        self.finds_masks = False
        """Whether cameras that are not in `masks` have the car's body masked too, where their drive shows it."""
        if not benchmark:
            self.complete()
        self.splits = {"train": self.source.train, "val": self.source.val}
        self.masks = self.source.masks
        self.is_fit = self.source.is_fit
        """Whether train and val share frames."""
        self.first_frame = self._first_frame()
        self.aspect = rig_aspect(self.first_frame.cameras)
        self.size = checked_size(config.resolution or size_for(self.aspect, config.default_pixels))
        self.disparity = self._labels("disparity")
        self.depth_reference = config.depth_reference
        if config.depth_reference == "auto":
            self.depth_reference = "metric3d" if not self.source.has_lidar and self._labels("metric3d") else "lidar"

    def complete(self) -> None:
        """Leave the benchmark. From now on, frames are those of `open_drives`."""
        self.benchmark = False
        self.finds_masks = self.config.find_masks and bool(self.source.drives)
        complete(self.source, self.config.find_masks)

    def _labels(self, kind: Kind) -> Maps | None:
        store = LabelStore.of(kind, self.source.root, self.config.labels)
        return self.source.labels.get(kind) or (store if store.exists() else None)

    def _first_frame(self) -> Frame:
        def attempts() -> Iterator:
            for split in self.splits.values():
                for number in range(0, len(split.bin_names), len(split.bin_names) // 20 + 1):
                    yield partial(_centre, split, number)
            for drive in self.source.drives.values():
                yield partial(drive.frame, 0)

        failure = VggdError(f"{self.source.folder} has no usable frame. {' '.join(self.source.notes)}")
        for attempt in attempts():
            try:
                return attempt()
            except BadFileError as error:
                failure = error
        raise failure

    def _bins(self, name: SplitName, reader: FrameReader, lidar_is_reference: bool = False) -> Bins:
        if not self.splits[name].bin_names:
            raise VggdError(
                f"{self.source.folder} has no {name} bins (split: {self.source.split_rule}). "
                f"{' '.join(self.source.notes)} `vggd reconstruct` takes single frames."
            )
        self.first_frame.check()
        return Bins(self.splits[name], replace(reader, aspect=self.aspect), self.size, lidar_is_reference)

    def for_viewing(self, name: SplitName) -> Bins:
        return self._bins(name, FrameReader())

    def for_scoring(self, name: SplitName = "val") -> Bins:
        return self._bins(name, FrameReader(lidar=self.source.has_lidar, disparity=self.disparity))

    def for_training(self) -> Bins:
        """In a replay, the pixels that its `unseen` folder marks are masked."""
        bins, root = self._with_reference(), self.source.root
        return replace(bins, reader=replace(bins.reader, replay=root)) if (root / UNSEEN).is_dir() else bins

    def _with_reference(self) -> Bins:
        bins = self.for_viewing("train")
        if self.depth_reference == "none":
            return bins
        if self.depth_reference == "lidar":
            if not self.source.has_lidar:
                raise VggdError(
                    f"{self.source.folder} has no LiDAR files to supervise depth. Run `vggd label metric3d --data ...` "
                    "and train on its labels, or on colour alone with --pipeline.datamanager.depth-reference none."
                )
            return self._bins("train", FrameReader(lidar=True), lidar_is_reference=True)
        depth = self._labels("metric3d")
        if depth is None:
            folder = LabelStore.of("metric3d", self.source.root, self.config.labels).folder
            raise VggdError(f"There are no Metric3D labels in {folder}. Run `vggd label metric3d --data ...` first.")
        return self._bins("train", FrameReader(depth=depth, confidence=self.source.labels.get("confidence")))

    def seen(self, name: SplitName) -> list[DriveSegment]:
        """The parts of drives that a split holds."""
        return self.splits[name].segments

    def view_names(self) -> list[str]:
        """Of a bin's targets."""
        return [f"{name}-{frame}" for frame in ("start", "end", "input") for name in self.source.channels]

    @property
    def fingerprint(self) -> str:
        """Changes with anything that would change a val bin."""
        masks = {name: stamp(path) for name, path in self.masks.items()}
        labels = self.disparity and self.disparity.description
        return digest(self.source.fingerprint, self.size, masks, labels, self.benchmark, self.finds_masks)

    def describe(self) -> str:
        source = self.source
        lines = [f"{source.folder}: {', '.join(source.channels)} at {self.size[0]} x {self.size[1]}"]
        for name, split in self.splits.items():
            frames = "" if split.frame_count is None else f"{split.frame_count:,} frames, "
            paper = f" (the paper has {PAPER_BINS[name]:,})" if "trainval" in (source.version or "") else ""
            lines.append(f"{name}: {len(split.scenes):,} scenes, {frames}{len(split.bin_names):,} bins{paper}")
        masked = [f"Masks: {', '.join(self.masks)}."] if self.masks else []
        return "\n  ".join([*lines, f"Split: {source.split_rule}.", *masked, *source.notes])


def _centre(split: Split, number: int) -> Frame:
    return split.frames_of(number)[1]
