"""vggd label"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from vggd_ns.cli.flags import NO_FLAGS, SourceFlags, Unprefixed
from vggd_ns.data.config import DataConfig
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError

_BATCH_SIZE = 4


def run(
    kind: Positional[Literal["masks", "metric3d", "disparity"]],
    data: Path,
    output: Path | None = None,
    flags: Unprefixed[SourceFlags] = NO_FLAGS,
    overwrite: bool = False,
    split: Literal["train", "val", "all"] | None = None,
    splits: Path | None = None,
    resolution: tuple[int, int] | None = None,
    model: str | None = None,
    shard: tuple[int, int] = (0, 1),
    batch_size: int = _BATCH_SIZE,
    float32: bool = False,
    device: str | None = None,
    dry_run: bool = False,
) -> None:
    """Label a dataset's images. Depth labels go on after a stop, and ranks share them under torchrun.

    Args:
        kind: masks finds the car's body, for training and the benchmark. metric3d is the paper's depth reference, by
            Metric3D-v2. disparity is PCC's, by Depth Anything V2.
        data: A dataset's folder, or a drives.json.
        output: Where the labels go. By default where training and evaluation find them: masks in the dataset's
            `masks` folder, and depth under VGGD_HOME.
        overwrite: Replace earlier masks.
        split: For depth: by default train for metric3d, and val for disparity.
        splits: For depth: a splits.json to use instead of the dataset's own split.
        resolution: For depth: height and width of the labels. By default vggd's for these images.
        model: For depth: a hub id or local path, instead of the teacher's ViT-L.
        shard: For depth: I N labels the Ith of N equal shares, for jobs that torchrun does not start.
        batch_size: For depth: images at a time.
        float32: For depth: keep Metric3D-v2 in float32 on a GPU.
        device: For depth: cpu or cuda:N. By default a GPU, if there is one; under torchrun, each rank's own.
        dry_run: For depth: only say how many images there are, and how much disk they need.
    """
    from vggd_ns.support.torchrun import own_device, rank_and_count

    config = flags.config(data)
    rank, ranks = rank_and_count()
    if kind == "masks":
        for_depth = (split, splits, resolution, model, shard != (0, 1), batch_size != _BATCH_SIZE, float32, device)
        if any(for_depth) or dry_run:
            raise VggdError("Masks take only --data and the flags that say how to read it, --output and --overwrite.")
        if rank == 0:
            _masks(config, output, overwrite)
        return
    if overwrite:
        raise VggdError("Depth labels are never replaced. Delete their folder, or give another --output.")
    if not 0 <= shard[0] < shard[1] or batch_size < 1:
        raise VggdError("--shard I N needs an I from 0 to N - 1, and --batch-size must be 1 or more.")

    from vggd_ns.data.dataset import Dataset
    from vggd_ns.data.labels.depth import Labelling

    dataset = Dataset(replace(config, resolution=resolution, splits=splits))
    split = split or ("train" if kind == "metric3d" else "val")
    job = Labelling.plan(kind, dataset, split, output, batch_size, shard, (rank, ranks))
    if rank == 0:
        for note in dataset.source.frame_notes:
            say(note)
        say(
            f"{job.images:,} images at {job.size[0]} x {job.size[1]} need up to {job.needed_bytes / 1e9:.3g} GB in "
            f"{job.store.folder}; {job.free_bytes / 1e9:.3g} GB is free."
        )
    if dry_run:
        return
    written, skipped = job.run(model, own_device(device), float32, show=rank == 0)
    who = f"Rank {rank}: " if ranks > 1 else ""
    say(f"{who}Wrote {written:,} labels, and skipped {skipped:,} frames that could not be read.")


def _masks(config: DataConfig, output: Path | None, overwrite: bool) -> None:
    from vggd_ns.data.labels.masks import write_masks
    from vggd_ns.data.sources.locate import SAMPLE
    from vggd_ns.data.sources.table import open_source

    source = open_source(config)
    default = source.root / "masks"
    writable = source.root != SAMPLE and os.access(default if default.exists() else source.root, os.W_OK)
    if output is None and not writable:
        raise VggdError(f"{source.root} is read-only. Give a folder as --output, and later as --masks.")
    folder = output or default
    shares = write_masks(source, folder, overwrite)
    for name, share in shares.items():
        say(f"{name}: the body hides {share:.1%}" if share else f"{name}: no body")
    if not shares:
        say("The car does not drive far enough to tell its body from the street, so nothing is masked.")
    use = "" if output is None else " Give the folder as --masks (ns-train: --pipeline.datamanager.masks)."
    say(f"Wrote model-labelled masks to {folder}. Look at them; black is hidden, and you may paint more.{use}")
