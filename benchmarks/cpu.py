"""The CPU figures of docs/performance.md, each beside its baseline. Run it on a quiet machine.

python benchmarks/cpu.py --kitti KITTI --nuscenes NUSCENES
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from vggd_ns import Gaussians, Reconstructor, open_drives, render
from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.loading import TrainingBins
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.geometry import Cameras, RigFrame
from vggd_ns.geometry.paths import motion
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.synthetic import Street
from vggd_ns.training.learner import Learner
from vggd_ns.training.recipes import lite

CPU = torch.device("cpu")


def seconds(*jobs: Callable[[], object], repeats: int = 7) -> list[float]:
    """Each job's median. They take turns, so that a change in the machine's speed hits all alike."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for job, seconds in zip(jobs, times):
            started = time.perf_counter()
            job()
            seconds.append(time.perf_counter() - started)
    return [statistics.median(seconds[1:]) for seconds in times]


def lpips_job(views: int, size: tuple[int, int]) -> Callable[[], object]:
    lpips, images, truth = Lpips(CPU), torch.rand(views, 3, *size, requires_grad=True), torch.rand(views, 3, *size)
    return lambda: lpips(images, truth).sum().backward()


def rasteriser(_: argparse.Namespace) -> None:
    """One Gaussian for each pixel of a generated street, at its exact depth, seen from 1.6 m further on."""
    street = Street(0)
    world = Cameras.cat([photo.camera for photo in street.record(0, (224, 400))[0]])
    colors, depth = (
        torch.from_numpy(np.stack(maps)).float() for maps in zip(*(street.see(world[n]) for n in range(6)))
    )
    cameras, depth = RigFrame.of(world).from_world(world), depth.clamp(max=200)
    sizes = (0.5 * depth / cameras.focal[:, :1, None].float()).reshape(-1, 1).repeat(1, 3)
    count, camera = len(sizes), cameras[0].transformed(motion(forward=1.6))
    one = Gaussians(
        cameras.unproject(depth).reshape(-1, 3),
        torch.randn(count, 4),
        sizes,
        torch.full((count,), 0.9),
        colors.reshape(-1, 3) / 255,
    )
    ten = Gaussians.cat([replace(one, means=one.means + sizes * torch.randn(count, 3)) for _ in range(10)])

    def job(gaussians: Gaussians, threads: int) -> Callable[[], object]:
        leaves = gaussians.map(lambda tensor: tensor.detach().requires_grad_())

        def run() -> None:
            torch.set_num_threads(threads)
            view = render(leaves, camera)
            torch.autograd.grad(view.rgb.sum() + view.depth.sum(), leaves.tensors)

        return run

    single, double, many, lpips = seconds(job(one, 1), job(one, 2), job(ten, 2), lpips_job(1, (224, 400)), repeats=11)
    print(
        f"Render of {count:,} Gaussians, forward and backward: {1000 * double:.0f} ms, "
        f"{double / lpips:.3f} of LPIPS ({lpips:.2f} s)"
    )
    print(f"  two threads are {single / double:.2f}x one; ten times the Gaussians costs {many / double:.1f}x")


def viewer(args: argparse.Namespace) -> None:
    frame = open_drives(args.nuscenes).choose(None)[0]
    scene = Reconstructor.load(device=CPU).scene(frame, detail=False)
    gaussians, camera = scene.gaussians[scene.gaussians.can_show()], scene.cameras[0].resized(288, 512)
    (each,) = seconds(lambda: render(gaussians, camera), repeats=30)
    print(f"Viewer frame of {len(gaussians):,} Gaussians at 288 x 512: {1 / each:.0f} a second")


def step(args: argparse.Namespace) -> None:
    recipe = lite()
    bins = TrainingBins(Dataset(DataConfig(args.kitti, resolution=(96, 320))).for_training(), recipe.augmentation, 0, 4)
    learner, steps = (
        Learner(Vggd.build(recipe.network, CPU), recipe.training, recipe.loss, recipe.steps),
        iter(range(100)),
    )
    ours, lpips = seconds(
        lambda: learner.step(n := next(steps), bins.take([n], [n + 1])), lpips_job(3, (96, 320)), repeats=15
    )
    print(
        f"vggd-lite step at 96 x 320, loading included: {ours:.2f} s, "
        f"{ours / lpips:.2f} of LPIPS on three views ({lpips:.2f} s)"
    )


def loading(args: argparse.Namespace) -> None:
    """Real photographs, which decode more slowly than the generated street: 18 of nuScenes', through our reader."""
    shots = [shot for drive in open_drives(args.nuscenes).values() for frame in drive for shot in frame.shots][:18]

    def ours() -> np.ndarray:
        return np.stack([read_image(shot, Window((224, 400))) for shot in shots])

    def whole() -> np.ndarray:
        return np.stack(
            [np.array(Image.open(shot.path).resize((400, 224), Image.Resampling.BICUBIC)) for shot in shots]
        )

    quick, slow = seconds(ours, whole)
    decibels = -10 * np.log10(np.square(ours() / 255 - whole() / 255).mean((1, 2, 3)).max())
    print(f"18 JPEGs: {1000 * quick:.0f} ms, {slow / quick:.1f}x a full decode; the worst is within {decibels:.1f} dB")


def memory(args: argparse.Namespace) -> None:
    bins, sizes = TrainingBins(Dataset(DataConfig(args.kitti)).for_training(), lite().augmentation, 0, 4), []
    for place in range(3 * len(bins.bins)):
        bins.take([place], [place + 1])
        if (place + 1) % len(bins.bins) == 0:
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    print("Memory after each of three epochs of loading:", ", ".join(f"{size:.0f} MB" for size in sizes))


def start(_: argparse.Namespace) -> None:
    def command(*arguments: str) -> Callable[[], object]:
        return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)

    hide = "import importlib.metadata as m, nerfstudio.plugins.registry as r;"
    hide += "r.entry_points = lambda group: m.EntryPoints();"
    train = "from nerfstudio.scripts.train import entrypoint; entrypoint()"
    with_us, without = seconds(
        command("-c", train, "--help"),
        command("-c", hide + train, "--help"),
        repeats=3,
    )
    print(
        f"ns-train --help: {with_us:.1f} s, {100 * (with_us / without - 1):+.0f}% against no plugin ({without:.1f} s)"
    )


def main() -> None:
    parts = {part.__name__: part for part in (rasteriser, viewer, step, loading, memory, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kitti", type=Path, required=True, help="KITTI drives in nuScenes' layout")
    parser.add_argument("--nuscenes", type=Path, required=True, help="nuScenes, with at least three frames")
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    args = parser.parse_args()
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
