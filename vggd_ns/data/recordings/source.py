"""A `Source` for any layout that is scenes of sensors' files."""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np
from jaxtyping import Int64

from vggd_ns.data import splits
from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Drive, Frame, Split
from vggd_ns.data.labels.store import Maps
from vggd_ns.data.recordings.alignment import Alignment
from vggd_ns.data.recordings.catalogue import Catalogue, cached_catalogue, make_catalogue, notes_of
from vggd_ns.data.recordings.folders import candidates
from vggd_ns.data.recordings.heading import Heading
from vggd_ns.data.recordings.streams import Recording
from vggd_ns.data.segments import DriveSegment
from vggd_ns.data.sensors.masks import find_masks
from vggd_ns.data.timing import cut_bins, odometer
from vggd_ns.support.console import say
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import digest, home, release, stamp

Triples = Int64[np.ndarray, "bin 3"]

_SCENES_IN_MEMORY = 192


class DriveSource(ABC):
    """A layout gives `title`, `homes`, `needs` and `read`. It gets frames, checks, notes, bins, splits and a cache."""

    title: str
    homes: ClassVar[tuple[str, ...]] = ("", "*")
    needs: ClassVar[tuple[str, ...]]
    watched: ClassVar[tuple[str, ...]] = ()
    """Patterns, within a scene, of the files and folders that `read` depends on. Without any, nothing is cached."""
    takes_version: ClassVar[bool] = False

    @classmethod
    def claims(cls, path: Path, config: DataConfig) -> bool:
        return any(not lacking for _, lacking in candidates(path, cls.homes, cls.needs))

    @abstractmethod
    def read(self, scene: str) -> Recording:
        """`self.places[scene]` is its folder. Raise BadFileError to leave the scene out."""

    def find_scenes(self) -> list[str]:
        """May set `root`, `folder` and `version`, and add to `notes`."""
        partial_ones = []
        for folder, lacking in candidates(self.location, self.homes, self.needs):
            if lacking:
                partial_ones.append(f"{folder} lacks {', '.join(lacking)}")
            elif self.places.setdefault(folder.name, folder) != folder:
                raise VggdError(f"{self.places[folder.name]} and {folder} are scenes of one name. Rename one.")
        if partial_ones:
            self.notes.append(f"Left out {len(partial_ones):,} folders that are no whole scene: {partial_ones[0]}.")
        return list(self.places)

    def official_splits(self) -> splits.Splits | None:
        return None

    def split_folders(self) -> Sequence[Path]:
        """Where a splits.json may be."""
        return [self.folder, self.root]

    def stamps(self) -> object:
        """Something that changes whenever `read` would give another result. None if that is not known."""
        if not self.watched:
            return None
        paths = [path for place in self.places.values() for pattern in self.watched for path in _paths(place, pattern)]
        return [(str(path), stamp(path)) for path in paths]

    def own_masks(self) -> Collection[Path]:
        """Files in the `masks` folder that single images name."""
        return ()

    def __init__(self, path: Path, config: DataConfig) -> None:
        if not config.bin_length > 0:
            raise VggdError(f"The bin length must be above 0 metres, not {config.bin_length}.")
        if config.version is not None and not self.takes_version:
            raise VggdError(f"{path} is {self.title}, which has no versions. Leave out --version.")
        self.config = config
        self.location = self.root = self.folder = path
        self.version: str | None = None
        self.bin_source = f"cut from {self.title}"
        self.labels: Mapping[str, Maps] = {}
        self.notes: list[str] = []
        self.places: dict[str, Path] = {}
        self.aliases: Mapping[str, str] = {}
        """Other names by which a scene is found."""

        names = self.find_scenes()
        catalogue = self._catalogue(names)
        self._entries = {name: entry for name, entry in catalogue.entries.items() if entry.packed_times}
        self._aligned = lru_cache(_SCENES_IN_MEMORY)(self._align)
        self.channels = catalogue.channels
        self.notes += notes_of(catalogue, config.cameras)
        self.frame_notes = list(self.notes)
        self.has_lidar = any(entry.with_lidar for entry in self._entries.values())
        listed = list(dict.fromkeys(name for entry in catalogue.entries.values() for name in entry.listed))
        found = find_masks(self.root, config.masks, listed, self.own_masks())
        self.masks = {name: mask for name, mask in found.items() if name in self.channels}

        self.drives = {
            name: Drive(
                name,
                entry.times,
                entry.positions,
                entry.keys,
                entry.left_out,
                self._segment(name),
                partial(self._frame, name),
                entry.heights,
                entry.calibration,
            )
            for name, entry in self._entries.items()
        }
        self._starts = [0, *accumulate(map(len, self.drives.values()))]
        self.scenes = dict(zip(self.drives, map(range, self._starts, self._starts[1:])))
        """Each scene's frames, numbered through the whole dataset."""
        self._names = list(self.scenes)
        self._split(names, catalogue.state)

    def _catalogue(self, names: list[str]) -> Catalogue:
        config = self.config
        stamps = self.stamps()
        if stamps is None:
            catalogue = make_catalogue(self.folder, names, self.read, config)
            catalogue.state = digest(msgspec.msgpack.encode(catalogue).hex())
            return catalogue

        def make() -> Catalogue:
            say(f"Indexing {self.folder}")
            return make_catalogue(self.folder, names, self.read, config)

        settings = sorted(config.cameras), config.odd_rig, config.rig_axes
        path = home() / "index" / f"{digest(self.title, self.folder, self.folder.resolve(), settings)}.msgpack"
        return cached_catalogue(path, digest(release(), names, stamps), make)

    def _align(self, scene: str) -> Alignment:
        recording = self.read(scene)
        heading = Heading(recording, self.config, leader=None if self.config.cameras else self.channels[0])
        alignment = Alignment(recording, self.channels, heading, self.config)
        if not np.array_equal(alignment.times, self._entries[scene].times):
            raise BadFileError(f"The scene {scene} has changed since {self.folder} was opened. Start again.")
        return alignment

    def _frame(self, scene: str, number: int) -> Frame:
        return self._aligned(scene).frame(number, self.masks)

    def frame(self, number: int) -> Frame:
        scene = bisect.bisect(self._starts, number) - 1
        return self.drives[self._names[scene]].frame(number - self._starts[scene])

    def _segment(self, scene: str, frames: slice = slice(None)) -> DriveSegment:
        entry = self._entries[scene]
        return DriveSegment.of(scene, entry.identity, entry.times[frames], odometer(entry.positions[frames]))

    def _split(self, names: list[str], state: str) -> None:
        config = self.config
        found = splits.find_splits(self.split_folders(), self.notes)
        chosen, self.split_rule = splits.choose_splits(names, config.splits or found, self.official_splits())
        bins = {
            name: cut_bins(entry.times, entry.positions, config.bin_length) for name, entry in self._entries.items()
        }
        parts = {
            split: {name: range(len(self.drives[name])) for name in self.drives if name in wanted}
            for split, wanted in (("train", set(chosen["train"])), ("val", set(chosen["val"])))
        }
        if self.split_rule == splits.BOTH and config.lone_scene == "hold-out" and self.drives:
            (name,) = self.drives
            held = splits.hold_out(odometer(self._entries[name].positions), gap=config.bin_length)
            long_enough = all(_within(bins[name], frames).any() for frames in held.values())
            self.split_rule = splits.HELD_OUT if long_enough else splits.TOO_SHORT
            if long_enough:
                parts = {split: {name: frames} for split, frames in held.items()}
        self.is_fit = self.split_rule in (splits.BOTH, splits.TOO_SHORT)
        self.train = self._bins_of(parts["train"], bins)
        self.val = self._bins_of(parts["val"], bins)
        self.fingerprint = digest(state, self.channels, parts, config.bin_length, config.rig_axes)
        self._note_bins(bins, {*chosen["train"], *chosen["val"]})

    def _bins_of(self, parts: dict[str, range], bins: dict[str, Triples]) -> Split:
        triples = [np.empty((0, 3), np.int64)]
        bin_names, bin_scenes, segments = [], [], []
        for name, frames in parts.items():
            numbers = np.flatnonzero(_within(bins[name], frames))
            triples.append(self.scenes[name].start + bins[name][numbers])
            bin_names += [f"{name}_bin{number:03d}" for number in numbers.tolist()]
            bin_scenes += [name] * len(numbers)
            whole = len(frames) == len(self.drives[name])
            segments.append(
                self.drives[name].segment if whole else self._segment(name, slice(frames.start, frames.stop))
            )
        joined = np.concatenate(triples)

        def frames_of(number: int) -> tuple[Frame, Frame, Frame]:
            start, centre, end = map(self.frame, joined[number].tolist())
            return start, centre, end

        return Split(list(parts), sum(map(len, parts.values())), bin_names, bin_scenes, frames_of, segments)

    def _note_bins(self, bins: dict[str, Triples], used: set[str]) -> None:
        if unused := [name for name in self.drives if name not in used]:
            self.notes.append(f"Left out {len(unused):,} scenes that are in neither split (the first: {unused[0]}).")
        if empty := [f"{name} ({len(self.drives[name])} frames)" for name in bins if not len(bins[name])]:
            more = f" and {len(empty) - 3} more" if len(empty) > 3 else ""
            self.notes.append(
                f"No bin in {', '.join(empty[:3])}{more}: a bin needs three usable frames, each within 1 s of the "
                "last. Add the sweeps, or longer drives."
            )
        if len(empty) < len(bins):
            ends = np.concatenate([self._entries[name].positions[cut[:, ::2]] for name, cut in bins.items()])
            span = float(np.median(np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)))
            length = self.config.bin_length
            note = f"The median bin spans {span:.1f} m; {length:g} m was asked for."
            if span > 1.6 * length:
                note += " Frames are far apart, as with key frames alone, so the task is harder."
            self.notes.append(note)


def _within(bins: Triples, frames: range) -> np.ndarray:
    return (bins[:, 0] >= frames.start) & (bins[:, 2] < frames.stop)


def _paths(place: Path, pattern: str) -> list[Path]:
    return sorted(place.glob(pattern)) if "*" in pattern else [place / pattern]
