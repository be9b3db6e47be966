"""The parts of gpu.py's report. Each prints Markdown, and exits with an error if it does not pass."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import paper
import seeded
import torch

from vggd_ns import Reconstructor, VggdError, open_drives, render
from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.loading import TrainingBins
from vggd_ns.metrics.perceptual import fetch_trunk
from vggd_ns.network import Vggd
from vggd_ns.network.attention import attention_kernel, require_attention
from vggd_ns.network.backbones.loading import default_weights
from vggd_ns.network.backbones.published import fetch_backbone
from vggd_ns.network.heads.sampling import try_fused_sampling
from vggd_ns.rendering import require_gsplat
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import exit_on_user_error
from vggd_ns.training.diagnostics import check_renderer, peak_gigabytes
from vggd_ns.training.learner import Learner
from vggd_ns.training.recipes import lite

Arguments = argparse.Namespace

_PACKAGES = ("vggd_ns", "torch", "gsplat", "triton", "nvidia-cuda-nvcc", "nerfstudio")
_REPEATS = 5
_BINS_PER_STEP = 4
_CURVES_AGREE_WITHIN = 0.15
"""In the mean loss of the last third. Rounding sends two runs different ways, so they never agree step by step."""


def first_gpu() -> torch.device:
    torch.backends.cudnn.benchmark = True  # as ns-train sets it
    return choose_device("cuda:0")


def prepare(args: Arguments) -> None:
    paper.write_files(args.folder)
    seeded.write(args.folder / "dino.safetensors", seeded.tiny_dino_shapes() if args.small else seeded.dino_shapes())
    _dataset(args)  # It is indexed once.
    print(f"- {platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"- {', '.join(map(_version, _PACKAGES))}, CUDA {torch.version.cuda}")
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total,compute_cap", "--format=csv,noheader"]
    try:
        print("- " + "; ".join(subprocess.run(query, capture_output=True, text=True).stdout.splitlines()))
    except OSError:
        print("- There is no nvidia-smi.")
    print(f"- In use: {torch.cuda.get_device_name(first_gpu())}")


def _version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


def build(args: Arguments) -> None:
    require_gsplat(first_gpu())
    print(check_renderer(first_gpu()))


def _dataset(args: Arguments) -> Dataset:
    pixels = 16 * 32 if args.small else lite().pixels
    return Dataset(DataConfig(args.data or args.folder / "street", default_pixels=pixels))


def _losses(args: Arguments, device: torch.device) -> list[float]:
    recipe = lite()
    try:
        recipe.network.backbone.weights = str(fetch_backbone(default_weights(recipe.network.backbone)))
        fetch_trunk()
        weights = "the published weights"
    except VggdError:
        recipe.network.backbone.weights = str(args.folder / "dino.safetensors")
        os.environ["VGGD_VGG16"] = str(args.folder / "vgg.safetensors")
        weights = "seeded weights, since `vggd setup --method vggd-lite` has not fetched the published ones"
    learner = Learner(Vggd.build(recipe.network, device), recipe.training, recipe.loss, args.steps)
    bins = TrainingBins(_dataset(args).for_training(), recipe.augmentation, seed=0, workers=2, device=device)
    started = time.perf_counter()
    reports = [learner.step(step, bins.take([step], [step + 1, step + 2])) for step in range(args.steps)]
    pace = (time.perf_counter() - started) / args.steps
    data = args.data.name if args.data else "a generated street (give --data for a real drive)"
    print(f"{args.steps} steps on {data}, with {weights}: {pace:.3f} s a step.")
    if learner.non_finite:
        raise VggdError(f"{learner.non_finite} steps were not finite.")
    return [sum(report.terms.values()) for report in reports]


def curve_on_cpu(args: Arguments) -> None:
    (args.folder / "curve.json").write_text(json.dumps(_losses(args, torch.device("cpu"))))


def curve(args: Arguments) -> None:
    on_gpu = _losses(args, first_gpu())
    path = args.folder / "curve.json"
    on_cpu = json.loads(path.read_text()) if path.exists() else [float("nan")] * len(on_gpu)
    span = max(args.steps // 10, 1)
    print("\n| Steps | Loss on the CPU | On the GPU |\n|---|---|---|")
    for first in range(0, args.steps, span):
        cpu, gpu = (statistics.fmean(losses[first : first + span]) for losses in (on_cpu, on_gpu))
        print(f"| {first + 1} to {min(first + span, args.steps)} | {cpu:.4f} | {gpu:.4f} |")
    cpu, gpu = (statistics.fmean(losses[-max(args.steps // 3, 1) :]) for losses in (on_cpu, on_gpu))
    if not abs(gpu / cpu - 1) < _CURVES_AGREE_WITHIN:
        raise VggdError(f"Over the last third, the GPU's loss is {gpu:.4f} and the CPU's {cpu:.4f}.")


class Bench:
    """The paper's network on the GPU, and the calls that are timed."""

    def __init__(self, args: Arguments, compiled: bool = False) -> None:
        self.device = first_gpu()
        self.fused = try_fused_sampling(self.device)
        self.inputs = paper.read_inputs(args.folder, args.small)
        self.network = paper.network_on(self.device, args.small)
        self.reconstructor = paper.reconstructor_of(self.network, args.small)
        self.learner = paper.learner_of(self.network, args.folder, args.small)
        self.learner.config.bins_per_step = _BINS_PER_STEP
        self.failures: list[str] = []
        if compiled:
            self.network.compile_stages(fullgraph=True)

    def reconstruct(self, detail: bool = False, lidar: bool = False) -> object:
        if self.network.training:
            self.network.eval()
        points = self.inputs.points if lidar else None
        return self.reconstructor(self.inputs.images, self.inputs.cameras, points=points, detail=detail)

    def train(self) -> None:
        self.learner.step(0, [self.inputs.bin] * _BINS_PER_STEP)
        if self.learner.non_finite_in_a_row:
            raise VggdError("The step was not finite.")

    def row(self, name: str, job: Callable[[], object], repeats: int = 1) -> None:
        """The median of synchronised runs, over the `repeats` in each. Two more go first, to tune and capture."""
        seconds = []
        try:
            for number in range(2 + _REPEATS):
                if number == 1:
                    torch.cuda.empty_cache()
                    torch.cuda.reset_peak_memory_stats(self.device)
                started = time.perf_counter()
                job()
                torch.cuda.synchronize(self.device)
                seconds.append(time.perf_counter() - started)
        except Exception as error:
            self.failures.append(f"{name}: {type(error).__name__}: {str(error)[:600]}")
            print(f"| {name} | failed | |")
            return
        print(f"| {name} | {1000 * statistics.median(seconds[2:]) / repeats:.1f} | {peak_gigabytes(self.device):.1f} |")

    def begin(self) -> None:
        dtype = self.network.config.dtype(self.device)
        print(f"Seeded weights, {dtype}, {'the Triton kernel' if self.fused else 'grid_sample'}.\n")
        print("| Call | ms | Peak GB |\n|---|---|---|")
        self.row("Six 1600 x 900 images, `detail=False` (goal: 95 ms, and 65 compiled)", self.reconstruct)

    def end(self) -> None:
        if self.failures:
            raise VggdError("\n".join(self.failures))


def timings(args: Arguments) -> None:
    bench = Bench(args)
    bench.begin()
    bench.row("With `points`", lambda: bench.reconstruct(lidar=True))
    bench.row("With `detail=True`", lambda: bench.reconstruct(detail=True))
    bench.row("With both", lambda: bench.reconstruct(detail=True, lidar=True))
    _bundled_row(bench, args)
    bench.network.memory.cuda_graphs = False
    bench.row("Six images without CUDA graphs", bench.reconstruct)
    bench.network.memory.cuda_graphs = True
    _stage_rows(bench)
    bench.row("A training bin (goal: 300 ms)", bench.train, _BINS_PER_STEP)
    by_default, bench.network.memory.recompute = bench.network.memory.recompute, True
    bench.row("A training bin that recomputes, as on a GPU of 24 GB", bench.train, _BINS_PER_STEP)
    bench.network.memory.recompute = by_default
    for kernel in ("flash", "cudnn", "efficient"):
        try:
            require_attention(kernel, bench.device, bench.network.config.dtype(bench.device))
        except VggdError:
            print(f"| {kernel} attention | not on this GPU or torch | |")
            continue
        bench.network.release_graphs()  # A graph keeps the kernel that it was captured with.
        with attention_kernel(kernel):
            bench.row(f"Six images, {kernel} attention", bench.reconstruct)
            bench.row(f"A training bin, {kernel} attention", bench.train, _BINS_PER_STEP)
    bench.end()


def _bundled_row(bench: Bench, args: Arguments) -> None:
    name = "The bundled model on a frame with LiDAR and detail (goal: 200 ms)"
    try:
        reconstructor = Reconstructor.load(device=bench.device)
    except VggdError:
        print(f"| {name} | not run: `vggd setup` has not fetched its backbone | |")
        return
    drives = open_drives(args.data or args.folder / "street")
    drive = drives[next(iter(drives))]
    bench.row(name, partial(reconstructor, drive[len(drive) // 2]))


@torch.no_grad()
def _stage_rows(bench: Bench) -> None:
    network = bench.network.eval()
    views = bench.inputs.bin.context.to(bench.device)
    with network.autocast():
        tokens = network.backbone(views.images, 1)
        depth, features = network.neck(tokens, views.images, views.cameras)
        bench.row("The backbone alone", lambda: network.backbone(views.images, 1))
        bench.row("The neck", lambda: network.neck(tokens, views.images, views.cameras))
        bench.row("The pixel head", lambda: network.pixel_head(features, depth, views))
        bench.row("The volume head", lambda: network.volume_head(features, depth, views))
    gaussians = network(views).gaussians()
    bench.row(f"Rendering {len(gaussians):,} Gaussians into six views", lambda: render(gaussians, views.cameras))


def compile_inference(args: Arguments) -> None:
    """This fills torch's cache while gsplat builds."""
    Bench(args, compiled=True).reconstruct()
    print("Each stage is one graph.")


def compile_training(args: Arguments) -> None:
    bench = Bench(args, compiled=True)
    network, context = bench.network.train(), bench.inputs.bin.context
    scene = network(context, encoding=next(network.encode([context] * _BINS_PER_STEP)))
    sum(tensor.mean() for tensor in (scene.depth, *scene.gaussians().tensors)).backward()
    print("Each stage is one graph.")


def compiled_timings(args: Arguments) -> None:
    bench = Bench(args, compiled=True)
    bench.begin()
    bench.row("A training bin (goal: 220 ms)", bench.train, _BINS_PER_STEP)
    bench.end()


def profile(args: Arguments) -> None:
    bench = Bench(args)
    for job in (bench.reconstruct, bench.train):
        job()
        job()
        with torch.profiler.profile() as recorded:
            job()
        table = recorded.key_averages().table(sort_by="self_cuda_time_total", row_limit=40, max_name_column_width=70)
        print(f"```\n{table}\n```")


@exit_on_user_error()
def main() -> None:
    parts = (
        prepare,
        build,
        curve_on_cpu,
        curve,
        timings,
        compile_inference,
        compile_training,
        compiled_timings,
        profile,
    )
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=by_name)
    parser.add_argument("folder", type=Path, help="which the parts share; `prepare` fills it")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    by_name[args.part](args)


if __name__ == "__main__":
    main()
