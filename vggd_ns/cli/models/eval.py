"""vggd eval"""

from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed


def run(
    run: Positional[str],
    data: Path | None = None,
    output_path: Path | None = None,
    render_output_path: Path | None = None,
    subset: bool = False,
    lidar: bool = False,
    detail: bool = False,
    fit: bool = False,
    devices: tuple[str, ...] = (),
    gaussians: Literal["all", "pixel", "volume"] = "all",
    resolution: tuple[int, int] | None = None,
    labels: Path | None = None,
    splits: Path | None = None,
    source: Unprefixed[DataFlags] = NO_FLAGS,
    trust_code: bool = False,
    overwrite: bool = False,
) -> None:
    """Score a model on val bins, with ns-eval's code. A stopped evaluation goes on where it was.

    Args:
        run: A run, its config.yml, a model folder, a hub id or `bundled`.
        data: The dataset. By default the run's own, with its version, cameras and masks.
        output_path: Also write ns-eval's JSON file here. The results are always kept for `vggd report`.
        render_output_path: A folder for one picture of each bin.
        subset: Score every 14th bin, 2,048 at most, as others who use the benchmark do.
        lidar: Fit each scene to its frame's LiDAR, and score depth on withheld returns. Not the benchmark.
        detail: Add the photos' detail, and score at their own size. Not the benchmark.
        fit: Score scenes that the model was trained on. The results are marked as scores on the training set.
        devices: Share the bins between these, such as cuda:0 cuda:1. By default one GPU, if there is one.
        gaussians: Which of the network's Gaussians to draw.
        resolution: Height and width that the network works at. By default the model's own.
        labels: The --output of `vggd label`, if it was given one.
        splits: A splits.json to use instead of the run's or the dataset's own split.
        trust_code: Let the model run a backbone, neck or head that it names by import path.
        overwrite: Replace the file at --output-path, and the pictures in --render-output-path.
    """
    from vggd_ns.evaluation.benchmark import Request
    from vggd_ns.evaluation.job import evaluate
    from vggd_ns.evaluation.results import marks
    from vggd_ns.evaluation.stages import Stages
    from vggd_ns.support.files import write_json
    from vggd_ns.support.outputs import refuse_existing

    if output_path is not None:
        refuse_existing(output_path.parent, [output_path.name], overwrite)
    settings = {"data": data, "resolution": resolution, "labels": labels, "splits": splits}
    request = Request(subset, gaussians, Stages(lidar=lidar, detail=detail), fit, render_output_path, overwrite)
    given = {name: value for name, value in settings.items() if value} | source.settings()
    evaluation = evaluate(run, given, request, devices, trust_code)
    if output_path is not None:
        write_json(output_path, evaluation)

    results = evaluation["results"]
    for name, value in results.items():
        if name not in ("measured", "fit"):
            print(f"{name:<20} {value:.5g}")
    if differences := marks(lidar, detail, "fit" in results):
        print(f"{'note':<20} {', '.join(differences)}")
