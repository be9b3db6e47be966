"""vggd report"""

import re
from pathlib import Path

import numpy as np
from tyro.conf import Positional

from vggd_ns.data.sensors.images import open_image
from vggd_ns.evaluation.benchmark import RESULTS
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic, claim_output, read_json

COLUMNS = ("psnr", "ssim", "lpips", "pcc", "psnr_novel", "ssim_novel", "lpips_novel", "depth_absrel", "depth_delta1")
_COUNTS = ("bins", "bins_skipped")
_SETTINGS = ("data", "bin_source", "subset", "resolution", "gaussians", "masks", "pcc_reference", "depth_reference")


def _text(value: object) -> str:
    """Markdown that shows the value as it is."""
    return re.sub(r"([\\`*_{}\[\]<>|&#!~$])", r"\\\1", " ".join(str(value).split()))


def _latest(run: Path) -> Path:
    run = run.parent if run.is_file() else run
    found = [*run.glob(f"{RESULTS}/*/scores.json"), *run.glob("scores.json")]
    if not found:
        raise VggdError(f"{run} has not been evaluated. Run ns-eval or `vggd eval` on it first.")
    return max(found, key=lambda path: path.stat().st_mtime_ns)


def _table(scores: dict[str, dict]) -> str:
    """Settings that differ between the runs become columns; those that they share stand below."""
    values = {key: {str(own["measured"].get(key)) for own in scores.values()} for key in _SETTINGS}
    differing = [key for key in _SETTINGS if len(values[key]) > 1]
    columns = [key for key in (*COLUMNS, *_COUNTS) if any(key in own for own in scores.values())]
    rows = [["run", *columns, *differing], ["---"] * (1 + len(columns) + len(differing))]
    for name, own in scores.items():
        digits = {key: 0 if key in _COUNTS else 2 if key.startswith("psnr") else 3 for key in columns}
        cells = [f"{own[key]:.{digits[key]}f}" if key in own else "" for key in columns]
        rows.append([_text(name), *cells, *(_text(own["measured"].get(key)) for key in differing)])
    shared = "; ".join(
        f"{key.replace('_', ' ')}: {_text(min(values[key]))}" for key in _SETTINGS if key not in differing
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\nAll runs: {shared}.\n"


def run(runs: Positional[list[Path]], output: Path | None = None, overwrite: bool = False) -> None:
    """Print one Markdown table of the runs' latest evaluations.

    Args:
        runs: Run folders, or single evaluations from their `eval` folders.
        output: A folder for report.md, and for report.png, which shows the first val bin of each run side by side.
        overwrite: Replace an earlier report.
    """
    if not runs:
        raise VggdError("No run was given. Name one or more run folders.")
    files = {"/".join((run.parent if run.is_file() else run).absolute().parts[-3:]): _latest(run) for run in runs}
    if len(files) < len(runs):
        files = {str(run): _latest(run) for run in runs}
    table = _table({name: read_json(path) for name, path in files.items()})
    print(table, end="")
    if output is None:
        return
    sheets = []
    for name, path in files.items():
        if (path.parent / "first-bin.png").exists():
            with open_image(path.parent / "first-bin.png") as image:
                sheets.append(sheets.stack([(name, np.array(image))]))
    claim_output(output, ["report.md", "report.png"], overwrite)
    with atomic(output / "report.md") as temporary:
        temporary.write_text(table, encoding="utf-8")
    if sheets:
        height = max(map(len, sheets))
        sheets.save(
            np.hstack([np.pad(own, ((0, height - len(own)), (0, 8), (0, 0))) for own in sheets]), output / "report.png"
        )
