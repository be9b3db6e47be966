"""Scoring a whole val split: resumable, shareable between processes, and with a record of what was measured."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vggd_ns.data.dataset import Dataset
from vggd_ns.data.identity import frames_identity
from vggd_ns.evaluation import results as stored
from vggd_ns.evaluation.scoring import NETWORK_ALONE, BinScore, draw_bins, score, summarise
from vggd_ns.evaluation.stages import Stages
from vggd_ns.geometry import Bin
from vggd_ns.geometry.gaussians import Part
from vggd_ns.metrics import scores as metrics
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.pictures import sheets
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import Render
from vggd_ns.runs.model_folder import checksum
from vggd_ns.runs.plain import to_plain
from vggd_ns.runs.training_scenes import overlapping
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import atomic, digest, read_json, safe_name, write_json
from vggd_ns.support.journal import Journal
from vggd_ns.support.outputs import exclusive

SUBSET_STRIDE, SUBSET_SIZE = 14, 2048
_PICTURES_NOTE = "progress-pictures.json"


@dataclass(frozen=True)
class Request:
    """What an evaluation is asked for. The defaults are the paper's benchmark."""

    subset: bool = False
    part: Part = "all"
    stages: Stages = NETWORK_ALONE
    allow_training_set: bool = False
    """Whether scenes that the model has learned from may be scored."""
    pictures: Path | None = None
    """A folder for one picture of each bin."""
    overwrite: bool = False
    """Whether pictures in it may be replaced."""


BENCHMARK = Request()


@dataclass(frozen=True)
class _Entry:
    """One line of the journal."""

    number: int
    inputs: str
    """The identity of the bin's frames."""
    score: BinScore


class Benchmark:
    """One evaluation. Its folder is named for the weights, data and settings, so progress is never mixed."""

    def __init__(
        self, reconstructor: Reconstructor, dataset: Dataset, owner: Path, step: int, request: Request = BENCHMARK
    ) -> None:
        """`owner` is the run, or else the model folder, and `step` the one at which its weights were saved."""
        self.reconstructor = reconstructor
        self.dataset = dataset
        self.request = request
        self.bins = dataset.for_scoring()
        self.numbers = range(len(self.bins))
        if request.subset:
            self.numbers = self.numbers[::SUBSET_STRIDE][:SUBSET_SIZE]
        self.trained_on = self._scenes_trained_on()

        network = reconstructor.network
        weights = checksum(network.trained_state())
        training_scenes = reconstructor.model_config.trained_on
        is_recorded = training_scenes is not None and training_scenes.complete
        self.measured = {
            "data": str(dataset.source.folder),
            "bin_source": dataset.source.bin_source,
            "split": dataset.source.split_rule,
            "subset": request.subset,
            "cameras": list(dataset.source.channels),
            "resolution": list(dataset.size),
            "gaussians": request.part,
            "lidar": request.stages.lidar,
            "detail": request.stages.detail,
            "reconstruction": None if request.stages == NETWORK_ALONE else to_plain(reconstructor.config),
            "masks": list(dataset.masks),
            "finds_masks": dataset.finds_masks,
            "pcc_reference": dataset.disparity and dataset.disparity.description,
            "precision": str(network.config.dtype(network.device)).removeprefix("torch."),
            "notes": dataset.source.notes,
            "weights_checksum": weights,
            "step": step,
            "depth_reference": reconstructor.model_config.depth_reference,
            "scenes_trained_on": self.trained_on or ([] if is_recorded else None),
        }
        name = digest(self.measured, dataset.fingerprint, to_plain(network.config), network.backbone.fingerprint)[:12]
        self.folder = stored.folder_for(owner, weights) / name
        self._journal = Journal(self.folder, _Entry, name)

    def _scenes_trained_on(self) -> list[str]:
        """Those of the scored scenes that the model has learned from."""
        scenes = {self.bins.split.bin_scenes[number] for number in self.numbers}
        scored = [segment for segment in self.dataset.seen("val") if segment.name in scenes]
        trained_on = self.reconstructor.model_config.was_trained_on(scored)
        unavoidable = overlapping(scored, self.dataset.seen("train"))  # A lone scene that is not split.
        if not self.request.allow_training_set and (
            unasked := [name for name in trained_on if name not in unavoidable]
        ):
            raise VggdError(
                f"The model, or the one that it started from, was trained on {len(unasked)} of the {len(scored)} val "
                f"scenes, such as {unasked[0]}, so their scores would say nothing of other drives. "
                "Hold out other scenes with --splits, or score these all the same with `vggd eval --fit`."
            )
        return trained_on

    def _was_trained_on(self, number: int) -> bool:
        return self.bins.split.bin_scenes[number] in self.trained_on

    def _picture(self, number: int) -> Path | None:
        folder = self.request.pictures
        return folder and folder / f"{safe_name(self.bins.split.bin_names[number])}.png"

    def _title(self, number: int, scored: BinScore) -> str:
        marks = stored.marks(self.request.stages.lidar, self.request.stages.detail, self._was_trained_on(number))
        return ", ".join([f"{self.bins.split.bin_names[number]}: {scored.values['psnr_novel']:.2f} dB novel", *marks])

    def _draw(self, numbers: Sequence[int]) -> Iterator[tuple[int, Bin, Render]]:
        request, workers = self.request, self.dataset.config.workers
        return draw_bins(self.reconstructor, self.bins, numbers, workers, request.part, request.stages)

    def _inputs(self, number: int) -> str:
        try:
            return frames_identity(self.bins.split.frames_of(number))
        except BadFileError:
            return ""

    def _scores(self) -> dict[int, BinScore]:
        """Those in the journal whose poses, lenses and files are still the same."""
        return {
            entry.number: entry.score for entry in self._journal.read() if entry.inputs == self._inputs(entry.number)
        }

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Refuse another evaluation that would write the same files."""
        with ExitStack() as locks:
            for folder in filter(None, (self.folder, self.request.pictures)):
                locks.enter_context(exclusive(folder))
            yield

    def _begin_pictures(self, folder: Path, paths: Iterable[Path]) -> None:
        """Pictures that are there already count as this evaluation's only if it was stopped as it wrote them."""
        note, content = self.folder / _PICTURES_NOTE, {"folder": str(folder.resolve())}
        if note.exists() and read_json(note) == content:
            return
        if not self.request.overwrite and (taken := next((path for path in paths if path.exists()), None)):
            raise VggdError(f"{taken} exists. Choose another --render-output-path, or use `vggd eval --overwrite`.")
        self._journal.delete()
        write_json(note, content)

    def remaining(self) -> list[int]:
        """The bins that no earlier, stopped evaluation has scored."""
        self._journal.drop_stale()
        pictures = {number: path for number in self.numbers if (path := self._picture(number)) is not None}
        if self.request.pictures is not None:
            self._begin_pictures(self.request.pictures, pictures.values())
        done = self._scores()
        if self.dataset.disparity is not None:  # Their labels may have arrived since.
            done = {number: scored for number, scored in done.items() if scored.pcc_moments is not None}
        undrawn = {number for number, path in pictures.items() if not path.exists()}
        todo = [number for number in self.numbers if number not in done or number in undrawn]
        if len(todo) < len(self.numbers):
            say(f"Going on after {len(self.numbers) - len(todo):,} of {len(self.numbers):,} bins.")
        return todo

    def score(self, numbers: Sequence[int], show_progress: bool = True) -> None:
        """Score some bins into the journal. Several processes may do so at once."""
        lpips = Lpips(self.reconstructor.network.device)
        for number, bin, drawn in progress(self._draw(numbers), "Scoring bins", len(numbers), show=show_progress):
            scored = score(bin, drawn, lpips)
            if (path := self._picture(number)) is not None:
                sheets.save(sheets.comparison_sheet(bin, drawn, self._title(number, scored)), path)
            self._journal.add(_Entry(number, self._inputs(number), scored))

    def finish(self) -> dict[str, Any]:
        """Write the scores, each bin's, and pictures of three, and return the results."""
        scores = self._scores()
        if not scores:
            raise VggdError(f"None of the {len(self.numbers)} val bins could be read. Mend the files named above.")
        results: dict[str, Any] = summarise(self.numbers, scores)
        if self.trained_on:
            results["fit"] = True
        results["measured"] = self.measured | {"views_checksum": self._views_checksum(sorted(scores))}
        self._write_examples(scores)
        self._write_csv(scores)
        write_json(self.folder / stored.SCORES, results)
        self._journal.delete()
        (self.folder / _PICTURES_NOTE).unlink(missing_ok=True)
        say(f"Scored {results['bins']:,} bins and skipped {results['bins_skipped']:,}. Details: {self.folder}")
        for caveat in stored.caveats(results):
            say(caveat)
        return results

    def run(self) -> dict[str, Any]:
        with self.claimed():
            self.score(self.remaining())
            return self.finish()

    def _views_checksum(self, numbers: Sequence[int]) -> str:
        """The same for two evaluations of the same pixels, wherever the data lies."""
        dataset = self.dataset
        names = [self.bins.split.bin_names[number] for number in numbers]
        scenes = [(segment.identity, segment.first, segment.last) for segment in dataset.seen("val")]
        masks = {name: digest(path.read_bytes()) for name, path in dataset.masks.items()}
        found = ["with found masks"] if self._has_found_masks(numbers) else []
        return digest(dataset.source.version, scenes, names, dataset.config.bin_length, masks, *found)[:12]

    def _has_found_masks(self, numbers: Sequence[int]) -> bool:
        """Whether the car's body was found, and so left unscored, in any of these bins' scenes."""
        one_of_each_scene = {self.bins.split.bin_scenes[number]: number for number in numbers}.values()
        shots = (shot for number in one_of_each_scene for shot in self.bins.split.frames_of(number)[1].shots)
        return any(shot.mask_path is None and shot.find_body and shot.find_body() is not None for shot in shots)

    def _write_examples(self, scores: dict[int, BinScore]) -> None:
        ranked = sorted(scores, key=lambda number: scores[number].values["psnr_novel"], reverse=True)
        chosen = dict(zip(stored.EXAMPLES, (ranked[0], ranked[len(ranked) // 2], ranked[-1])))
        for number, bin, drawn in self._draw(sorted(set(chosen.values()))):
            picture = sheets.comparison_sheet(bin, drawn, self._title(number, scores[number]), brief=True)
            for name in (name for name in chosen if chosen[name] == number):
                sheets.save(picture, self.folder / f"{name}.png")

    def _write_csv(self, scores: dict[int, BinScore]) -> None:
        rows = []
        for number in self.numbers:
            name = self.bins.split.bin_names[number]
            if not name[:1].isalnum():  # A spreadsheet would run a leading = + - or @.
                name = f"'{name}"
            row: dict[str, object] = {"bin": name, "status": "skipped"}
            if (scored := scores.get(number)) is not None:
                row |= {"status": "fit" if self._was_trained_on(number) else "scored", **scored.values}
                if scored.pcc_moments is not None:
                    row["pcc_of_bin"] = metrics.correlation([scored.pcc_moments])
            rows.append(row)
        with atomic(self.folder / "bins.csv") as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
