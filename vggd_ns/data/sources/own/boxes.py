"""The boxes of a drives.json."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vggd_ns.data.recordings.annotations import Annotations
from vggd_ns.data.recordings.poses import Poses, as_rows
from vggd_ns.data.sensors.lens import finite
from vggd_ns.data.sources.own import fields
from vggd_ns.data.timing import Times
from vggd_ns.support.errors import VggdError

_KEYS = ("track", "category", "box_to_world", "size")


@dataclass(frozen=True)
class ListedBox:
    track: str
    category: str
    pose: Poses
    size: list[float]


def listed_boxes(entries: Any, check_keys: Callable[[Any, Collection[str]], None]) -> list[ListedBox]:
    """One frame's."""
    if not isinstance(entries, list):
        raise VggdError('\'boxes\' must be a list: [{"track": "7", "category": "car", ...}].')
    boxes: dict[str, ListedBox] = {}
    for number, entry in enumerate(entries):
        with fields.within(f"boxes[{number}]"):
            check_keys(entry, _KEYS)
            box = _box(entry)
            if boxes.setdefault(box.track, box) is not box:
                raise VggdError(f"The track {box.track!r} has two boxes in one frame. Give each object its own.")
    return list(boxes.values())


def _box(entry: fields.Entry) -> ListedBox:
    track = fields.required(entry, "track", "Give a name or number that is the same for one object in every frame.")
    category = fields.required(entry, "category", 'Give one such as "car".')
    sides = fields.required(entry, "size", "Give its length, width and height, in metres.")
    size = [finite(side, "size") for side in sides] if isinstance(sides, list) else []
    if len(size) != 3 or min(size) <= 0:
        raise VggdError(f"'size' must be a length, a width and a height, each above 0 metres, not {sides!r}.")
    pose = fields.pose(entry, "box_to_world")
    if not np.isfinite(pose).all():
        raise VggdError("'box_to_world' holds a value that is not finite. Mend it, or leave the box out.")
    return ListedBox(str(track), str(category), pose, size)


def annotations_of(times: Times, frames: Sequence[list[ListedBox] | None]) -> Annotations:
    """A frame that is None was not annotated."""
    boxes = [box for listed in frames for box in listed or ()]
    return Annotations(
        moments=np.unique(times[[listed is not None for listed in frames]]),
        times=times.repeat([len(listed or ()) for listed in frames]),
        tracks=np.array([box.track for box in boxes], object),
        categories=np.array([box.category for box in boxes], object),
        poses=as_rows(np.array([box.pose for box in boxes]).reshape(-1, 4, 4)),
        sizes=np.array([box.size for box in boxes]).reshape(-1, 3),
    )
