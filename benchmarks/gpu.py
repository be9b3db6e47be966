"""Time and memory of vggd at the paper's size, with seeded weights. It needs no nerfstudio, dataset or download.

python benchmarks/gpu.py
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import seeded
import torch

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.street import write_streets
from vggd_ns.geometry import Bin
from vggd_ns.network import Vggd
from vggd_ns.rendering import render, require_gsplat
from vggd_ns.support.devices import choose_device
from vggd_ns.training.diagnostics import MIN_AGREEMENT, peak_gigabytes, renderer_agreement
from vggd_ns.training.learner import Learner
from vggd_ns.training.recipes import Recipe


def prepare(folder: Path, small: bool, device: torch.device) -> tuple[Learner, Bin]:
    """The paper's recipe, one bin a step, and a bin of the generated street."""
    recipe, size = Recipe(), (32, 56) if small else (224, 400)
    recipe.training.bins_per_step, network = 1, recipe.network
    network.backbone.weights = str(seeded.write(folder / "vggt.safetensors", seeded.vggt_shapes(tiny=small)))
    os.environ["VGGD_VGG16"] = str(seeded.write(folder / "vgg.safetensors", seeded.vgg_shapes()))
    os.environ["VGGD_HOME"] = str(folder)
    if small:
        network.neck.level_widths, network.neck.fused_width, network.pixel.widths = (8, 8, 8, 8), 16, (8, 8, 16, 16)
        network.volume.grid, network.volume.width = (8, 8, 2), 16
    write_streets(folder / "street", scenes=1, frames=8, size=size)
    bin = Dataset(DataConfig(folder / "street", resolution=size)).for_training().load(0).to(device)
    return Learner(Vggd.build(network, device), recipe.training, recipe.loss, recipe.steps), bin


def measure(name: str, job: Callable[[], object], device: torch.device, repeats: int) -> None:
    """The median of synchronised runs. On a GPU, three more go first, to compile and tune."""
    on_gpu, seconds = device.type == "cuda", []
    for number in range(-3 * on_gpu, repeats):
        if on_gpu and number == -1:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
        started = time.perf_counter()
        job()
        if on_gpu:
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - started)
    print(f"| {name} | {1000 * statistics.median(seconds[-repeats:]):.1f} | {peak_gigabytes(device):.1f} |", flush=True)


def stages(learner: Learner, bin: Bin, repeats: int) -> None:
    network, views, device = learner.network.eval(), bin.context, learner.network.device
    print("| Stage | ms | Peak GB |\n|---|---|---|")
    with torch.no_grad():
        with network.autocast():
            tokens = network.backbone(views.images, 1)
            depth, features = network.neck(tokens, views.images, views.cameras)
            measure("backbone", lambda: network.backbone(views.images, 1), device, repeats)
            measure("neck", lambda: network.neck(tokens, views.images, views.cameras), device, repeats)
            measure("pixel head", lambda: network.pixel_head(features, depth, views), device, repeats)
            measure("volume head", lambda: network.volume_head(features, depth, views), device, repeats)
        gaussians = network(views).gaussians()
        measure(f"six images to {len(gaussians):,} Gaussians", lambda: network(views).gaussians(), device, repeats)
        measure("render six views", lambda: render(gaussians, views.cameras), device, repeats)
    measure("training step of one bin", lambda: learner.step(0, [bin]), device, repeats)
    if learner.non_finite:
        raise SystemExit("A training step was not finite.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a tiny network, to try the script on a CPU")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--profile", action="store_true", help="also list the costliest operations")
    args, device = parser.parse_args(), choose_device()
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # as ns-train sets it
        require_gsplat(device)
        decibels, error = renderer_agreement(device)
        print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
        print(f"gsplat against the CPU rasteriser: {decibels:.1f} dB, gradients within {error:.1e}")
        if decibels < MIN_AGREEMENT:
            raise SystemExit("gsplat draws wrongly on this GPU.")
    else:
        print("No GPU: gsplat is not checked, and memory is the process's peak so far.")
    with tempfile.TemporaryDirectory() as folder:
        learner, bin = prepare(Path(folder), args.small, device)
    stages(learner, bin, args.repeats)
    if args.profile:
        for job in (torch.no_grad()(lambda: learner.network.eval()(bin.context)), lambda: learner.step(0, [bin])):
            with torch.profiler.profile() as profile:
                job()
            order = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
            print(profile.key_averages().table(sort_by=order, row_limit=45, max_name_column_width=70))


if __name__ == "__main__":
    main()
