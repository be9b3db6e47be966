"""nuScenes' annotations as arrays. They are read when a box is first asked for."""

from array import array
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from jaxtyping import Float64, Int64, Shaped

from vggd_ns.data.caching import Arrays, Stamps, cached_arrays
from vggd_ns.data.recordings.annotations import Annotations
from vggd_ns.data.sources.nuscenes.rows import Pose, read_rows, table_stamps
from vggd_ns.support.console import say

_TABLES = ("sample_annotation", "instance", "category", "sample", "scene")


class _Annotation(Pose, gc=False):
    sample_token: str
    instance_token: str
    size: tuple[float, float, float]
    """Width, length and height."""


class _Instance(msgspec.Struct, gc=False):
    token: str
    category_token: str


class _Category(msgspec.Struct, gc=False):
    token: str
    name: str


@dataclass
class BoxTable:
    sample: Int64[np.ndarray, " box"]
    instance: Int64[np.ndarray, " box"]
    values: Float64[np.ndarray, "box 10"]
    """A pose, then length, width and height."""
    tracks: Shaped[np.ndarray, " instance"]
    categories: Shaped[np.ndarray, " instance"]

    def of_scene(self, sample_times: dict[int, int]) -> Annotations:
        rows = np.flatnonzero(np.isin(self.sample, list(sample_times)))
        times = np.array([sample_times[sample] for sample in self.sample[rows].tolist()], np.int64)
        moments = np.unique(np.array([*sample_times.values()], np.int64))
        instances = self.instance[rows]
        poses, sizes = np.hsplit(self.values[rows], [7])
        return Annotations(moments, times, self.tracks[instances], self.categories[instances], poses, sizes)


def open_boxes(root: Path, folder: Path, sample_tokens: Shaped[np.ndarray, " sample"]) -> BoxTable:
    arrays, _ = cached_arrays("boxes", (root, folder, folder.resolve()), lambda: _read_boxes(folder, sample_tokens))
    for note in arrays.pop("notes").tolist():
        say(note)
    return BoxTable(**arrays)


def _read_boxes(folder: Path, sample_tokens: Shaped[np.ndarray, " sample"]) -> tuple[Arrays, Stamps]:
    stamps = table_stamps(folder, _TABLES)
    names = {row.token: row.name for row in read_rows(folder, "category", _Category)}
    instances = list(read_rows(folder, "instance", _Instance))
    instance_of = {row.token: number for number, row in enumerate(instances)}
    sample_of = {token: number for number, token in enumerate(sample_tokens.tolist())}
    links = array("q")
    values = array("d")
    notes: list[str] = []
    orphans = []
    for row in read_rows(folder, "sample_annotation", _Annotation, notes):
        if row.sample_token not in sample_of:
            continue
        if row.instance_token not in instance_of:
            orphans.append(row.token)
            continue
        width, length, height = row.size
        links.fromlist([sample_of[row.sample_token], instance_of[row.instance_token]])
        values.fromlist([*row.translation, *row.rotation, length, width, height])
    if orphans:
        notes.append(
            f"Left out {len(orphans):,} boxes whose instance is not in instance.json (the first: {orphans[0]})."
        )
    sample, instance = np.asarray(links).reshape(-1, 2).T
    arrays = {
        "notes": np.array(notes, str),
        "sample": sample,
        "instance": instance,
        "values": np.asarray(values).reshape(-1, 10),
        "tracks": np.array([row.token for row in instances], str),
        "categories": np.array([names.get(row.category_token, "") for row in instances], str),
    }
    return arrays, stamps
