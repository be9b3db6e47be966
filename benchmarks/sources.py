"""Open a generated set of each layout's real size: with no index, and again. It needs 2.5 million hard links.

    python -m benchmarks.sources [LAYOUT ...]

One scene is written in full, with tiny blank images, and the others are hard links to it. Opening is timed to the first
training bin's frames, in a new process, without the imports.
"""

import argparse
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.index import measure
from tests.data import layouts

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=list(SETS))
    for layout in parser.parse_args().layouts:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder) / "set"
            generate(root, layout)
            for name in ("first", "again"):
                label = f"{layout}, {SETS[layout][2]} scenes, {name}"
                measure(
                    label, "from vggd_ns.data.dataset import DataConfig, Dataset", OPEN, root, Path(folder) / "home"
                )


if __name__ == "__main__":
    main()
