"""vggd eval"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from tyro.conf import Positional

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.evaluation.benchmark import Benchmark
from vggd_ns.geometry.gaussians import Part
from vggd_ns.rendering import require_gsplat
from vggd_ns.runs.model_folder import find_model, load_model, read_card
from vggd_ns.runs.record import RunRecord, read_record
from vggd_ns.support.console import say
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import refuse_existing, write_json


def _open(
    model: Path, config: DataConfig, subset: bool, part: Part, pictures: Path | None, device: torch.device
) -> Benchmark:
    require_gsplat(device)
    dataset = Dataset(config)
    dataset.for_scoring()
    network, card, step = load_model(model, device)
    run = model.parent if (model.parent / "run.json").exists() else model
    return Benchmark(network, dataset, run, step, card.depth_reference, subset, part, pictures)


def _score_share(open_on: Callable[[torch.device], Benchmark], device: torch.device, numbers: list[int]) -> None:
    open_on(device).score(numbers, show_progress=False)


def run(
    run: Positional[str],
    data: Path | None = None,
    output_path: Path | None = None,
    render_output_path: Path | None = None,
    subset: bool = False,
    devices: tuple[str, ...] = (),
    gaussians: Part = "all",
    resolution: tuple[int, int] | None = None,
    version: str | None = None,
    labels: Path | None = None,
    masks: Path | None = None,
    splits: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Score a model on val bins, with ns-eval's code. A stopped evaluation goes on where it was.

    Args:
        run: A run, its config.yml, a model folder or a hub id.
        data: The dataset. By default the run's own.
        output_path: Also write ns-eval's JSON file here. The results are always kept in the run's `eval` folder.
        render_output_path: A folder for one picture of each bin.
        subset: Score every 14th bin, 2,048 at most, as others who use the benchmark do.
        devices: Share the bins between these, such as cuda:0 cuda:1. By default one GPU, if there is one.
        gaussians: Which Gaussians to draw.
        resolution: Height and width. By default the model's own.
        version: The dataset's folder of tables, if it has several.
        labels: The --output of `vggd label`, if it was given one.
        masks: A folder of CHANNEL.png masks of the car's body.
        splits: A splits.json to use instead of the dataset's own split.
        overwrite: Replace the file at --output-path.
    """
    if output_path is not None:
        refuse_existing(output_path.parent, [output_path.name], overwrite)
    model = find_model(run).absolute()
    if (model.parent / "run.json").exists():
        record = read_record(model.parent)
    elif data is None:
        raise VggdError(f"{model} is a model without its run, so it names no dataset. Pass --data.")
    else:
        record = RunRecord(data.name, "vggd", DataConfig())
    config = record.data if data is None else DataConfig(data, bin_length=record.data.bin_length)
    given = {"version": version, "labels": labels, "masks": masks, "splits": splits}
    config = replace(config, **{name: value for name, value in given.items() if value is not None})
    config.resolution = resolution or read_card(model).size_for(Dataset(config).aspect)

    first, *others = [choose_device(name) for name in devices or (None,)]
    open_on = partial(_open, model, config, subset, gaussians, render_output_path)
    benchmark = open_on(first)
    say(benchmark.dataset.describe())
    numbers, count = benchmark.remaining(), len(others) + 1
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        shares = [pool.submit(_score_share, open_on, device, numbers[n::count]) for n, device in enumerate(others, 1)]
        benchmark.score(numbers[::count])
        for share in shares:
            share.result()
    results = benchmark.finish()
    if output_path is not None:
        names = {"experiment_name": record.experiment_name, "method_name": record.method_name}
        write_json(output_path, names | {"checkpoint": model / "model.safetensors", "results": results})
    print(*(f"{name:<20} {value:.5g}" for name, value in results.items() if name != "measured"), sep="\n")
