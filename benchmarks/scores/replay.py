"""Score replay's masks and its fisheye on generated streets. docs/replay.md has the figures.

python benchmarks/scores/replay.py unseen                   # from 1 m higher: does unseen/ mark what is wrong?
python benchmarks/scores/replay.py fisheye --seeds 5 6 7    # a 190 degree fisheye against a pinhole at the same place
"""

import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from jaxtyping import Bool, Float
from PIL import Image
from torch import Tensor

from vggd_ns import open_drives
from vggd_ns.cli.scenes import replay
from vggd_ns.data.sensors.masks import UNSEEN, beside
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import FACING_FORWARD, OPENGL_FLIP, motion
from vggd_ns.reconstruction.ibr.lenses import LensWarp
from vggd_ns.synthetic import Street, write_streets

Errors = tuple[str, Float[Tensor, "3 height width"], Bool[Tensor, "height width"]]

WRONG = 0.15
"""In any of a pixel's channels."""


def errors(output: Path, street: Street) -> Iterator[Errors]:
    """Each written picture's camera, its difference from the truth, and its mask."""

    def see(camera: Cameras) -> Tensor:
        return torch.from_numpy(street.see(camera)[0]).permute(2, 0, 1) / 255

    for frame in open_drives(output, find_masks=False).choose(None):
        for shot in frame.shots:
            warp = shot.lens and LensWarp.of(shot.camera, shot.lens)
            truth = warp.gather([see(face) for face in warp.cameras], "bicubic") if warp else see(shot.camera)
            written = torch.from_numpy(np.array(Image.open(shot.path))).permute(2, 0, 1) / 255
            mask = np.array(Image.open(output / beside(shot.path.relative_to(output), UNSEEN))) > 0
            yield shot.channel, (written - truth).abs(), torch.from_numpy(mask)


def unseen(data: Path, output: Path, street: Street) -> Float[np.ndarray, "2 2"]:
    """The flagged pixels and all pixels, among the wrong ones and among the rest."""
    replay.run(data, output, up=1.0, key_frames=True)
    counts = np.zeros((2, 2))
    for _, error, flagged in errors(output, street):
        wrong = error.amax(0) > WRONG
        counts += [[int((flagged & kind).sum()), int(kind.sum())] for kind in (wrong, ~wrong)]
    return counts


def fisheye(data: Path, output: Path, street: Street) -> Float[np.ndarray, "2 2"]:
    """The fisheye's PSNR and the pinhole's, over the whole pictures and outside their masks."""
    pose = motion(2.0, 0, 1.52) @ FACING_FORWARD @ OPENGL_FLIP
    lenses = {"fisheye": ("OPENCV_FISHEYE", 400 / math.radians(190)), "pinhole": ("OPENCV", 316)}
    shared = {"w": 400, "h": 225, "cx": 200, "cy": 112.5, "transform_matrix": pose.tolist()}
    cameras = [
        shared | {"file_path": f"{name}.jpg", "camera_model": model, "fl_x": focal, "fl_y": focal}
        for name, (model, focal) in lenses.items()
    ]
    rig = data / "rig.json"
    rig.write_text(json.dumps({"frames": cameras}))
    replay.run(data, output, rig=rig, key_frames=True)
    scores = {name: [] for name in lenses}
    for name, error, flagged in errors(output, street):
        scores[name].append([-10 * math.log10(part.square().mean()) for part in (error, error[:, ~flagged])])
    return np.array([np.mean(found, axis=0) for found in scores.values()])


def main(
    what: tyro.conf.Positional[list[Literal["unseen", "fisheye"]]], seeds: tuple[int, ...] = tuple(range(5, 15))
) -> None:
    def report(name: str, kind: str, found: Float[np.ndarray, "street 2 2"]) -> None:
        if kind == "unseen":
            wrong, rest = np.divide(*found.sum(0).T)
            print(f"{name}: unseen/ covers {wrong:.1%} of the wrong pixels, and {rest:.1%} of the rest", flush=True)
        else:
            whole, unflagged = (f"{ours:.1f} dB against {pinhole:.1f}" for ours, pinhole in found.mean(0).T)
            print(f"{name}: the fisheye scores {whole}; outside the masks, {unflagged}", flush=True)

    results = {kind: [] for kind in what}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            write_streets(data := Path(folder, "street"), scenes=1, frames=25, seed=seed)
            for kind, found in results.items():
                found.append({"unseen": unseen, "fisheye": fisheye}[kind](data, Path(folder, kind), Street(seed)))
                report(f"Street {seed}", kind, np.array(found[-1:]))
    for kind, found in results.items():
        report("All", kind, np.array(found))


if __name__ == "__main__":
    tyro.cli(main)
