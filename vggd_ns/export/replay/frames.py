"""One replayed frame's files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float64, Int64
from PIL import Image
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.sources.nuscenes.writer import lidar_bytes, save_image
from vggd_ns.export.replay.labels import Label, Labeller
from vggd_ns.export.replay.lidar import remounted
from vggd_ns.export.replay.plan import Plan, Target
from vggd_ns.geometry.resizing import resized_image, resized_mask
from vggd_ns.metrics.scores import psnr
from vggd_ns.pictures.sheets import to_pixels
from vggd_ns.reconstruction.ibr.renderer import NovelView
from vggd_ns.support.console import say
from vggd_ns.support.errors import BadFileError
from vggd_ns.support.files import atomic

DEPTH_UNITS = 256
"""Steps of a 16-bit depth image in a metre."""


@dataclass
class Written:
    """One line of the journal."""

    number: int
    files: list[str] = field(default_factory=list)
    unseen: list[float] = field(default_factory=list)
    """Each camera's share that is unseen or damaged."""
    psnr: float | None = None
    """Against the recorded images, where the cameras have not moved."""
    labels: list[Label] | None = None
    """A key frame's."""

    @property
    def is_drawn(self) -> bool:
        """If not, it has only its LiDAR."""
        return bool(self.unseen)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledView(NovelView):
    instances: Int64[Tensor, "height width"]
    """Each pixel's actor, as `Plan.mask_values` counts them, or 0."""


def pictures_of(target: Target) -> list[str]:
    """The names of its image, depth map and mask."""
    return [target.filename, target.beside("depth"), target.beside("unseen")]


def files_of(plan: Plan, scene: str, number: int, frame: Frame) -> list[str]:
    """All that `write_frame` may write."""
    scan = plan.scan(scene, number, frame)
    targets = plan.targets(scene, frame)
    pictures = [name for target in targets for name in (*pictures_of(target), target.beside("instances"))]
    return pictures if scan is None else [*pictures, scan.filename]


def write_frame(
    folder: Path, plan: Plan, scene: str, number: int, frame: Frame, novel_views: Iterable[tuple[Target, NovelView]]
) -> Written:
    written, decibels = Written(number), []
    labeller = Labeller(frame.boxes if frame.key else [])
    for view, (target, novel) in enumerate(novel_views):
        written.files += _write_pictures(folder, target, novel)
        written.unseen.append(float(novel.flagged.float().mean()))
        labeller.add_view(target.channel, target.camera, target.lens, novel.depth)
        if plan.unmoved and target.lens is None:
            decibels.append(_psnr_of_file(folder / target.filename, frame, view))
    if decibels:
        written.psnr = sum(decibels) / len(decibels)

    scan = plan.scan(scene, number, frame)
    points = _points(frame) if frame.key or scan is not None else None
    if scan is not None and frame.sweep is not None and points is not None:
        with atomic(folder / scan.filename) as path:
            path.write_bytes(lidar_bytes(remounted(frame.sweep.returns(), scan.old_to_new)))
        written.files.append(scan.filename)
    if frame.key:
        written.labels = labeller.labels(points)
    return written


def _write_pictures(folder: Path, target: Target, novel: NovelView) -> list[str]:
    """Returns their names."""
    depth = (novel.depth * DEPTH_UNITS).round().cpu().numpy()
    maps = {
        target.beside("depth"): np.where((depth > 0) & (depth < 2**16), depth, 0).astype(np.uint16),
        target.beside("unseen"): 255 * novel.flagged.cpu().numpy().astype(np.uint8),
    }
    if isinstance(novel, LabelledView):
        maps[target.beside("instances")] = novel.instances.cpu().numpy().astype(np.uint16)
    with atomic(folder / target.filename) as path:
        save_image(to_pixels(novel.rgb[None])[0], path)
    for name, values in maps.items():
        with atomic(folder / name) as path:
            Image.fromarray(values).save(path, compress_level=1)
    return [target.filename, *maps]


def _points(frame: Frame) -> Float64[Tensor, "point 3"] | None:
    try:
        return frame.points
    except BadFileError as error:
        say(f"Leaving out a sweep. {error}")
        return None


def _psnr_of_file(path: Path, frame: Frame, view: int) -> float:
    with Image.open(path) as image:
        written = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
    size = (written.shape[1], written.shape[2])
    mask = frame.masks[view]
    valid = torch.ones(size, dtype=torch.bool) if mask is None else resized_mask(mask, size)
    return float(psnr(written[None], resized_image(frame.images[view], size)[None], valid[None]))
