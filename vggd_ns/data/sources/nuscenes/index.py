"""The usable frames of a nuScenes-layout dataset: built from its tables and files, and cached outside it."""

import json
import os
import zipfile
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float64, Int64, Shaped

from vggd_ns.data.sources.nuscenes.tables import TABLES, Tables, read_tables
from vggd_ns.data.splits import official_splits
from vggd_ns.data.timing import match
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic, digest, home, stamp

_FORMAT = 1


@dataclass
class Summary:
    scene_names: list[str]
    channels: list[str]
    official: dict[str, list[str]] | None
    """nuScenes' own split, where the scenes are nuScenes'."""
    notes: list[str]
    """What was left out, and why."""
    stamps: dict[str, list[int]]
    """Of each table and each folder of files, from before they were read."""


@dataclass
class Index:
    """Frames by scene and time. Each has a column for every camera, then one for the LiDAR."""

    summary: Summary
    scene: Int64[np.ndarray, " frame"]
    timestamp: Int64[np.ndarray, "frame sensor"]
    filename: Shaped[np.ndarray, "frame sensor"]
    """Empty for a frame without LiDAR."""
    size: Int64[np.ndarray, "frame sensor 2"]
    ego_pose: Float64[np.ndarray, "frame sensor 7"]
    calibration: Int64[np.ndarray, "frame sensor"]
    sensor_poses: Float64[np.ndarray, "calibration 7"]
    intrinsics: Float64[np.ndarray, "calibration 3 3"]


def open_index(root: Path, folder: Path) -> Index:
    """Cached, unless a table has changed or a folder has gained or lost a file. Bins and sizes are never cached."""
    path = home() / "index" / f"{digest(_FORMAT, root, folder, folder.resolve())}.npz"
    try:
        with np.load(path) as stored:
            summary = Summary(**json.loads(stored["summary"].item()))
            if all(stamp(Path(name)) == known for name, known in summary.stamps.items()):
                return Index(summary, **{name: stored[name] for name in stored.files if name != "summary"})
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        pass
    say(f"Indexing {folder}")
    index = _build(root, folder)
    arrays = {field.name: getattr(index, field.name) for field in fields(index)}
    try:
        with atomic(path) as temporary:
            np.savez(temporary, **arrays | {"summary": json.dumps(asdict(index.summary))})
    except VggdError as error:
        say(f"The index is not cached. {error} VGGD_HOME sets the folder.")
    return index


def _present(
    root: Path, filenames: Shaped[np.ndarray, " row"], stamps: dict[str, list[int]]
) -> Bool[np.ndarray, " row"]:
    """One listing for each folder, which on a network disk is far quicker than asking for each file."""
    listings: dict[bytes, set[bytes]] = {}

    def exists(filename: bytes) -> bool:
        parent, _, name = filename.rpartition(b"/")
        if parent not in listings:
            folder = root / parent.decode()
            stamps[str(folder)] = stamp(folder)
            listings[parent] = set(os.listdir(os.fsencode(folder))) if folder.is_dir() else set()  # noqa: PTH208
        return name in listings[parent]

    return np.fromiter(map(exists, filenames.tolist()), bool, len(filenames))


def _group(tables: Tables, channels: list[int]) -> Int64[np.ndarray, "frame sensor"]:
    """For each image of the first channel, the row of every channel that belongs with it, or -1."""
    order = np.lexsort((tables.timestamp, tables.channel, tables.scene))
    changes = np.flatnonzero((np.diff(tables.scene[order]) != 0) | (np.diff(tables.channel[order]) != 0)) + 1
    streams = defaultdict(
        lambda: order[:0], {(tables.scene[r[0]], tables.channel[r[0]]): r for r in np.split(order, changes)}
    )
    frames = []
    for scene in range(len(tables.scene_names)):
        leader = streams[scene, channels[0]]
        leader = leader[np.unique(tables.timestamp[leader], return_index=True)[1]]
        leader_keys, columns = leader[tables.key[leader]], [leader]
        for rows in (streams[scene, channel] for channel in channels[1:]):
            keys = rows[tables.key[rows]]
            _, ours, theirs = np.intersect1d(tables.sample[leader_keys], tables.sample[keys], return_indices=True)
            pairs = tables.timestamp[np.stack([leader_keys[ours], keys[theirs]], axis=1)]
            columns.append(np.append(rows, -1)[match(tables.timestamp[leader], tables.timestamp[rows], pairs)])
        frames.append(np.stack(columns, axis=1))
    return np.concatenate(frames)


def _sound(poses: Float64[np.ndarray, "row 7"]) -> Bool[np.ndarray, " row"]:
    return np.isfinite(poses).all(1) & (np.abs(np.linalg.norm(poses[:, 3:], axis=1) - 1) < 0.1)


def _build(root: Path, folder: Path) -> Index:
    stamps = {str(path): stamp(path) for path in (folder / f"{name}.json" for name in TABLES)}
    tables = read_tables(folder)
    present, lidar = _present(root, tables.filename, stamps), len(tables.channels)
    cameras = sorted(set(np.unique(tables.channel[present]).tolist()) - {lidar})
    if not cameras:
        example = next(iter(tables.filename[tables.channel < lidar]), b"an image").decode()
        raise VggdError(
            f"None of the images that {folder} lists is there, such as {root / example}. Unpack them into {root}."
        )

    rows = _group(tables, [*cameras, lidar])
    posed = _sound(tables.ego_pose) & _sound(tables.sensor_poses)[tables.calibration]
    usable, images, notes = np.ones(len(rows), bool), rows[:, :-1], []
    for fault, reason in (
        (images < 0, "a camera has no image at that time"),
        (~present[images] & tables.key[images], "a key frame's image is not on disk"),
        (~present[images], "a sweep's image is not on disk"),
        (~posed[images], "a pose is missing, or its quaternion is not of length 1"),
    ):
        if (lost := usable & fault.any(1)).any():
            example = images[lost][fault[lost]][0]
            named = tables.filename[images[lost][0, 0] if example < 0 else example].decode()
            notes.append(f"Left out {lost.sum():,} of {len(rows):,} frames: {reason} (the first: {named}).")
            usable &= ~lost
    rows = rows[usable]
    filename = tables.filename[rows]
    no_lidar = (rows[:, -1] < 0) | ~(present & posed)[rows[:, -1]]
    filename[no_lidar, -1] = b""

    frames = Counter(tables.scene[rows[:, 0]].tolist())
    if absent := [name for number, name in enumerate(tables.channels) if number not in cameras]:
        notes.append(f"Left out {', '.join(absent)}: no image is on disk.")
    if empty := len(tables.scene_names) - len(frames):
        notes.append(f"Left out {empty:,} of {len(tables.scene_names):,} scenes: no frame is usable.")
    if tables.orphans:
        notes.append(
            f"Left out {tables.orphans:,} rows of sample_data.json: their sample or calibration is not listed."
        )
    if no_lidar.any():
        notes.append(f"{no_lidar.sum():,} of {len(rows):,} frames have no LiDAR file.")
    channels, official = (
        [tables.channels[number] for number in cameras],
        official_splits(tables.scene_names, folder.name),
    )
    return Index(
        Summary(tables.scene_names, channels, official, notes, stamps),
        scene=tables.scene[rows[:, 0]],
        timestamp=tables.timestamp[rows],
        filename=filename,
        size=tables.size[rows],
        ego_pose=tables.ego_pose[rows],
        calibration=tables.calibration[rows],
        sensor_poses=tables.sensor_poses,
        intrinsics=tables.intrinsics,
    )
