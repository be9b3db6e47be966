"""One replayed frame's files."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vggd_ns.data.frames import Frame
from vggd_ns.data.records import Box
from vggd_ns.data.sources.nuscenes.writer import save_image, save_points
from vggd_ns.export.replay.plan import Plan, Target
from vggd_ns.geometry.resizing import resized_image, resized_mask
from vggd_ns.metrics.scores import psnr
from vggd_ns.pictures.sheets import to_pixels
from vggd_ns.reconstruction.ibr.renderer import NovelView
from vggd_ns.reconstruction.motion import in_box
from vggd_ns.support.files import atomic

DEPTH_UNITS = 256
"""Steps of a 16-bit depth image in a metre."""


@dataclass
class Written:
    """One line of the journal."""

    number: int
    files: list[str]
    unseen: list[float]
    """Each camera's share."""
    psnr: float | None
    """Against the recorded images, where the cameras have not moved."""
    returns: list[int]
    """In each box, where the tables are made anew."""


def pictures_of(target: Target) -> list[str]:
    """The names of its image, depth map and mask."""
    return [target.filename, target.beside("depth"), target.beside("unseen")]


def files_of(plan: Plan, scene: str, frame: Frame) -> list[str]:
    """All that `write_frame` writes."""
    sweeps = [] if plan.keeps_tables or frame.points is None else [plan.sweep_name(scene, frame)]
    return [name for target in plan.targets(scene, frame) for name in pictures_of(target)] + sweeps


def write_frame(
    folder: Path, plan: Plan, scene: str, number: int, frame: Frame, novel_views: Iterable[tuple[Target, NovelView]]
) -> Written:
    files, unseen, decibels = [], [], []
    for view, (target, novel) in enumerate(novel_views):
        names = pictures_of(target)
        depth = (novel.depth * DEPTH_UNITS).round().cpu().numpy()
        with atomic(folder / names[0]) as path:
            save_image(to_pixels(novel.rgb[None])[0], path)
        with atomic(folder / names[1]) as path:
            Image.fromarray((depth * ((depth > 0) & (depth < 2**16))).astype(np.uint16)).save(path, compress_level=1)
        with atomic(folder / names[2]) as path:
            Image.fromarray(255 * novel.unseen.cpu().numpy().astype(np.uint8)).save(path)
        files += names
        unseen.append(float(novel.unseen.float().mean()))
        if plan.unmoved and target.lens is None:
            decibels.append(_psnr_of_file(folder / names[0], frame, view))

    returns = []
    if not plan.keeps_tables:
        if frame.sweep is not None and frame.points is not None:
            files.append(plan.sweep_name(scene, frame))
            with atomic(folder / files[-1]) as path:
                save_points(frame.sweep.points(), path)
        returns = [_returns_in(box, frame) for box in frame.boxes] if frame.key else []
    return Written(number, files, unseen, sum(decibels) / len(decibels) if decibels else None, returns)


def _psnr_of_file(path: Path, frame: Frame, view: int) -> float:
    with Image.open(path) as image:
        written = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
    size = (written.shape[1], written.shape[2])
    mask = frame.masks[view]
    valid = torch.ones(size, dtype=torch.bool) if mask is None else resized_mask(mask, size)
    return float(psnr(written[None], resized_image(frame.images[view], size)[None], valid[None]))


def _returns_in(box: Box, frame: Frame) -> int:
    return 0 if frame.points is None else int(in_box(frame.points, box).sum())
