"""run.json: what a run records of its data, so that it can be evaluated without nerfstudio and after a move."""

import shutil
from dataclasses import dataclass, fields, replace
from pathlib import Path

from vggd_ns.data.config import DataConfig
from vggd_ns.data.segments import DriveSegment
from vggd_ns.runs.migrations import RECORD
from vggd_ns.runs.plain import from_plain, to_plain
from vggd_ns.support.files import atomic, read_json, write_json

FILE, MASKS, SPLITS = "run.json", "masks", "splits.json"


@dataclass
class RunRecord:
    experiment_name: str
    method_name: str
    data: DataConfig
    scenes: list[DriveSegment] | None = None
    """The data's scenes, by which it is known after a move. Format 1 has none."""
    folder: Path | None = None
    """Where the run was. Data that has moved with it lies at the same place relative to it."""
    backbone: str | None = None
    """The backbone's weights. The model folder names no local file. Formats 1 and 2 have it there."""


def is_run(folder: Path) -> bool:
    return (folder / FILE).is_file()


def run_of(model: Path) -> Path | None:
    """The run that a model folder lies in."""
    return model.parent if is_run(model.parent) else None


def save_record(run: Path, record: RunRecord) -> None:
    """Masks and splits that lie outside the dataset are copied into the run."""
    data = record.data
    if data.masks is not None and data.masks.resolve() != (run / MASKS).resolve():
        shutil.rmtree(run / MASKS, ignore_errors=True)  # Those of an attempt that saved no weights.
        (run / MASKS).mkdir()
        for path in data.masks.glob("*.[pP][nN][gG]"):
            shutil.copyfile(path, run / MASKS / path.name)
    if data.splits is not None:
        with atomic(run / SPLITS) as temporary:
            shutil.copyfile(data.splits, temporary)
    without_subclass = DataConfig(**{field.name: getattr(data, field.name) for field in fields(DataConfig)})
    write_json(run / FILE, RECORD.stamped(to_plain(replace(record, data=without_subclass))))


def read_record(run: Path) -> RunRecord:
    """With the paths as they were. `places.relocate` finds them now."""
    path = run / FILE
    return from_plain(RECORD.upgraded(read_json(path), path), RunRecord, path)
