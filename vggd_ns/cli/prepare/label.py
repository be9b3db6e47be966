"""vggd label"""

import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.labels.store import Kind, LabelStore
from vggd_ns.data.labels.teachers import DepthAnything, Metric3d, Photo
from vggd_ns.data.loading import read_ahead
from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.data.sources.nuscenes.drives import Drives
from vggd_ns.support.console import progress, say
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import BadFileError, VggdError

_OVERHEAD = 4096
"""Bytes that a file takes beyond its values, at most."""


def run(
    kind: Positional[Kind],
    data: Path,
    output: Path | None = None,
    split: Literal["train", "val", "all"] | None = None,
    resolution: tuple[int, int] | None = None,
    model: str | None = None,
    shard: tuple[int, int] = (0, 1),
    batch_size: int = 4,
    device: str | None = None,
    version: str | None = None,
    dry_run: bool = False,
) -> None:
    """Label a dataset's images. Run it again to go on after a stop.

    Args:
        kind: metric3d is the paper's depth reference, by Metric3D-v2. disparity is PCC's, by Depth Anything V2.
        data: A dataset in nuScenes' layout.
        output: Where the labels go. By default under VGGD_HOME, where training and evaluation find them.
        split: By default train for metric3d, and val for disparity.
        resolution: Height and width of the labels. By default vggd's for these images.
        model: A hub id or local path, instead of the teacher's ViT-L.
        shard: I N labels every Nth frame, from the Ith. Start one for each GPU, with its own --device.
        batch_size: Images at a time.
        device: cpu or cuda:N. By default a GPU, if there is one.
        version: The dataset's folder of tables, if it has several.
        dry_run: Only say how many images there are, and how much disk they need.
    """
    if not 0 <= shard[0] < shard[1] or batch_size < 1:
        raise VggdError("--shard I N needs an I from 0 to N - 1, and --batch-size must be 1 or more.")
    dataset = Dataset(DataConfig(data, version, resolution))
    drives, size = dataset.source, dataset.size
    if not isinstance(drives, Drives):
        raise VggdError(f"{drives.root} is Omni-Scene's release, which has its labels already.")
    split = split or ("train" if kind == "metric3d" else "val")
    scenes = drives.scenes if split == "all" else dataset.splits[split].scenes
    frames = [number for scene in scenes for number in drives.scenes[scene]][shard[0] :: shard[1]]
    store, images = LabelStore.of(kind, drives.root, output), len(frames) * len(drives.channels)
    needed = images * (2 * size[0] * size[1] + _OVERHEAD)
    free = shutil.disk_usage(
        next(path for path in (store.folder, *store.folder.absolute().parents) if path.exists())
    ).free
    say(
        f"{images:,} images at {size[0]} x {size[1]} need up to {needed / 1e9:.3g} GB in {store.folder}; "
        f"{free / 1e9:.3g} GB is free."
    )
    if dry_run:
        return
    if needed / 2 > free and not store.exists():
        raise VggdError(
            "That will not fit, even compressed. Give an --output on a larger disk, or a smaller --resolution."
        )

    teacher_type = Metric3d if kind == "metric3d" else DepthAnything
    teacher = teacher_type(model or teacher_type.default_model, choose_device(device))
    store.begin(
        Path(model).name if model and Path(model).exists() else model or teacher.default_model, teacher.revision, size
    )
    written, bad = 0, 0

    def unlabelled(number: int) -> list[tuple[Shot, Photo]]:
        shots = [shot for shot in drives.frame(number).shots if not store.path(shot).exists()]
        return [(shot, read_image(shot, Window(shot.camera.size))) for shot in shots]

    def photos() -> Iterator[tuple[Shot, Photo]]:
        nonlocal bad
        for _, found in progress(read_ahead(unlabelled, frames, workers=4), "Labelling frames", len(frames)):
            if isinstance(found, BadFileError):
                say(f"Skipping a frame. {found}")
                bad += 1
            else:
                yield from found

    waiting = photos()
    while batch := list(islice(waiting, batch_size)):
        focals = [float(shot.camera.focal[0, 0]) for shot, _ in batch]
        for (shot, _), values in zip(batch, teacher([photo for _, photo in batch], focals, size)):
            store.write(shot, values)
        written += len(batch)
    say(f"Wrote {written:,} labels, and skipped {bad:,} frames that could not be read.")
