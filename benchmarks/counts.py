"""What a GPU would be asked to do, counted on a simulated one. It needs no GPU.

python benchmarks/counts.py [JOB ...] [--data pandaset] [--json]

reconstruction  The public call on six 1600 x 900 images with detail=False, at the paper's size, on shape-only tensors.
training_bin    One bin's share of a step at the paper's size, from the CPU to AdamW, on shape-only tensors.
frame           `reconstructor(frame)` with the bundled model, LiDAR and detail. Its arithmetic is really done.

Each job is counted after a warm-up, which captures its CUDA graphs and makes its rig known. An operation is about a
kernel; views are none. A launch is an operation or a whole CUDA graph that the host starts. At a host sync the CPU
stops until the GPU has finished its queue. "Moved" adds the bytes of each operation's inputs and outputs, and "peak" is
the most that tensors hold at once. gsplat's and Triton's kernels count by their shapes.
"""

import argparse
import gc
import json
import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import paper
import torch
from simulated import CUDA, SimulatedGpu

from vggd_ns import Reconstructor, open_drives
from vggd_ns.network.heads import sampling
from vggd_ns.synthetic import write_streets

_COLUMNS = {
    "teraflops": "TFLOP",
    "billion_exponentials": "Exponentials, billions",
    "gigabytes_moved": "GB moved",
    "peak_gigabytes": "Peak GB",
    "operations": "Operations",
    "launches": "Launches",
    "host_syncs": "Host syncs",
    "host_copies": "Host copies",
}
Summary = dict[str, Any]


def count(gpu: SimulatedGpu, job: Callable[[], object], warm_up: Callable[[], object], repeats: int = 1) -> Summary:
    """For each of the `repeats` that the job holds."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    warm_up()
    warm_up()
    gpu.take_account()
    job()
    account = gpu.take_account()

    def each(counter: Counter[str], unit: float = 1) -> dict[str, float]:
        return {name: round(value / unit / repeats, 2) for name, value in counter.most_common()}

    return {
        "teraflops": round(account.flops / 1e12 / repeats, 2),
        "billion_exponentials": round(account.exponentials / 1e9 / repeats, 1),
        "gigabytes_moved": round(account.moved.total() / 1e9 / repeats, 1),
        "peak_gigabytes": round(torch.cuda.max_memory_allocated() / 1e9, 1),
        "operations": round(account.operations.total() / repeats),
        "launches": round(account.launches / repeats),
        "host_syncs": round(account.syncs.total() / repeats),
        "host_copies": round(account.host_copies / repeats),
        "host_syncs_by_line": each(account.syncs),
        "operations_by_file": each(account.operations),
        "gigabytes_by_operation": each(account.moved, 1e9),
    }


def reconstruction(gpu: SimulatedGpu, folder: Path, args: argparse.Namespace) -> Summary:
    inputs = paper.read_inputs(folder, small=False)
    with gpu:
        reconstructor = paper.reconstructor_of(paper.network_on(CUDA, small=False), small=False)
        call = partial(reconstructor, inputs.images, inputs.cameras, detail=False)
        return count(gpu, call, warm_up=call)


def training_bin(gpu: SimulatedGpu, folder: Path, args: argparse.Namespace) -> Summary:
    bins = [paper.read_inputs(folder, small=False).bin] * args.bins_per_step
    with gpu:
        network = paper.network_on(CUDA, small=False)
        network.config.memory.roomy_gigabytes = math.inf if args.recompute else 0
        learner = paper.learner_of(network, folder, small=False)
        learner.config.bins_per_step = len(bins)
        contexts = [bin.context for bin in bins]
        learner.zero_gradients()
        learner.optimizer.step()  # The first step makes AdamW's moments.
        return count(gpu, lambda: learner.step(0, bins), lambda: list(network.encode(contexts)), len(bins))


def frame(gpu: SimulatedGpu, folder: Path, args: argparse.Namespace) -> Summary:
    data = args.data or folder / "larger-street"
    if args.data is None:
        write_streets(data, scenes=1, frames=2, size=(180, 320))
    drives = open_drives(data)
    drive = drives[next(iter(drives))]
    middle = drive[len(drive) // 2]
    with gpu:
        reconstructor = Reconstructor.load(device=CUDA)
        call = partial(reconstructor, middle)
        return count(gpu, call, warm_up=call)


def main() -> None:
    jobs = {job.__name__: job for job in (reconstruction, training_bin, frame)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="by default all")
    parser.add_argument(
        "--data", type=Path, help="`frame` takes its first drive's middle; by default a generated street"
    )
    parser.add_argument("--bins-per-step", type=int, default=4)
    parser.add_argument("--recompute", action="store_true", help="train as a GPU of 24 GB does")
    parser.add_argument("--json", action="store_true", help="also the host syncs by line and the operations by file")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(jobs):
        parser.error(f"There is no job {unknown.pop()}. Choose from {', '.join(jobs)}.")

    results = {}
    gpu = SimulatedGpu(shapes_only=True)
    sampling._fused_on[CUDA.index] = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VGGD_HOME"] = folder
        if args.jobs != ["frame"]:
            paper.write_files(Path(folder))
        for name in args.jobs or jobs:
            gpu.shapes_only = name != "frame"
            results[name] = jobs[name](gpu, Path(folder), args)
    if args.json:
        print(json.dumps(results, indent=2))
        return
    print(f"| Job | {' | '.join(_COLUMNS.values())} |\n{'|---' * (1 + len(_COLUMNS))}|")
    for name, summary in results.items():
        print(f"| {name} | {' | '.join(f'{summary[column]:,}' for column in _COLUMNS)} |")


if __name__ == "__main__":
    main()
