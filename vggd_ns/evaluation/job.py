"""An evaluation without nerfstudio: any model, on its own data or on other data, on one device or several."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.evaluation.benchmark import Benchmark, Request
from vggd_ns.evaluation.scoring import NETWORK_ALONE
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import require_gsplat
from vggd_ns.runs import places
from vggd_ns.runs.model_folder import WEIGHTS, find_model, load_model, read_model_config
from vggd_ns.runs.record import RunRecord, read_record, run_of
from vggd_ns.runs.training_scenes import TrainingScenes
from vggd_ns.support.console import say
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import VggdError


@dataclass(frozen=True)
class _Job:
    model: Path
    data: DataConfig
    trained_on: TrainingScenes | None
    request: Request
    trust_code: bool

    def open_on(self, device: torch.device) -> Benchmark:
        require_gsplat(device)
        network, config, step = load_model(self.model, device, self.trust_code)
        dataset = Dataset(self.data, benchmark=self.request.stages == NETWORK_ALONE)
        config = replace(config, resolution=dataset.size, image_aspect=dataset.aspect, trained_on=self.trained_on)
        return Benchmark(Reconstructor(network, config), dataset, run_of(self.model) or self.model, step, self.request)

    def score_share(self, device: torch.device, numbers: list[int]) -> None:
        self.open_on(device).score(numbers, show_progress=False)


def _record_for(model: Path, given: dict[str, Any]) -> RunRecord:
    """The run's own record, with the data settings that the user gave."""
    run = run_of(model)
    if run is None:
        if "data" not in given:
            raise VggdError(f"{model} is a model without its run, so it names no dataset. Pass --data.")
        method = "vggd" if read_model_config(model).network.backbone.kind == "vggt" else "vggd-lite"
        return RunRecord(given["data"].name, method, DataConfig(**given))
    record = read_record(run)
    record.data = replace(record.data, **given)
    if "data" in given:
        places.carry_over(record.data, run, given)
    else:
        places.relocate(record.data, run, given)
    return record


def evaluate(
    source: str, given: dict[str, Any], request: Request, devices: Sequence[str] = (), trust_code: bool = False
) -> dict[str, Any]:
    """What ns-eval writes. `given` holds the fields of DataConfig that the user has set."""
    if request.part != "all" and request.stages != NETWORK_ALONE:
        raise VggdError("--gaussians scores a part of the network's own output. Leave it out with --lidar or --detail.")
    first, *others = [choose_device(name) for name in devices or (None,)]
    model = find_model(source).absolute()
    record = _record_for(model, given)
    dataset = Dataset(record.data)
    dataset.for_scoring()
    if request.stages.lidar and not dataset.source.has_lidar:
        raise VggdError(f"{dataset.source.root} has no LiDAR to fit to. Leave out --lidar.")
    size = given.get("resolution") or read_model_config(model).size_for(dataset.aspect)
    job = _Job(model, replace(record.data, resolution=size), places.trained_on(model), request, trust_code)

    benchmark = job.open_on(first)
    say(benchmark.dataset.describe())
    count = len(others) + 1
    with benchmark.claimed(), ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        numbers = benchmark.remaining()
        shares = [pool.submit(job.score_share, device, numbers[n::count]) for n, device in enumerate(others, 1)]
        benchmark.score(numbers[::count])
        for share in shares:
            share.result()
        results = benchmark.finish()
    return {
        "experiment_name": record.experiment_name,
        "method_name": record.method_name,
        "checkpoint": str(model / WEIGHTS),
        "results": results,
    }
