"""The figures of docs/drives.md that `vggd reconstruct --frames : --hold-out 8` does not print.

python -m benchmarks.drive actors street/scene.vggd pandaset    inside the moving boxes, with and without actors
python -m benchmarks.drive lanes FOLDER --seeds 5 6 7           a lane change on generated streets, against the truth
python -m benchmarks.drive length FOLDER                        time and memory of a drive, and of one ten times as long
python -m benchmarks.drive splatfacto FOLDER pandaset           both methods on one split; it needs a GPU
"""

import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import tyro
from PIL import Image

from vggd_ns import Cameras, DriveScene, Reconstructor, VggdError, open_drives
from vggd_ns.data.frames import Drive
from vggd_ns.evaluation.drive import rendered_and_real, view_scores
from vggd_ns.export.handoff import training_commands, write_drive
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.metrics.scores import psnr
from vggd_ns.reconstruction.drive.planning import held_out_frames
from vggd_ns.reconstruction.motion import MotionMasks, in_box
from vggd_ns.support.errors import exit_on_user_error
from vggd_ns.synthetic import TrafficStreet

HOLD_OUT = 8
_LANE = 3.5
_CLEARANCE = 0.5
"""Metres. A rig that is nearer to another car's box would have hit it."""


def _timed(*command: object) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the peak of resident gigabytes."""
    started, process = time.perf_counter(), subprocess.Popen(list(map(str, command)))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise VggdError(f"{command[0]} failed.")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def _reconstruct(data: Path, output: Path, *flags: object) -> tuple[float, float, float]:
    return _timed(sys.executable, "-m", "vggd_ns.cli", "reconstruct", "--data", data, "--output", output, *flags)


def _generated(street: TrafficStreet, folder: Path, size: tuple[int, int]) -> Drive:
    return open_drives(folder, find_masks=False).choose(None) if folder.exists() else street.write(folder, size)


def actors(path: Path, data: Path, /) -> None:
    scene = DriveScene.load(path)
    drive, moving = open_drives(data)[scene.name], [name for name, actor in scene.actors.items() if actor.moves]
    errors = {"with actors": [], "without": []}
    for frame in (drive[number] for number in held_out_frames(len(drive), HOLD_OUT)):
        rig, boxes = frame.rig_frame(), [box for box in frame.boxes if box.track in moving]
        for found, shown in zip(errors.values(), (scene, scene.without(*moving))):
            for camera, (image, photo, valid) in zip(frame.cameras, rendered_and_real(shown, frame)):
                inside = MotionMasks(box_margin=0).in_boxes(
                    boxes, rig, rig.from_world(camera), torch.zeros(valid.shape)
                )
                found.append((image - photo).square().mean(1)[inside & valid])
    for name, found in errors.items():
        print(f"{name}: {-10 * torch.cat(found).mean().log10():.2f} dB")


def lanes(folder: Path, /, seeds: tuple[int, ...] = (5, 6, 7), model: str = "bundled") -> None:
    for seed in seeds:
        street, path = TrafficStreet(seed), folder / f"traffic-{seed}.vggd"
        drive = _generated(street, folder / street.name, (144, 256))
        held_out = held_out_frames(len(drive), HOLD_OUT)
        if not path.exists():
            frames = [frame for number, frame in enumerate(drive) if number not in held_out]
            Reconstructor.load(model).drive(frames, name=drive.name).save(path)
        scene, scores = DriveScene.load(path), {0.0: [], _LANE: []}
        for frame in (drive[number] for number in held_out):
            for left, found in scores.items():
                cameras = Cameras.cat(frame.cameras).shifted(left * street.pose(frame.time)[:3, 1])
                if not any(in_box(cameras.positions, box, _CLEARANCE).any() for box in street.boxes(frame.time)):
                    truth, image = street.truth(cameras, frame.time).rgb, scene.render(cameras, frame.time).rgb
                    found += psnr(image, truth, torch.ones_like(truth[:, 0], dtype=torch.bool)).tolist()
        rows = (
            f"{left} m left, {fmean(found):.2f} dB on {len(found)} views" for left, found in scores.items() if found
        )
        print(f"{street.name}: {'; '.join(rows)}", flush=True)


def length(folder: Path, /, frames: int = 80, steps_per_frame: int = 10) -> None:
    """One small camera."""
    street = TrafficStreet(5, 10 * frames)
    drive = _generated(street, folder / "long", (54, 96))
    flags = ["--cameras", drive[0].names[0], "--no-find-masks", "--overwrite"]
    results = [
        _reconstruct(
            folder / "long", folder / "scene", *flags, "--frames", f":{count}", "--steps", steps_per_frame * count
        )
        for count in (frames, 10 * frames)
    ]
    for name, short, long in zip(("seconds", "CPU seconds", "gigabytes"), *results):
        print(f"{name}: {short:.2f} and {long:.2f}, {long / short:.2f} times")


def splatfacto(folder: Path, data: Path, /) -> None:
    """Its time is that of ns-train, and ours that of the whole command, with its scoring and its files."""
    if not torch.cuda.is_available():
        raise VggdError("splatfacto needs a GPU.")
    seconds = _reconstruct(data, folder / "ours", "--frames", ":", "--hold-out", HOLD_OUT)[0]
    print("ours", f"{seconds:.0f} s", json.loads((folder / "ours" / "scores.json").read_text())["scores"]["mean"])

    # Without boxes the export masks no car, so that splatfacto learns from every pixel that ours does.
    drive, export, run = open_drives(data).choose(None), folder / "export", folder / "drive" / "splatfacto" / "run"
    unboxed = replace(drive, frame=lambda number: replace(drive.frame(number), read_boxes=list))
    export.mkdir()
    summary = write_drive(unboxed, Reconstructor.load(), export, 1, HOLD_OUT, 1_000_000)
    program, method, *flags = shlex.split(training_commands(export, summary.extent)[0])
    place = ["--output-dir", folder, "--experiment-name", "drive", "--timestamp", "run", "--vis", "tensorboard"]
    seconds = _timed(program, method, *place, *flags)[0]
    renders = ["--split", "test", "--rendered-output-names", "rgb", "--image-format", "png"]
    _timed("ns-render", "dataset", "--load-config", run / "config.yml", "--output-path", folder / "renders", *renders)

    names = iter(json.loads((export / "transforms.json").read_text())["test_filenames"])
    pictures = {path.stem: path for path in (folder / "renders").rglob("*.png")}
    lpips, rows = Lpips(torch.device("cpu")), []
    for frame in (drive[number] for number in held_out_frames(len(drive), HOLD_OUT)):
        for photo, mask in zip(frame.images, frame.masks):
            image = torch.from_numpy(np.array(Image.open(pictures[Path(next(names)).stem]))).permute(2, 0, 1)
            valid = torch.ones_like(photo[0], dtype=torch.bool) if mask is None else mask
            rows.append(view_scores(image[None] / 255, photo[None] / 255, valid[None], lpips))
    print("splatfacto", f"{seconds:.0f} s", {key: fmean(row[key] for row in rows) for key in rows[0]})


if __name__ == "__main__":
    with exit_on_user_error():
        jobs = {job.__name__: job for job in (actors, lanes, length, splatfacto)}
        tyro.extras.subcommand_cli_from_dict(jobs, description=__doc__)
