"""What opening a dataset needs to know of each scene. It is worked out once, and cached outside the dataset."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from jaxtyping import Float

from vggd_ns.data.caching import Stamps, unchanged
from vggd_ns.data.config import DataConfig
from vggd_ns.data.containers.members import open_file
from vggd_ns.data.recordings.alignment import Alignment
from vggd_ns.data.recordings.heading import Heading
from vggd_ns.data.recordings.streams import Recording
from vggd_ns.data.segments import DATED
from vggd_ns.data.timing import Times, is_dated
from vggd_ns.geometry.plausibility import ImplausibleError, check_points, needs_up
from vggd_ns.geometry.rig import MAX_CAMERAS
from vggd_ns.support.console import say
from vggd_ns.support.errors import BadFileError, VggdError, suggest
from vggd_ns.support.files import atomic, stamp

Read = Callable[[str], Recording]

_MANY_FAULTY = 0.2
"""The share of implausible scenes from which the fault is the dataset's."""
_LIDAR_CHECKS = 3
"""Scenes."""
_FRAMES_CHECKED = 5
"""Of one scene, which is refused only if most of them fail."""


class Entry(msgspec.Struct):
    """One scene."""

    channels: list[str] = []
    listed: dict[str, str] = {}
    """Every camera that the scene lists, with its first file."""
    on_disk: list[str] = []
    optional: list[str] = []
    identity: str = ""
    packed_times: bytes = b""
    packed_positions: bytes = b""
    packed_heights: bytes = b""
    calibration: str = ""
    heading_is_known: bool = False
    keys: list[int] = []
    with_lidar: list[int] = []
    losses: dict[str, tuple[int, str]] = {}
    notes: list[str] = []
    fault: str = ""
    """Why the whole scene cannot be used."""
    implausible: bool = False

    @property
    def times(self) -> Times:
        return np.frombuffer(self.packed_times, np.int64)

    @property
    def positions(self) -> Float[np.ndarray, "frame 3"]:
        return np.frombuffer(self.packed_positions).reshape(-1, 3)

    @property
    def heights(self) -> Float[np.ndarray, " frame"] | None:
        return np.frombuffer(self.packed_heights) if self.packed_heights else None

    @property
    def left_out(self) -> int:
        return sum(count for count, _ in self.losses.values())


class Catalogue(msgspec.Struct):
    state: str
    """Of the files that it was made from."""
    channels: list[str]
    entries: dict[str, Entry]
    opened: Stamps
    """The sensor files whose content it depends on."""


def cached_catalogue(path: Path, state: str, make: Callable[[], Catalogue]) -> Catalogue:
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.msgpack.decode(path.read_bytes(), type=Catalogue)
        if stored.state == state and unchanged(stored.opened):
            return stored
    catalogue = make()
    catalogue.state = state
    try:
        with atomic(path) as temporary:
            temporary.write_bytes(msgspec.msgpack.encode(catalogue))
    except VggdError as error:
        say(f"The index is not cached. {error} VGGD_HOME sets the folder.")
    return catalogue


def make_catalogue(place: Path, scenes: Sequence[str], read: Read, config: DataConfig) -> Catalogue:
    """Each scene is first taken with its own cameras. Only those that differ from the dataset's are read again."""
    opened: Stamps = {}
    plausible: set[Hashable] = set()
    entries = {name: _entry(name, read, config, None, opened, plausible) for name in scenes}
    readable = [entry for entry in entries.values() if entry.listed]
    if not readable:
        faults = [entry.fault for entry in entries.values() if entry.fault]
        raise VggdError(faults[0] if faults else f"{place} lists no image. Check that all of it was unpacked.")
    channels = _channels(place, readable, config.cameras)
    for name, entry in entries.items():
        if entry.listed and entry.channels != channels:
            entries[name] = _entry(name, read, config, channels, opened, plausible)

    faulty = [entry for entry in entries.values() if entry.implausible]
    usable = [name for name, entry in entries.items() if entry.packed_times]
    if faulty and len(faulty) >= _MANY_FAULTY * (len(faulty) + len(usable)):
        raise ImplausibleError(f"{place}: {faulty[0].fault}")
    if not config.odd_rig:
        _check_lidar(place, {name: entries[name] for name in usable}, read, config, opened)
    return Catalogue("", channels, entries, opened)


def _channels(place: Path, entries: list[Entry], chosen: Sequence[str]) -> list[str]:
    listed = {name: file for entry in reversed(entries) for name, file in entry.listed.items()}
    on_disk = {name for entry in entries for name in entry.on_disk}
    for name in chosen:
        if name not in listed:
            raise VggdError(f"{place} has no camera {name!r}. {suggest(name, listed)}")
        if name not in on_disk:
            raise VggdError(f"No image of {name} is on disk, such as {listed[name]}. Unpack them, or leave it out.")
    used = list(dict.fromkeys(name for entry in entries for name in entry.channels))
    if not used:
        raise VggdError(
            f"None of the images that {place} lists is there, such as {next(iter(listed.values()))}. "
            "Unpack them there, or mend their paths."
        )
    if len(used) > MAX_CAMERAS:
        raise VggdError(f"{place} has {len(used)} cameras; the limit is {MAX_CAMERAS}. Choose some with --cameras.")
    whole = [entry for entry in entries if len(entry.channels) == len(used)]
    orders = Counter(tuple(entry.channels) for entry in [entry for entry in whole if entry.heading_is_known] or whole)
    return list(orders.most_common(1)[0][0]) if orders else used


def _scene_channels(recording: Recording, heading: Heading, chosen: Sequence[str]) -> list[str]:
    there = [stream for stream in recording.cameras if stream.on_disk().any()]
    usual = [stream.name for stream in there if not stream.optional] or [stream.name for stream in there]
    names = [stream.name for stream in there if stream.name in chosen] if chosen else usual
    return heading.forward_first(names) if names else []


def _entry(
    name: str, read: Read, config: DataConfig, channels: list[str] | None, opened: Stamps, plausible: set[Hashable]
) -> Entry:
    entry = Entry()
    try:
        recording = read(name)
        heading = Heading(recording, config)
        entry = Entry(
            channels or _scene_channels(recording, heading, config.cameras),
            listed={cam.name: str(cam.folder / cam.files[0]) for cam in recording.cameras if len(cam.files)},
            on_disk=[stream.name for stream in recording.cameras if stream.on_disk().any()],
            optional=[stream.name for stream in recording.cameras if stream.optional],
            notes=recording.notes,
            heading_is_known=heading.is_known or config.rig_axes == "cameras",
        )
        if not entry.channels:
            return entry
        alignment = Alignment(recording, entry.channels, heading, config)
        entry.notes = [*entry.notes, *alignment.notes]
        entry.losses = alignment.losses
        if not len(alignment.records):
            return entry
        if not config.odd_rig:
            _check(alignment, plausible)
        entry.identity = _identity(recording, opened)
    except ImplausibleError as error:
        entry.fault = f"In the scene {name}: {error}"
        entry.implausible = True
        return entry
    except BadFileError as error:
        entry.fault = str(error)
        return entry
    entry.packed_times = alignment.times.tobytes()
    entry.packed_positions = alignment.positions.tobytes()
    entry.packed_heights = b"" if (heights := alignment.heights) is None else heights.tobytes()
    entry.calibration = alignment.calibration
    entry.keys = np.flatnonzero(alignment.keys).tolist()
    entry.with_lidar = np.flatnonzero(alignment.sweeps >= 0).tolist()
    return entry


def _check(alignment: Alignment, plausible: set[Hashable]) -> None:
    """`plausible` gathers the rigs that have passed, which many scenes share."""
    repeated = int((np.diff(alignment.cameras[0].times) == 0).sum())
    if repeated > len(alignment.records):
        raise ImplausibleError(
            "Most frames have the timestamp of the one before, as if rounded to whole seconds or to float32. "
            "Give each frame its own time."
        )

    def check_frame(number: int) -> None:
        if (rig := alignment.rig_at(number)) is not None and rig in plausible:
            return
        frame = alignment.frame(number, {})
        if not needs_up(frame.cameras):  # Such a rig is judged when it is used.
            frame.check()
            plausible.add(rig)

    _check_majority(range(len(alignment.records)), check_frame)
    alignment.heading.check()


def _check_majority(numbers: Sequence[int], check: Callable[[int], None]) -> None:
    """Raise if most of a few frames fail. One bad frame is named when it is read."""
    picks = np.unique(np.linspace(0, len(numbers), _FRAMES_CHECKED + 2)[1:-1].astype(int)) if len(numbers) else []
    passed, failures = 0, []
    for pick in picks:
        try:
            check(numbers[pick])
        except BadFileError:
            continue
        except ImplausibleError as error:
            failures.append(error)
        else:
            passed += 1
        if passed >= 2 and not failures:
            return
    if len(failures) > passed:
        raise failures[0]


def _identity(recording: Recording, opened: Stamps) -> str:
    stream = next(stream for stream in recording.cameras if stream.on_disk().any())
    if is_dated(float(stream.times[0])):
        return DATED
    path = stream.folder / stream.files[int(stream.on_disk().argmax())]
    opened[str(path)] = stamp(path)
    try:
        with open_file(path) as file:
            return hashlib.sha256(file.read(1 << 16)).hexdigest()[:32]
    except OSError as error:
        raise BadFileError(f"Cannot open the image {path}: {error.strerror}. Check the path.") from None


def _check_lidar(place: Path, entries: dict[str, Entry], read: Read, config: DataConfig, opened: Stamps) -> None:
    """A few sweeps, against all cameras on disk: the chosen ones may look where the LiDAR does not."""

    def check_sweep(alignment: Alignment, number: int) -> None:
        frame = alignment.frame(number, {})
        assert frame.sweep is not None
        opened[str(frame.sweep.path)] = stamp(frame.sweep.path)
        if frame.points is not None:
            check_points(frame.points, frame.cameras, up=frame.up)

    names = [name for name, entry in entries.items() if entry.with_lidar]
    for name in names[:: len(names) // (_LIDAR_CHECKS + 1) + 1]:
        recording = read(name)
        alignment = Alignment(recording, entries[name].on_disk, Heading(recording, config), config)
        try:
            _check_majority(np.flatnonzero(alignment.sweeps >= 0).tolist(), partial(check_sweep, alignment))
        except ImplausibleError as error:
            raise ImplausibleError(f"{place}: In the scene {name}: {error}") from None


def notes_of(catalogue: Catalogue, chosen: Sequence[str]) -> list[str]:
    """What was left out, and why."""
    entries = list(catalogue.entries.values())
    frames = sum(len(entry.times) for entry in entries)
    listed_frames = frames + sum(entry.left_out for entry in entries)
    losses: dict[str, tuple[int, str]] = {}
    for entry in entries:
        for reason, (count, file) in entry.losses.items():
            earlier, example = losses.get(reason, (0, file))
            losses[reason] = (earlier + count, example)
    notes = [
        f"Left out {count:,} of {listed_frames:,} frames: {reason} (the first: {example})."
        for reason, (count, example) in losses.items()
    ]

    on_disk = dict.fromkeys(name for entry in entries for name in entry.on_disk)
    expected = dict.fromkeys(name for entry in entries for name in entry.listed if name not in entry.optional)
    if not chosen and (absent := [name for name in expected if name not in on_disk]):
        notes.append(f"Left out {', '.join(absent)}: no image is on disk.")
    if not chosen and (spare := [name for name in on_disk if name not in catalogue.channels]):
        notes.append(f"Left out {', '.join(spare)}: used only when chosen with --cameras.")
    if faults := [entry.fault for entry in entries if entry.fault]:
        notes.append(f"Left out {len(faults):,} of {len(entries):,} scenes. The first: {faults[0]}")
    if empty := sum(not entry.packed_times and not entry.fault for entry in entries):
        notes.append(f"Left out {empty:,} of {len(entries):,} scenes: no frame is usable.")
    if no_lidar := frames - sum(len(entry.with_lidar) for entry in entries):
        notes.append(f"{no_lidar:,} of {frames:,} frames have no LiDAR file.")
    of_scenes = list(dict.fromkeys(note for entry in entries for note in entry.notes))
    more = [f"{len(of_scenes) - 5:,} more such notes are not shown."] if len(of_scenes) > 5 else []
    return notes + of_scenes[:5] + more
