"""Which scenes train and which are held out."""

from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np
from jaxtyping import Float

from vggd_ns.data import official
from vggd_ns.support.errors import VggdError, suggest
from vggd_ns.support.files import read_json

Splits = dict[str, list[str]]
"""Scene names under `train` and `val`."""

BOTH = "the lone scene is both train and val, so its scores are on the training set"
HELD_OUT = "the last fifth of the lone scene's path is held out, after a gap"
TOO_SHORT = f"{BOTH}; it is too short to hold a part out"


def official_splits(names: list[str], version: str) -> Splits | None:
    """nuScenes' own lists, if most of the names are on them."""
    mini = version == "v1.0-mini" and set(names) <= {*official.MINI_TRAIN, *official.MINI_VAL}
    train, val = (official.MINI_TRAIN, official.MINI_VAL) if mini else (official.TRAIN, official.VAL)
    found = {"train": [name for name in names if name in train], "val": [name for name in names if name in val]}
    return found if 2 * (len(found["train"]) + len(found["val"])) > len(names) else None


def find_splits(folders: Sequence[Path], notes: list[str]) -> Path | None:
    """The dataset's own splits.json. nuscenes-devkit has a file of that name too, for splits under any other names."""
    for path in dict.fromkeys(folder / "splits.json" for folder in folders):
        if not path.exists():
            continue
        keys = read_json(path)
        beside_tables = path.with_name("sample_data.json").exists()
        if beside_tables and keys.keys().isdisjoint({"train", "val"}):
            notes.append(f"Did not use the devkit's custom splits in {path}: none is named train or val.")
        else:
            return path
    return None


def read_splits(path: Path, names: list[str]) -> Splits:
    content = read_json(path)
    composed = {normalize("NFC", name): name for name in names}
    for key, scenes in content.items():
        if key not in ("train", "val", "test"):
            if {"train", "val"} <= content.keys():  # One of the devkit's custom splits.
                continue
            raise VggdError(f"{path} has the unknown key {key!r}. {suggest(key, ('train', 'val'))}")
        if not isinstance(scenes, list) or not all(isinstance(scene, str) for scene in scenes):
            raise VggdError(f'In {path}, {key!r} must be a list of scene names, such as ["{names[0]}"].')
        content[key] = [composed.get(normalize("NFC", scene), scene) for scene in scenes]  # macOS splits accents off.
        for scene in content[key]:
            if scene not in names:
                raise VggdError(f"{path} names the scene {scene!r}, which the dataset lacks. {suggest(scene, names)}")
    if missing := {"train", "val"} - content.keys():
        raise VggdError(f"{path} lacks the key {min(missing)!r}. Add it, with [] if it has no scenes.")
    if both := set(content["train"]) & set(content["val"]):
        raise VggdError(f"{path} puts {min(both)!r} in both train and val. Remove it from one.")
    return {"train": content["train"], "val": content["val"]}


def choose_splits(names: list[str], file: Path | None, official: Splits | None) -> tuple[Splits, str]:
    """The splits, and a phrase that says where they come from."""
    if file is not None:
        return read_splits(file, names), f"from {file}"
    if official is not None:
        return official, "the official lists"
    if len(names) == 1:
        return {"train": names, "val": names}, BOTH
    val = names[4::5] or names[-1:]
    rule = "every fifth scene is held out" if len(names) >= 5 else "the last scene is held out"
    return {"train": [name for name in names if name not in val], "val": val}, rule


def hold_out(path: Float[np.ndarray, " frame"], gap: float) -> dict[str, range]:
    """A lone scene's frames, by their metres along its path: the last fifth, and all up to `gap` metres before it."""
    border = 0.8 * path[-1]
    train_end = int(np.searchsorted(path, border - gap))
    val_start = int(np.searchsorted(path, border))
    return {"train": range(train_end), "val": range(val_start, len(path))}
