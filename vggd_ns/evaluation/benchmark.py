"""Scoring a whole val split: resumable, shareable between processes, and with a record of what was measured."""

import csv
import json
import os
import uuid
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vggd_ns.data.dataset import Dataset
from vggd_ns.data.loading import read_ahead
from vggd_ns.evaluation.scoring import BinScore, predict, score, summarise
from vggd_ns.geometry.gaussians import Part
from vggd_ns.metrics import scores as metrics
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.pictures import sheets
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import atomic, digest, home, safe_name, write_json

SUBSET_STRIDE, SUBSET_SIZE = 14, 2048
RESULTS = "eval"
"""The folder of a run that holds one folder for each evaluation."""


class Benchmark:
    """One evaluation. Its folder is named for the weights, data and settings, so progress is never mixed."""

    def __init__(
        self,
        network: Vggd,
        dataset: Dataset,
        run: Path,
        step: int,
        depth_reference: str,
        subset: bool = False,
        part: Part = "all",
        picture_folder: Path | None = None,
    ) -> None:
        """`step` and `depth_reference` are the training's, and go into the record."""
        self.network, self.dataset, self.bins, self.picture_folder = (
            network,
            dataset,
            dataset.for_scoring(),
            picture_folder,
        )
        self.part: Part = part
        self.numbers = range(len(self.bins))[::SUBSET_STRIDE][:SUBSET_SIZE] if subset else range(len(self.bins))
        checksum = 0
        for value in network.trained_state().values():
            checksum = zlib.crc32(value.cpu().contiguous().numpy().data, checksum)
        self.measured = {
            "data": str(dataset.source.folder),
            "bin_source": dataset.source.bin_source,
            "split": dataset.source.split_rule,
            "subset": subset,
            "resolution": list(dataset.size),
            "gaussians": part,
            "masks": list(dataset.masks),
            "pcc_reference": dataset.disparity and dataset.disparity.description,
            "precision": str(network.config.dtype(network.device)).removeprefix("torch."),
            "notes": dataset.source.notes,
            "weights_checksum": f"{checksum:08x}",
            "step": step,
            "depth_reference": depth_reference,
        }
        name = digest(self.measured, dataset.fingerprint, asdict(network.config), network.backbone.fingerprint)[:12]
        self.folder = (run if os.access(run, os.W_OK) else home()) / RESULTS / name

    def _picture(self, number: int) -> Path | None:
        return self.picture_folder and self.picture_folder / f"{safe_name(self.bins.split.bin_names[number])}.png"

    def _journal(self) -> dict[int, BinScore]:
        scores = {}
        for path in self.folder.glob("progress-*.jsonl"):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # A kill can tear the last line.
                    number, values, moments = json.loads(line)
                    scores[number] = BinScore(values, moments)
        return scores

    def remaining(self) -> list[int]:
        """The bins that no earlier, stopped evaluation has scored."""
        done = self._journal()
        if self.dataset.disparity is not None:  # Their labels may have arrived since.
            done = {number: own for number, own in done.items() if own.pcc_moments is not None}
        wanted = {number: path for number in self.numbers if (path := self._picture(number)) is not None}
        drawn = [path for path in wanted.values() if path.exists()]
        if drawn and not any(self.folder.glob("progress-*.jsonl")):
            raise VggdError(f"{drawn[0]} exists. Choose another --render-output-path.")
        todo = [n for n in self.numbers if n not in done or (n in wanted and not wanted[n].exists())]
        if len(todo) < len(self.numbers):
            say(f"Going on after {len(self.numbers) - len(todo):,} of {len(self.numbers):,} bins.")
        return todo

    def score(self, numbers: Sequence[int], show_progress: bool = True) -> None:
        """Score some bins into the journal. Several processes may do so at once."""
        lpips = Lpips(self.network.device)
        self.folder.mkdir(parents=True, exist_ok=True)
        loaded = read_ahead(self.bins.load, numbers, self.dataset.config.workers)
        with (self.folder / f"progress-{uuid.uuid4().hex[:8]}.jsonl").open("w", buffering=1) as journal:
            for number, bin in progress(loaded, "Scoring bins", len(numbers), show=show_progress):
                if isinstance(bin, BadFileError):
                    say(f"Skipping {self.bins.split.bin_names[number]}. {bin}")
                    continue
                bin = bin.to(self.network.device)
                drawn = predict(self.network, bin, self.part)
                own = score(bin, drawn, lpips)
                if (path := self._picture(number)) is not None:
                    sheets.save(sheets.comparison_sheet(bin, drawn), path)
                if number == self.numbers[0]:
                    sheets.save(sheets.comparison_sheet(bin, drawn), self.folder / "first-bin.png")
                journal.write(json.dumps([number, own.values, own.pcc_moments]) + "\n")

    def finish(self) -> dict[str, Any]:
        """Write scores.json and bins.csv, and return the results."""
        scores = self._journal()
        if not scores:
            raise VggdError(f"None of the {len(self.numbers)} val bins could be read. Mend the files named above.")
        results = summarise(self.numbers, scores) | {"measured": self.measured}
        self._write_csv(scores)
        write_json(self.folder / "scores.json", results)
        for path in self.folder.glob("progress-*.jsonl"):
            path.unlink(missing_ok=True)
        say(f"Scored {results['bins']:,} bins and skipped {results['bins_skipped']:,}. Details: {self.folder}")
        return results

    def run(self) -> dict[str, Any]:
        self.score(self.remaining())
        return self.finish()

    def _write_csv(self, scores: dict[int, BinScore]) -> None:
        rows = []
        for number in self.numbers:
            name, own = self.bins.split.bin_names[number], scores.get(number)
            name = name if name[:1].isalnum() else f"'{name}"  # A spreadsheet would run a leading = + - or @.
            rows.append({"bin": name, "status": "skipped" if own is None else "scored", **(own.values if own else {})})
            if own is not None and own.pcc_moments is not None:
                rows[-1]["pcc_of_bin"] = metrics.correlation([own.pcc_moments])
        with atomic(self.folder / "bins.csv") as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
