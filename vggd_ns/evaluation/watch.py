"""The few val bins that a run scores as it trains, which tell whether it has helped."""

import math

from vggd_ns.data.dataset import Dataset
from vggd_ns.evaluation.scoring import draw_bins, score, summarise
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.pictures import sheets
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.support import ranks


def default_interval(steps: int) -> int:
    """A quarter of the run. Scoring costs as much as a few steps, and a long run wants a curve."""
    return min(max(math.ceil(steps / 4), 5), 1000)


class Watch:
    def __init__(self, reconstructor: Reconstructor, dataset: Dataset, count: int) -> None:
        """At most `count` bins, evenly spread."""
        self._reconstructor = reconstructor
        self._bins = dataset.for_scoring()
        self._numbers = range(0, len(self._bins), math.ceil(len(self._bins) / count)) if count > 0 else range(0)
        scenes = {self._bins.split.bin_scenes[number] for number in self._numbers}
        watched = [segment for segment in dataset.seen("val") if segment.name in scenes]
        self.on_training_set = bool(reconstructor.model_config.was_trained_on(watched))
        """Whether the model has learned from any of them."""

    def scores(self, lpips: Lpips | None) -> dict[str, float]:
        """The ranks share the bins, and each gets the whole result."""
        share = self._numbers[ranks.rank() :: ranks.count()]
        drawn_bins = draw_bins(self._reconstructor, self._bins, share, workers=1)
        scores = {number: score(bin, drawn, lpips) for number, bin, drawn in drawn_bins}
        everyones = {number: value for part in ranks.gather(scores) for number, value in part.items()}
        return summarise(self._numbers, everyones)

    def picture(self) -> sheets.Picture | None:
        """Of the first that can be read."""
        for _, bin, drawn in draw_bins(self._reconstructor, self._bins, self._numbers):
            return sheets.comparison_sheet(bin, drawn, "A scene of the training set" if self.on_training_set else "")
        return None

    def verdict(self, before: dict[str, float] | None, after: dict[str, float]) -> str:
        """A run of format 1 has no scores from its start."""
        figures = [] if before is None else [f"{before['psnr_novel']:.2f} dB before"]
        figures += [f"{after['psnr_novel']:.2f} dB after", f"{after['psnr_novel_copy']:.2f} dB for a copy of the input"]
        mark = " These scenes are in the training set." if self.on_training_set else ""
        return f"psnr_novel on {after['bins']} val bins: {', '.join(figures)}.{mark}"
