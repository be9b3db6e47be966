"""One drive to files: its scene, its page and a video, and with held-out frames their scores and pictures."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from vggd_ns.data.frames import Drive, Frame
from vggd_ns.evaluation.drive import held_out_scores, rendered_and_real
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.pictures import sheets
from vggd_ns.pictures.video import video_writer
from vggd_ns.reconstruction.drive.frames import readable
from vggd_ns.reconstruction.drive.planning import held_out_frames
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.support.console import progress
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import write_json
from vggd_ns.support.outputs import replacing

CHECKPOINTS = ".vggd-checkpoints"
_TILE_SIDE = 640
_SHEET_FRAMES = 4
_ASIDE = 2.0
"""Metres to the left, from which the video's second picture is taken."""


@dataclass(frozen=True)
class DriveJob:
    steps: int | None = None
    hold_out: int | None = None
    lidar: bool = True
    exact: bool = False

    def __call__(
        self, reconstructor: Reconstructor, drive: Drive, output: Path, names: Sequence[str], overwrite: bool
    ) -> tuple[DriveScene, dict[str, dict[str, float]]]:
        """The scene as it was stored, and its scores. `names` are all files that such a job may write."""
        held_out = held_out_frames(len(drive), self.hold_out) if self.hold_out else range(0)
        scored = readable([drive[number] for number in held_out], lidar=False)
        if self.hold_out and not scored:
            raise VggdError(f"{drive.name} has no readable frame to hold out. Give more --frames, or no --hold-out.")
        device = reconstructor.network.device
        lpips = Lpips(device) if scored else None  # A download that fails should do so before the work.

        with replacing(output, names, overwrite) as folder:
            frames = [frame for number, frame in enumerate(drive) if number not in held_out]
            made = reconstructor.drive(
                frames, self.steps, lidar=self.lidar, checkpoints=output / CHECKPOINTS, name=drive.name
            )
            made.save(folder / "scene.vggd", self.exact)
            scene = DriveScene.load(folder / "scene.vggd", device)
            scene.save(folder / "scene.html")
            _write_video(scene, drive, folder / "drive.mp4")
            scores = {} if lpips is None else held_out_scores(scene, scored, lpips)
            if scores:
                numbers = [drive.start + number for number in held_out]
                write_json(folder / "scores.json", {"scene": drive.name, "held_out": numbers, "scores": scores})
                sheets.save(_comparison(scene, scored), folder / "comparison.png")
            stale = [name for name in names if not (folder / name).exists()]
        for name in stale:
            (output / name).unlink(missing_ok=True)
        shutil.rmtree(output / CHECKPOINTS, ignore_errors=True)
        return scene, scores


def _write_video(scene: DriveScene, drive: Drive, path: Path) -> None:
    """The first camera on the recorded path, and beside it."""
    with video_writer(path, drive.rate) as add:
        for time in progress(scene.recording.path.times.tolist(), "Filming"):
            camera = scene.recording.cameras(time)[0]
            zoom = min(_TILE_SIDE / max(camera.size), 1)
            camera = camera.resized(*(max(round(zoom * side), 1) for side in camera.size))
            aside = camera.shifted(_ASIDE * scene.recording.path.pose(time)[:3, 1])
            add(np.hstack(list(sheets.to_pixels(scene.render([camera, aside], time).rgb))))


def _comparison(scene: DriveScene, frames: Sequence[Frame]) -> sheets.Picture:
    """A row for each camera of a few frames: the photo, the render, and their difference."""
    rows = []
    for number in dict.fromkeys(np.linspace(0, len(frames) - 1, _SHEET_FRAMES).round().astype(int).tolist()):
        frame = frames[number].reduced(_TILE_SIDE)
        for name, (image, photo, valid) in zip(frame.names, rendered_and_real(scene, frame)):
            tiles = sheets.to_pixels(torch.cat([photo, image, 3 * (image - photo).abs() * valid]))
            caption = f"{name} at {frame.time - scene.span[0]:.1f} s: the photo, the render, and 3 x their difference"
            rows.append((caption, np.hstack(list(tiles))))
    return sheets.stack(rows)
