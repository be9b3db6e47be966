"""Several evaluations as tables and a picture. Scores share a table only if they measure the same thing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vggd_ns.evaluation import results as stored
from vggd_ns.pictures import sheets
from vggd_ns.runs.model_folder import WEIGHTS, checksum, find_model, read_weights
from vggd_ns.runs.record import run_of
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import read_json

_SCORES = (
    *("psnr", "ssim", "lpips", "pcc", "psnr_novel", "ssim_novel", "lpips_novel", "psnr_novel_copy"),
    *("depth_absrel", "depth_delta1"),
)
_COUNTS = ("bins", "bins_skipped")
_SETTINGS = ("bin_source", "subset", "cameras", "resolution", "gaussians", "lidar", "detail", "masks", "pcc_reference")


@dataclass(frozen=True, eq=False)
class Evaluation:
    name: str
    """Its run's."""
    folder: Path
    results: dict[str, Any]

    @property
    def measured(self) -> dict[str, Any]:
        return self.results["measured"]

    @property
    def time(self) -> int:
        return (self.folder / stored.SCORES).stat().st_mtime_ns

    @property
    def is_of_format_1(self) -> bool:
        return "views_checksum" not in self.measured

    def conditions(self) -> dict[str, object]:
        """What must be equal for two scores to be compared."""
        views = self.measured.get("views_checksum") or [self.measured.get(key) for key in ("data", "split")]
        settings = {key: self.measured[key] for key in _SETTINGS if key in self.measured}
        if self.measured.get("lidar") or self.measured.get("detail"):
            settings["reconstruction"] = self.measured.get("reconstruction")
        return {"views": views, "bins": self.results["bins"], **settings, "fit": "fit" in self.results}


def _read(name: str, path: Path) -> Evaluation:
    results = read_json(path)
    if not {"measured", "bins"} <= results.keys():
        raise VggdError(f"{path} holds no evaluation. Give a run, or a folder from its `{stored.FOLDER}` folder.")
    return Evaluation(name, path.parent, results)


def _current(name: str, model: Path, only: Path | None = None) -> list[Evaluation]:
    """The evaluations of the weights that the model has now."""
    state, step = read_weights(model)
    weights = checksum(state)
    folders = stored.folders_of(run_of(model) or model, weights)
    paths = [only] if only else [path for folder in folders for path in folder.glob(f"*/{stored.SCORES}")]
    found = [_read(name, path) for path in paths]
    if not found:
        raise VggdError(f"{name} has not been evaluated. Run ns-eval or `vggd eval` on it first.")

    def is_current(evaluation: Evaluation) -> bool:
        if evaluation.is_of_format_1:  # Its checksum cannot be had from the file alone.
            return evaluation.measured["step"] == step and evaluation.time >= (model / WEIGHTS).stat().st_mtime_ns
        return evaluation.measured["weights_checksum"] == weights

    current = list(filter(is_current, found))
    if not current:
        raise VggdError(f"The weights of {name} have changed since it was evaluated. Run `vggd eval` on it again.")
    if len(current) < len(found):
        say(f"Leaving out {len(found) - len(current)} evaluations of weights that {name} no longer has.")
    return current


def _evaluations_of(name: str, source: str) -> list[Evaluation]:
    path = Path(source).absolute()
    single = path if path.name == stored.SCORES else path / stored.SCORES
    if not single.is_file():
        return _current(name, find_model(source).absolute())
    results_folder = single.parent.parent
    if results_folder.name == stored.FOLDER and any(results_folder.parent.glob(f"**/{WEIGHTS}")):
        return _current(name, find_model(results_folder.parent), single)
    return [_read(name, single)]


def find_evaluations(sources: Sequence[str]) -> list[Evaluation]:
    if not sources:
        raise VggdError("No run was given. Name one or more run folders.")
    sources = list(dict.fromkeys(sources))
    folders = [Path(source).parent if Path(source).is_file() else Path(source) for source in sources]
    names = ["/".join(folder.absolute().parts[-3:]) if folder.exists() else str(folder) for folder in folders]
    if len(set(names)) < len(names):
        names = sources
    return [evaluation for name, source in zip(names, sources) for evaluation in _evaluations_of(name, source)]


def comparable_groups(evaluations: Sequence[Evaluation]) -> list[list[Evaluation]]:
    """The fullest group comes first, then the latest. A run is in each once, with its latest evaluation."""
    groups: dict[str, dict[str, Evaluation]] = defaultdict(dict)
    for evaluation in evaluations:
        group = groups[repr(evaluation.conditions())]
        if evaluation.name not in group or group[evaluation.name].time < evaluation.time:
            group[evaluation.name] = evaluation
    lists = [list(group.values()) for group in groups.values()]
    return sorted(lists, key=lambda group: (len(group), max(evaluation.time for evaluation in group)), reverse=True)


def _text(value: object) -> str:
    """Markdown that shows the value as it is."""
    return re.sub(r"([\\`*_{}\[\]<>|&#!~$])", r"\\\1", " ".join(str(value).split()))


def _cell(key: str, results: dict[str, Any]) -> str:
    digits = 0 if key in _COUNTS else 2 if key.startswith("psnr") else 3
    return f"{results[key]:.{digits}f}" if key in results else ""


def _marks(evaluation: Evaluation) -> list[str]:
    return stored.marks(
        evaluation.measured.get("lidar", False), evaluation.measured.get("detail", False), "fit" in evaluation.results
    )


def _label(evaluation: Evaluation) -> str:
    return f"{evaluation.name} ({', '.join(marks)})" if (marks := _marks(evaluation)) else evaluation.name


def _table(group: Sequence[Evaluation]) -> str:
    columns = [key for key in (*_SCORES, *_COUNTS) if any(key in evaluation.results for evaluation in group)]
    rows = [[_text(_label(evaluation)), *(_cell(key, evaluation.results) for key in columns)] for evaluation in group]
    references = [_text(evaluation.measured.get("depth_reference")) for evaluation in group]
    settings = {"data": group[0].measured["data"]}
    settings |= {key: value for key, value in group[0].conditions().items() if key in _SETTINGS}
    if len(set(references)) > 1:
        columns.append("depth_reference")
        rows = [[*row, reference] for row, reference in zip(rows, references)]
    else:
        settings["depth_reference"] = group[0].measured.get("depth_reference")
    lines = [f"| {' | '.join(row)} |" for row in (["run", *columns], ["---"] * (1 + len(columns)), *rows)]
    shared = "; ".join(f"{key.replace('_', ' ')}: {_text(value)}" for key, value in settings.items())
    caveats = [
        f"- {_text(evaluation.name)}: {_text(line)}"
        for evaluation in group
        for line in stored.caveats(evaluation.results)
    ]
    return "\n\n".join(filter(None, ["\n".join(lines), f"All rows: {shared}.", "\n".join(caveats)])) + "\n"


def markdown(groups: Sequence[Sequence[Evaluation]]) -> str:
    if len(groups) == 1:
        return _table(groups[0])
    conditions = [group[0].conditions() for group in groups]
    keys = dict.fromkeys(key for group in conditions for key in group)
    differing = [key for key in keys if len({repr(group[key]) for group in conditions if key in group}) > 1]
    warning = f"These tables are not comparable with each other. They differ in: {_text(', '.join(differing))}.\n"
    return "\n".join([warning, *(f"## Table {n}\n\n{_table(group)}" for n, group in enumerate(groups, 1))])


def _examples(evaluation: Evaluation) -> sheets.Picture | None:
    rows = []
    for name in stored.EXAMPLES:
        if (path := evaluation.folder / f"{name}.png").is_file():
            with Image.open(path) as image:
                rows.append((f"{_label(evaluation)}: {name} bin", np.array(image.convert("RGB"))))
    return sheets.stack(rows) if rows else None


def picture(groups: Sequence[Sequence[Evaluation]]) -> sheets.Picture | None:
    """A column for each run, and one table's below another's."""
    rows = []
    for number, group in enumerate(groups, 1):
        columns = [column for column in map(_examples, group) if column is not None]
        if columns:
            rows.append((f"Table {number}" if len(groups) > 1 else "", sheets.side_by_side(columns)))
    return sheets.stack(rows) if rows else None
