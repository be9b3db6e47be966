"""nuScenes' names for a replay's version, scenes and cameras. Detectors' tools know no others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vggd_ns.data import official
from vggd_ns.data.records import NUSCENES_CAMERAS
from vggd_ns.data.splits import Splits

MINI, TRAINVAL, TEST = "v1.0-mini", "v1.0-trainval", "v1.0-test"
_SCENES = {
    MINI: {"train": official.MINI_TRAIN, "val": official.MINI_VAL},
    TRAINVAL: {"train": official.TRAIN, "val": official.VAL},
    TEST: {"test": official.TEST},
}
BEARINGS: Mapping[str, float] = dict(zip(NUSCENES_CAMERAS, (0, -55, 55, 180, 110, -110)))
"""Degrees to the left of the car's heading."""
_MAX_TURN = 45
"""Degrees between a camera and the one whose name it takes."""
_SAME_TURN = 5
"""Degrees within which two cameras fit a name equally well, as a stereo pair's do. The first takes it."""


@dataclass(frozen=True)
class Names:
    version: str = MINI
    scenes: Mapping[str, str] = field(default_factory=dict)
    cameras: Mapping[str, str] = field(default_factory=dict)
    """Both by the source's names. What is not listed keeps its own."""
    blank_cameras: Sequence[str] = ()
    """Those of nuScenes' six that the car lacks, and that get black pictures."""
    notes: Sequence[str] = ()
    """What had no match."""

    def camera(self, channel: str) -> str:
        return self.cameras.get(channel, channel)


def nuscenes_names(
    version: str | None, scenes: Sequence[str], splits: Splits, bearings: Mapping[str, float], add_blanks: bool
) -> Names:
    """`version` is the source's. `bearings` are the cameras', in degrees to the left."""
    version, scene_names = _scene_names(version, scenes, splits)
    cameras = _camera_names(bearings)
    missing = [name for name in NUSCENES_CAMERAS if name not in cameras.values()]
    notes = _scene_notes(version, scenes, scene_names)
    if renamed := [f"{old} is {new}" for old, new in cameras.items() if old != new]:
        notes.append(f"Under nuScenes' names, {', '.join(renamed)}.")
    if spare := [name for name in bearings if name not in cameras]:
        notes.append(f"No camera of nuScenes' matches {', '.join(spare)}, so the name is kept.")
    if missing:
        remedy = "They get black pictures." if add_blanks else "Most detectors' tools need all six."
        notes.append(f"No camera matches {', '.join(missing)}. {remedy}")
    return Names(version, scene_names, cameras, missing if add_blanks else (), notes)


def _camera_names(bearings: Mapping[str, float]) -> dict[str, str]:
    """The pairs that look most alike are matched first."""
    names = {name: name for name in bearings if name in BEARINGS}
    turns = {
        (ours, theirs): abs(math.remainder(bearing - usual, 360))
        for ours, bearing in bearings.items()
        for theirs, usual in BEARINGS.items()
    }
    for ours, theirs in sorted(turns, key=lambda pair: round(turns[pair] / _SAME_TURN)):
        if turns[ours, theirs] <= _MAX_TURN and ours not in names and theirs not in names.values():
            names[ours] = theirs
    return names


def _scene_names(version: str | None, scenes: Sequence[str], splits: Splits) -> tuple[str, dict[str, str]]:
    """The source's version if its lists have room for the scenes, and else the smallest that has."""
    versions = [version] if version in (TRAINVAL, TEST) else [MINI, TRAINVAL]
    options = [(option, _names_in(_SCENES[option], scenes, splits)) for option in versions]
    return max(options, key=lambda option: len(option[1]))


def _names_in(lists: Mapping[str, Sequence[str]], scenes: Sequence[str], splits: Splits) -> dict[str, str]:
    """A scene that is on a list keeps its name. Any other takes a free one of its own split's list."""
    listed = {name for names in lists.values() for name in names}
    names = {scene: scene for scene in scenes if scene in listed}
    # A lone scene, which is in both splits, goes to val.
    split_of = {scene: split for split in ("train", "val") for scene in splits[split]}
    for split, known in lists.items():
        waiting = [scene for scene in scenes if scene not in names and split in ("test", split_of.get(scene))]
        names |= dict(zip(waiting, (name for name in known if name not in scenes)))
    return names


def _scene_notes(version: str, scenes: Sequence[str], names: Mapping[str, str]) -> list[str]:
    notes = []
    if renamed := [scene for scene in names if names[scene] != scene]:
        first = renamed[0]
        notes.append(f"{len(renamed):,} scenes take names from {version}'s lists, such as {names[first]} for {first}.")
    if spare := [scene for scene in scenes if scene not in names]:
        notes.append(
            f"{len(spare):,} scenes keep their names (the first: {spare[0]}), as they are in neither split or the "
            "lists are full. mmdetection3d takes them for val, and cannot score that. Name the others with --scene."
        )
    for split, known in _SCENES[version].items():
        if set(known).isdisjoint(names.values()):
            notes.append(f"No scene is in {split}. mmdetection3d's converter needs one in each split.")
    return notes
