"""What a run folder records of its data, so that it can be evaluated without nerfstudio and after a move."""

import os
import shutil
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec

from vggd_ns.data.config import DataConfig
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import read_versioned, write_json

FORMAT = 1


@dataclass
class RunRecord:
    """run.json."""

    experiment_name: str
    method_name: str
    data: DataConfig


def save_record(run: Path, record: RunRecord) -> None:
    """Masks and splits that lie outside the dataset are copied into the run."""
    data = record.data
    if data.masks is not None and not (run / "masks").exists():
        (run / "masks").mkdir()
        for path in data.masks.glob("*.[pP][nN][gG]"):
            shutil.copyfile(path, run / "masks" / path.name)
    if data.splits is not None and not (run / "splits.json").exists():
        shutil.copyfile(data.splits, run / "splits.json")
    settings = {field.name: getattr(data, field.name) for field in fields(DataConfig)}
    write_json(run / "run.json", {"format": FORMAT, **vars(record), "data": settings})


def read_record(run: Path) -> RunRecord:
    path = run / "run.json"

    def to_path(kind: type, value: Any) -> Path:
        return Path(value)

    try:
        record = msgspec.convert(read_versioned(path, FORMAT), RunRecord, dec_hook=to_path)
    except msgspec.ValidationError as error:
        raise VggdError(f"{path} is damaged: {error}. Copy it again from the run.") from None
    relocate(record.data, run)
    return record


def relocate(data: DataConfig, run: Path) -> None:
    """Point a saved run's settings at where things are now. Moved data is in VGGD_DATA, or found by name."""
    if data.data is not None and not data.data.is_dir():
        data.data = Path(os.environ.get("VGGD_DATA") or data.data.name)
    if data.masks is not None and (run / "masks").is_dir():
        data.masks = run / "masks"
    if data.splits is not None and (run / "splits.json").is_file():
        data.splits = run / "splits.json"
    if data.labels is not None and not data.labels.is_dir():
        say(f"The run's labels are no longer in {data.labels}. Looking in the default folder.")
        data.labels = None
