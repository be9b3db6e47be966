"""Where a stored run's data is now, and what of its settings holds for other data."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.segments import DriveSegment
from vggd_ns.data.sources.locate import find_data
from vggd_ns.runs.model_folder import read_model_config
from vggd_ns.runs.record import MASKS, SPLITS, RunRecord, read_record, run_of
from vggd_ns.runs.training_scenes import TrainingScenes, all_scenes, overlapping
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError

_OF_ONE_DATASET = ("splits", "masks", "labels", "cameras", "lidar_topic", "pose_source")
_SET_BY_MIGRATIONS = ("lone_scene", "rig_axes", "find_masks")
"""They keep an older run's scores on its own data as they were."""


def relocate(data: DataConfig, run: Path, given: Collection[str] = ()) -> None:
    """Point a run's settings at where things are now, but for those that the user has just given.

    The data is in VGGD_DATA, or where it was, or has moved with the run, or is found by its name.
    """
    record = read_record(run)
    _find_copied_files(data, run, record, given)
    if "data" in given or data.data is None:
        return
    named = os.environ.get("VGGD_DATA")
    if not named and data.data.exists():
        return
    data.data = Path(named) if named else _moved(data.data, run, record) or Path(data.data.name)
    known = _scenes_of(record, run)
    try:
        found = _scenes_in(data)
    except VggdError as error:
        lead = f"VGGD_DATA is {named}" if named else f"The run's data is not at {record.data.data}; set VGGD_DATA"
        raise VggdError(f"{lead}. {error}") from None
    if known is None:
        say(f"Taking {data.data} for the run's data. A run of release 0.1.0 holds nothing to check that by.")
    elif lacking := len(known) - len(overlapping(known, found)):
        raise VggdError(
            f"{data.data} is not the data of {run}: it lacks {lacking} of its {len(known)} scenes. Set "
            f"VGGD_DATA to where {record.data.data} is now, or unset it. `vggd eval RUN --data X` scores other data."
        )


def _find_copied_files(data: DataConfig, run: Path, record: RunRecord, given: Collection[str]) -> None:
    if "masks" not in given and data.masks is not None and (run / MASKS).is_dir():
        data.masks = run / MASKS
    if "splits" not in given and data.splits is not None and (run / SPLITS).is_file():
        data.splits = run / SPLITS
    if "labels" not in given and data.labels is not None and not data.labels.is_dir():
        moved = _moved(data.labels, run, record)
        if moved is None:
            say(f"The run's labels are no longer in {data.labels}. Looking in the default folder.")
        data.labels = moved


def _moved(path: Path, run: Path, record: RunRecord) -> Path | None:
    """Where `path` is if it has moved together with the run."""
    if record.folder is None:
        return None
    place = Path(os.path.normpath(run.absolute() / os.path.relpath(path, record.folder)))
    return place if place.exists() else None


def _scenes_in(data: DataConfig) -> list[DriveSegment]:
    return all_scenes(Dataset(replace(data, labels=None)))


def _scenes_of(record: RunRecord, run: Path) -> list[DriveSegment] | None:
    """Format 1 did not record them, but its data may still be in its place."""
    if record.scenes is not None:
        return record.scenes
    data = replace(record.data, labels=None)
    if data.data is None or not data.data.exists():
        return None
    _find_copied_files(data, run, record, ())
    return _scenes_in(data)


def is_other_data(data: DataConfig, run: Path) -> bool:
    """Whether the data is known to hold none of the run's scenes."""
    known = _scenes_of(read_record(run), run)
    if known is None:
        return False
    plain = replace(data, splits=None, masks=None, cameras=(), lidar_topic=None)
    if data.pose_source is not None:  # The run's own bags may not open without it, and other data may not with it.
        with suppress(VggdError):
            return not overlapping(known, _scenes_in(plain))
    return not overlapping(known, _scenes_in(replace(plain, pose_source=None)))


def carry_over(data: DataConfig, run: Path, given: Collection[str]) -> None:
    """Adapt a run's settings to the dataset that the user has named: all hold for its own data, and few for another."""
    if "version" not in given and data.version and not (find_data(data.data) / data.version).is_dir():
        data.version = None
    if not is_other_data(data, run):
        _find_copied_files(data, run, read_record(run), given)
        return
    defaults = DataConfig()
    vars(data).update({name: getattr(defaults, name) for name in _SET_BY_MIGRATIONS if name not in given})
    left = [name for name in _OF_ONE_DATASET if name not in given and getattr(data, name) != getattr(defaults, name)]
    if left:
        say(f"{data.data} is not the run's own data, so it does not get the run's {', '.join(left)}.")
    vars(data).update({name: getattr(defaults, name) for name in left})


def trained_on(model: Path) -> TrainingScenes | None:
    """The scenes that a model folder has learned from. None if it is of format 1, and its run's data is not at hand."""
    recorded = read_model_config(model).trained_on
    run = run_of(model)
    if recorded is not None or run is None:
        return recorded
    data = replace(read_record(run).data, labels=None)
    try:
        relocate(data, run)
        return TrainingScenes(Dataset(data).seen("train"))
    except VggdError:
        return None
