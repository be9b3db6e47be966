"""A dataset as training and evaluation see it: two lists of bins."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Frame, Split
from vggd_ns.data.labels.store import LabelStore
from vggd_ns.data.reader import FrameReader, find_masks
from vggd_ns.data.sensors.images import Window
from vggd_ns.data.sources.locate import find_data, find_tables
from vggd_ns.data.sources.nuscenes.drives import Drives
from vggd_ns.data.sources.release import Release
from vggd_ns.geometry import Bin, Cameras, RigFrame, Views
from vggd_ns.geometry.rig import MAX_CAMERAS
from vggd_ns.geometry.sizes import checked_size, size_for
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import digest, stamp

SplitName = Literal["train", "val"]
PAPER_BINS = {"train": 135_941, "val": 30_080}


def open_source(config: DataConfig) -> Drives | Release:
    root, folder = find_tables(find_data(config.data), config.version)
    source = (Release if (folder / "bins_val_3.2m.json").exists() else Drives)(root, folder, config)
    if len(source.channels) > MAX_CAMERAS:
        raise VggdError(f"{folder} has {len(source.channels)} cameras; the limit is {MAX_CAMERAS}. Keep fewer.")
    return source


def open_tables(config: DataConfig) -> Drives:
    source = open_source(config)
    if not isinstance(source, Drives):
        raise VggdError(
            f"{source.root} is Omni-Scene's release, which holds only bins. Give a folder of nuScenes tables."
        )
    return source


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
        start, centre, end = (
            self.reader.read(frame, window or Window(self.size)) for frame in self.split.frames_of(number)
        )
        rig = RigFrame.of(centre.cameras)

        def in_rig_frame(views: Views) -> Views:
            depth = views.lidar if self.lidar_is_reference else views.depth
            return replace(views, cameras=rig.from_world(views.cameras), depth=depth)

        return Bin(self.split.bin_names[number], start, centre, end, self.lidar_is_reference).map(in_rig_frame)

    def cameras(self, number: int) -> Cameras:
        """A bin's target cameras, without reading its images."""
        start, centre, end = (
            Cameras.cat([camera.resized(*self.size) for camera in frame.cameras])
            for frame in self.split.frames_of(number)
        )
        return RigFrame.of(centre).from_world(Cameras.cat([start, end, centre]))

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
    def __init__(self, config: DataConfig) -> None:
        self.config, self.source = config, open_source(config)
        source, self.splits = self.source, {"train": self.source.train, "val": self.source.val}
        self.masks = find_masks(source.root, config.masks, source.channels)
        if config.labels is not None and not config.labels.is_dir():
            raise VggdError(f"There is no label folder {config.labels}. Give the --output of `vggd label`.")
        self.depth_reference = config.depth_reference
        if config.depth_reference == "auto":
            self.depth_reference = "metric3d" if isinstance(source, Release) else "lidar"
        camera = self._first_frame().shots[0].camera
        self.aspect = camera.width / camera.height
        self.size = checked_size(config.resolution or size_for(self.aspect, config.default_pixels))
        store = LabelStore.of("disparity", source.root, config.labels)
        self.disparity = source.disparity if isinstance(source, Release) else store if store.exists() else None

    def _first_frame(self) -> Frame:
        failure = VggdError(f"{self.source.folder} has no usable frame. {' '.join(self.source.notes)}")
        for split in self.splits.values():
            for number in range(0, len(split.bin_names), len(split.bin_names) // 20 + 1):
                try:
                    return split.frames_of(number)[1]
                except BadFileError as error:
                    failure = error
        if isinstance(self.source, Drives):
            for frames in self.source.scenes.values():
                with suppress(BadFileError):
                    return self.source.frame(frames[0])
        raise failure

    def _bins(self, name: SplitName, reader: FrameReader, lidar_is_reference: bool = False) -> Bins:
        if not self.splits[name].bin_names:
            raise VggdError(
                f"{self.source.folder} has no {name} bins (split: {self.source.split_rule}). "
                f"{' '.join(self.source.notes)} `vggd reconstruct` takes single frames."
            )
        return Bins(self.splits[name], reader, self.size, lidar_is_reference)

    def for_viewing(self, name: SplitName) -> Bins:
        return self._bins(name, FrameReader(self.masks))

    def for_scoring(self, name: SplitName = "val") -> Bins:
        return self._bins(name, FrameReader(self.masks, self.source.has_lidar, disparity=self.disparity))

    def for_training(self) -> Bins:
        source, bins = self.source, self.for_viewing("train")
        if self.depth_reference == "none":
            return bins
        if self.depth_reference == "lidar":
            if not source.has_lidar:
                raise VggdError(
                    f"{source.root} has no LiDAR files to supervise depth. Run `vggd label metric3d --data ...`, "
                    "then train with --pipeline.datamanager.depth-reference metric3d."
                )
            return self._bins("train", FrameReader(self.masks, lidar=True), lidar_is_reference=True)
        if isinstance(source, Release):
            return self._bins("train", FrameReader(self.masks, depth=source.depth, confidence=source.confidence))
        store = LabelStore.of("metric3d", source.root, self.config.labels)
        if not store.exists():
            raise VggdError(
                f"There are no Metric3D labels in {store.folder}. Run `vggd label metric3d --data ...` first."
            )
        return self._bins("train", FrameReader(self.masks, depth=store))

    def view_names(self) -> list[str]:
        """Of a bin's targets."""
        return [f"{name}-{frame}" for frame in ("start", "end", "input") for name in self.source.channels]

    @property
    def fingerprint(self) -> str:
        """Changes with anything that would change a val bin."""
        masks = {name: stamp(path) for name, path in self.masks.items()}
        labels = self.disparity and self.disparity.description
        return digest(self.source.fingerprint, self.size, masks, labels)

    def describe(self) -> str:
        source = self.source
        lines = [f"{source.folder}: {', '.join(source.channels)} at {self.size[0]} x {self.size[1]}"]
        for name, split in self.splits.items():
            frames = "" if split.frame_count is None else f"{split.frame_count:,} frames, "
            paper = f" (the paper has {PAPER_BINS[name]:,})" if "trainval" in source.folder.name else ""
            lines.append(f"{name}: {len(split.scenes):,} scenes, {frames}{len(split.bin_names):,} bins{paper}")
        masked = [f"Masks: {', '.join(self.masks)}."] if self.masks else []
        return "\n  ".join([*lines, f"Split: {source.split_rule}.", *masked, *source.notes])
