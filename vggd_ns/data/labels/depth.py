"""Labelling a dataset's images with a depth teacher."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from vggd_ns.data.dataset import Dataset
from vggd_ns.data.frames import Drive
from vggd_ns.data.labels.store import Kind, LabelStore
from vggd_ns.data.labels.teachers import DepthAnything, Metric3d, Photo
from vggd_ns.data.loading import read_ahead
from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError, VggdError

Group = Sequence[tuple[Drive, int]]
"""Frames that go through the teacher together."""

_OVERHEAD = 4096
"""Bytes that a file takes beyond its values, at most."""
_HALF = " in float16"


@dataclass(frozen=True)
class Labelling:
    kind: Kind
    store: LabelStore
    size: tuple[int, int]
    batch_size: int
    groups: list[Group]
    """This process's share. Groups are cut before they are shared, so a label does not depend on who makes it."""
    images: int
    """Of all ranks."""

    @staticmethod
    def plan(
        kind: Kind,
        dataset: Dataset,
        split: Literal["train", "val", "all"],
        output: Path | None,
        batch_size: int,
        shard: tuple[int, int],
        rank: tuple[int, int],
    ) -> "Labelling":
        source = dataset.source
        if not source.drives:
            raise VggdError(f"{source.root} is {source.title}, which has its labels already.")
        scenes = source.drives if split == "all" else dataset.splits[split].scenes
        frames = [(source.drives[scene], number) for scene in scenes for number in range(len(source.drives[scene]))]
        if not frames:
            raise VggdError(f"{source.folder} has no {split} frames. Choose others with --split.")
        per_group = math.ceil(batch_size / len(source.channels))
        groups: list[Group] = [frames[start : start + per_group] for start in range(0, len(frames), per_group)]
        groups = groups[shard[0] :: shard[1]]
        images = sum(map(len, groups)) * len(source.channels)
        store = LabelStore.of(kind, source.root, output)
        return Labelling(kind, store, dataset.size, batch_size, groups[rank[0] :: rank[1]], images)

    @property
    def needed_bytes(self) -> int:
        return self.images * (2 * math.prod(self.size) + _OVERHEAD)

    @property
    def free_bytes(self) -> int:
        folder = self.store.folder.absolute()
        return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free

    def run(self, model: str | None, device: torch.device, float32: bool, show: bool) -> tuple[int, int]:
        """Returns how many labels were written, and how many frames could not be read."""
        if self.needed_bytes / 2 > self.free_bytes and not self.store.exists():
            raise VggdError(
                "That will not fit, even compressed. Give an --output on a larger disk, or a smaller --resolution."
            )
        teacher = self._teacher(model, device, float32)
        written = skipped = 0
        loaded = read_ahead(self._unlabelled, self.groups, workers=4)
        for _, found in progress(loaded, "Labelling", len(self.groups), show=show):
            assert not isinstance(found, BadFileError)
            photos, failures = found
            for failure in failures:
                say(f"Skipping a frame. {failure}")
            for start in range(0, len(photos), self.batch_size):
                self._label(teacher, photos[start : start + self.batch_size])
            written += len(photos)
            skipped += len(failures)
        return written, skipped

    def _teacher(self, model: str | None, device: torch.device, float32: bool) -> Metric3d | DepthAnything:
        if self.kind == "metric3d":
            # Labels that were begun go on in the precision that they have.
            half = str(self.store.stamp()["model"]).endswith(_HALF) if self.store.exists() else device.type == "cuda"
            teacher = Metric3d(model or Metric3d.default_model, device, half and not float32)
        else:
            teacher = DepthAnything(model or DepthAnything.default_model, device)
        name = Path(model).name if model and Path(model).exists() else model or teacher.default_model
        self.store.begin(name + (_HALF if teacher.half else ""), teacher.revision, self.size)
        return teacher

    def _unlabelled(self, group: Group) -> tuple[list[tuple[Shot, Photo]], list[BadFileError]]:
        photos, failures = [], []
        for drive, number in group:
            try:
                shots = [shot for shot in drive[number].shots if not self.store.holds(shot)]
                photos += [(shot, read_image(shot, Window(shot.camera.size))) for shot in shots]
            except BadFileError as error:
                failures.append(error)
        return photos, failures

    def _label(self, teacher: Metric3d | DepthAnything, batch: list[tuple[Shot, Photo]]) -> None:
        focals = [float(shot.camera.focal[0, 0]) for shot, _ in batch]
        for (shot, _), values in zip(batch, teacher([photo for _, photo in batch], focals, self.size)):
            if np.isnan(values).any():
                raise VggdError(f"The teacher gives NaN for {shot.path}. Pass --float32, with another --output.")
            self.store.write(shot, values)
