"""Time and memory of using a model, through the API and the commands. Run it on a quiet machine.

python benchmarks/use.py --nuscenes NUSCENES
"""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
import tyro

from vggd_ns import Cameras, Reconstructor, open_drives
from vggd_ns.cli.main import COMMANDS
from vggd_ns.data.frames import Frame
from vggd_ns.geometry.paths import motion
from vggd_ns.reconstruction.inputs import FrameInputs


def seconds(job: Callable[[], object], repeats: int) -> float:
    """The best of some runs, after one that is not counted."""
    job()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return min(times)


def peak() -> str:
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"


def frame_with_lidar(data: Path) -> Frame:
    return next(drive[0] for drive in open_drives(data).values() if drive[0].sweep is not None)


def six_photos(data: Path) -> None:
    frame, reconstructor = frame_with_lidar(data), Reconstructor.load()
    images, cameras = torch.stack(frame.images), Cameras.cat(frame.cameras)
    plain = seconds(lambda: reconstructor(images, cameras, detail=False), 3)
    print(f"Six photos, detail=False: {plain:.2f} s, {peak()}")

    inputs = FrameInputs.of_frame(frame, reconstructor.working_size(frame.cameras))
    assert frame.points is not None
    sweep = frame.points[torch.randint(len(frame.points), (100_000,))] + 0.03 * torch.randn(100_000, 3)
    predicted = reconstructor.predict(inputs)
    network = seconds(lambda: reconstructor.predict(inputs), 3)
    lidar = seconds(lambda: reconstructor.rgbd(replace(inputs, points=sweep), predicted), 3)
    print(f"Checking and completing 100,000 returns: {lidar:.2f} s, {lidar / network:.2f} of the network's pass")

    whole = seconds(lambda: reconstructor(images, cameras, points=frame.points), 1)
    print(f"Six photos with LiDAR and detail: {whole:.1f} s, {whole / plain:.0f}x detail=False, {peak()}")


def twelve_8k(data: Path) -> None:
    frame, size = frame_with_lidar(data), (4320, 7680)
    images = [torch.nn.functional.interpolate(image[None], size, mode="bilinear")[0] for image in frame.images * 2]
    cameras = Cameras.cat(frame.cameras).resized(*size)
    cameras = cameras.shifted(-cameras.positions.mean(0))
    cameras = Cameras.cat([cameras, cameras.transformed(motion(yaw=25))])
    reconstructor, started = Reconstructor.load(), time.perf_counter()
    count = len(reconstructor(images, cameras))
    print(f"Twelve 8K photos: {time.perf_counter() - started:.1f} s, {count:,} Gaussians, {peak()} with the photos")


def command(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "vggd_ns.cli", *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - started


def main(nuscenes: Path) -> None:
    for part in (six_photos, twelve_8k):  # Each in a process of its own, for its own peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(part, nuscenes).result()
    helps = {name: command(name, "--help") for name in COMMANDS}
    print(f"The slowest --help: {max(helps.values()):.2f} s ({max(helps, key=helps.__getitem__)})")
    with tempfile.TemporaryDirectory() as folder:
        for flags in ([], ["--no-detail"]):
            took = command("reconstruct", "--data", nuscenes, "--output", folder, "--overwrite", *flags)
            print(f"vggd reconstruct {' '.join(flags)}: {took:.0f} s")


if __name__ == "__main__":
    tyro.cli(main)
