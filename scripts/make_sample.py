"""Write the package's sample from PandaSet's sequence 002, in any layout.

python scripts/make_sample.py DATASET
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from vggd_ns import open_drives
from vggd_ns.data.frames import Frame
from vggd_ns.data.sources.locate import SAMPLE

FRAMES = range(59, 71)
LONGEST_SIDE = 640
MOST_POINTS = 32_000


def rounded(values: Tensor) -> list[Any]:
    return values.numpy().round(6).tolist()


def new_file(folder: Path, name: str) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def write_frame(frame: Frame, number: int, folder: Path, tracks: dict[str, int]) -> dict[str, Any]:
    """The frame's time is its sweep's, since the boxes are annotated on that."""
    sweep = frame.sweep
    assert sweep is not None and sweep.ego_to_world is not None
    cameras = {}
    for shot, camera, image in zip(frame.shots, frame.cameras, frame.images):
        name = f"{shot.channel}/{number:02d}.jpg"
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(new_file(folder, name), quality=92, optimize=True)
        cameras[shot.channel] = {
            "image": name,
            "time": shot.timestamp / 1e6,
            "intrinsics": rounded(camera.intrinsics[0]),
            "camera_to_world": rounded(camera.camera_to_world[0]),
        }

    points = sweep.points()
    chosen = np.random.default_rng(number).permutation(len(points))[:MOST_POINTS]
    name = f"lidar/{number:02d}.npy"
    np.save(new_file(folder, name), points[np.sort(chosen)].astype(np.float16))
    entry = {
        "time": sweep.timestamp / 1e6,
        "ego_to_world": rounded(sweep.ego_to_world),
        "cameras": cameras,
        "lidar": {"points": name, "lidar_to_world": rounded(sweep.lidar_to_world)},
    }
    if frame.key:
        entry["boxes"] = [
            {
                "track": tracks.setdefault(box.track, len(tracks)),
                "category": box.category,
                "box_to_world": rounded(box.box_to_world),
                "size": [round(side, 3) for side in box.size],
            }
            for box in frame.boxes
        ]
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--scene")
    parser.add_argument("--output", type=Path, default=SAMPLE)
    arguments = parser.parse_args()
    drive = open_drives(arguments.dataset, find_masks=False).choose(arguments.scene)
    frames = [drive[number].reduced(LONGEST_SIDE) for number in FRAMES]

    tracks: dict[str, int] = {}
    entries = [write_frame(frame, number, arguments.output, tracks) for number, frame in enumerate(frames)]
    lines = ",\n".join(map(json.dumps, entries))
    new_file(arguments.output, "drives.json").write_text(f'{{"sample": [\n{lines}\n]}}\n')
    for name, mask in zip(frames[0].names, frames[0].masks):
        if mask is not None:
            Image.fromarray(mask.numpy()).save(new_file(arguments.output, f"masks/{name}.png"))


if __name__ == "__main__":
    main()
