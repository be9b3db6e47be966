"""Open a generated set of each layout's real size: with no index, and again. It needs 2.5 million hard links.

    python -m benchmarks.sources [LAYOUT ...]

One scene is written in full, with tiny blank images, and the others are hard links to it. Opening is timed to the first
training bin's frames, in a new process, without the imports.

Waymo's segments are hard links to one of 198 frames. Each bag needs 10 GB of disk: 100 s of six cameras and a LiDAR
at 10 Hz. In both, photos are padded to a real length, and opening includes decoding the first frame's.
"""

import argparse
import os
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.index import measure
from tests.data import containers, layouts
from vggd_ns import open_drives

RING = {
    "front_center": (1.6, 0, 0),
    "front_left": (1.5, 0.2, 45),
    "front_right": (1.5, -0.2, -45),
    "side_left": (1.3, 0.28, 99),
    "side_right": (1.3, -0.28, -99),
    "rear_left": (1.1, 0.13, 153),
    "rear_right": (1.1, -0.13, -153),
}
SIX = {name.removesuffix("_center"): mounting for name, mounting in list(RING.items())[:6]}
SETS = {  # The writer, the written scene's folder, how many scenes, and each one's frames at 10 Hz.
    "kitti-raw": (layouts.write_kitti_raw, "*/*_sync", 151, 317),
    "kitti-odometry": (layouts.write_kitti_odometry, "sequences/00", 11, 2110),
    "pandaset": (partial(layouts.write_pandaset, rig=SIX), "000", 103, 80),
    "argoverse": (partial(layouts.write_argoverse, rig=RING), "val/log-0", 1000, 156),
}
OPEN = "Dataset(DataConfig(root)).for_training().split.frames_of(0)"
OPEN_CONTAINER = f"{OPEN}[0].images"
BAGS = ("bag", "mcap")
PHOTO_BYTES = {"waymo": 400_000, "bag": 1_670_000, "mcap": 1_670_000}


class BlankTrip(layouts.Trip):
    def photo(self, camera_to_world: np.ndarray, size: tuple[int, int] | None = None) -> Image.Image:
        return Image.new("L", (size or self.size)[::-1])

    def points(self, time: float) -> np.ndarray:
        return layouts.moved(np.mgrid[-10:10, -10:10, :1].reshape(3, -1).T, self.ego(time))


def generate(root: Path, layout: str) -> None:
    write, pattern, scenes, frames = SETS[layout]
    write(root, [BlankTrip(0, frames)])
    (first,) = root.glob(pattern)
    for number in range(1, scenes):
        name = f"{number:02d}" if layout != "kitti-raw" else first.name.replace("0000", f"{number:04d}")
        parent = root / "train" if layout == "argoverse" and number >= 150 else first.parent
        shutil.copytree(first, parent / name, copy_function=os.link)
        if layout == "kitti-odometry":
            os.link(root / "poses" / "00.txt", root / "poses" / f"{name}.txt")


def generate_containers(root: Path, layout: str) -> str:
    """Returns the set's size, in words."""
    frames = 198 if layout == "waymo" else 1000
    layouts.write_pandaset(root.with_name("drive"), [BlankTrip(0, frames)], rig=SIX)
    drive = open_drives(root.with_name("drive"), find_masks=False, odd_rig=True).choose(None)
    photo = root.with_name("photo.jpg")
    photo.write_bytes(drive[0].shots[0].path.read_bytes().ljust(PHOTO_BYTES[layout], b"\0"))
    padded = [replace(frame, shots=[replace(shot, path=photo) for shot in frame.shots]) for frame in drive]
    root.mkdir()
    if layout in BAGS:
        containers.write_bag(root / f"drive.{layout}", padded)
        return f"{sum(path.stat().st_size for path in root.rglob('*')) / 1e9:.1f} GB"
    first = containers.write_segment(root / "segment-0.tfrecord", padded)
    for number in range(1, 1000):
        os.link(first, root / f"segment-{number}.tfrecord")
    return "1000 segments"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=[*SETS, *PHOTO_BYTES])
    for layout in parser.parse_args().layouts:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder) / "set"
            if layout in SETS:
                generate(root, layout)
                size, job = f"{SETS[layout][2]} scenes", OPEN
            else:
                size, job = generate_containers(root, layout), OPEN_CONTAINER
            imports = "from vggd_ns.data.dataset import DataConfig, Dataset"
            for name in ("first", "again"):
                measure(f"{layout}, {size}, {name}", imports, job, root, Path(folder) / "home")


if __name__ == "__main__":
    main()
