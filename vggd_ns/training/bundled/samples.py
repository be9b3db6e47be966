"""What the bundled model learns from: generated streets, and one real drive.

A sample depends only on the recipe and its number, so neither workers nor resuming change it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Generic, TypeVar

import torch
from torch.utils.data import DataLoader

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.sensors.images import Window
from vggd_ns.geometry import Bin, RigFrame, Views
from vggd_ns.synthetic import SyntheticSample
from vggd_ns.synthetic.rigs import CAR_HEIGHTS, FARTHEST
from vggd_ns.training.bundled.recipe import Recipe, Size
from vggd_ns.training.bundled.sky import segmented_sky

T = TypeVar("T")

_APART = 1000.0
"""Metres between a batch's cameras, so that the network takes them for no rig."""


@dataclass
class _Numbered(torch.utils.data.Dataset, Generic[T]):
    make: Callable[[int], T]

    def __getitem__(self, index: int) -> T:
        return self.make(index)


def prefetched(make: Callable[[int], T], numbers: range, workers: int) -> Iterator[T]:
    """In order. Workers are processes, since laying out a street holds the GIL."""
    context = "spawn" if workers else None
    yield from DataLoader(_Numbered(make), None, sampler=numbers, num_workers=workers, multiprocessing_context=context)


class Samples:
    def __init__(self, pandaset: Path, recipe: Recipe) -> None:
        dataset = Dataset(DataConfig(pandaset, depth_reference="lidar"))
        self.pandaset = pandaset
        self.real = dataset.for_training()
        self.segments = dataset.seen("train")
        self.aspect = dataset.aspect
        self.recipe = recipe
        self.config = recipe.samples

    def __reduce__(self) -> tuple[type["Samples"], tuple[Path, Recipe]]:
        """A worker opens the drive for itself."""
        return Samples, (self.pandaset, self.recipe)

    def batch(self, number: int) -> Views:
        """Unrelated views of one size. The sky has the depth `FARTHEST`, and a pixel of unknown depth has 0."""
        random = Random(f"batch {self.recipe.seed} {number}")
        size = random.choice(self.config.sizes)
        views = Views.cat([self._view(random, size) for _ in range(self.recipe.depth.views)])
        offsets = _APART * torch.arange(len(views))[:, None] * torch.tensor([1.0, 0, 0])
        return replace(views, cameras=views.cameras.shifted(offsets))

    def bin(self, number: int) -> Bin:
        random = Random(f"bin {self.recipe.seed} {number}")
        counts, chances = zip(*self.recipe.heads.cameras)
        cameras = random.choices(counts, chances)[0]
        size = random.choice(self.config.sizes) if cameras <= 2 else self.recipe.heads.rig_size
        if random.random() >= self.config.real_share:
            return SyntheticSample(random, size, cameras).bin()
        return self._real_bin(random, size, cameras)

    def _view(self, random: Random, size: Size) -> Views:
        if random.random() >= self.config.real_share:
            other = random.random() < self.config.other_heights_share
            heights = random.choice(self.config.other_heights) if other else CAR_HEIGHTS
            return SyntheticSample(random, size, heights=heights).frame()
        bin = self._real_bin(random, size, cameras=1)
        views = random.choice([bin.start, bin.context, bin.end])
        assert views.depth is not None
        depth = views.depth.clamp(max=FARTHEST).masked_fill(segmented_sky(views, self.config.sky), FARTHEST)
        return Views(views.images, views.cameras, views.valid(), depth)

    def _real_bin(self, random: Random, size: Size, cameras: int) -> Bin:
        """Some of the cameras, zoomed, and cut to `size`."""
        height, width = size
        whole = (max(height, round(width / self.aspect)), max(width, round(height * self.aspect)))
        extent = 1 / max(random.uniform(*self.config.real_zoom), 1)
        window = Window(whole, random.uniform(0, 1 - extent), random.triangular(0, 1 - extent), extent)
        bin = self.real.load(random.randrange(len(self.real)), window)
        chosen = random.sample(range(len(bin.context)), min(cameras, len(bin.context)))
        top, left = round(random.triangular(0, whole[0] - height)), random.randint(0, whole[1] - width)
        rig = RigFrame.of(bin.context.cameras[chosen], up=None if random.random() < 0.5 else (0, 0, 1))

        def cut(views: Views) -> Views:
            cameras = rig.from_world(views.cameras[chosen])
            intrinsics = cameras.intrinsics.clone()
            intrinsics[:, :2, 2] -= torch.tensor([left, top])
            cameras = cameras.with_(intrinsics=intrinsics, height=height, width=width)
            views = views.map(lambda maps: maps[chosen][..., top : top + height, left : left + width].clone(), cameras)
            return replace(views, lidar=None)

        return bin.map(cut)
