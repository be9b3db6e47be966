"""What the bundled model learns from: generated streets, and one real drive."""

from dataclasses import replace
from random import Random

import numpy as np
import torch

from vggd_ns.data.augmentation import augmented
from vggd_ns.data.config import AugmentationConfig
from vggd_ns.data.dataset import Bins
from vggd_ns.data.sensors.images import Window
from vggd_ns.geometry import Bin, RigFrame, Views
from vggd_ns.synthetic import SyntheticSample
from vggd_ns.synthetic.rigs import FARTHEST
from vggd_ns.training.losses import open_sky

SIZES = {
    (112, 200): 8,
    (120, 192): 2,
    (128, 176): 2,
    (96, 232): 1,
    (80, 272): 3,
    (96, 320): 3,
    (152, 152): 1,
    (72, 128): 1,
}
"""Heights and widths, and how often each is drawn."""
_AUGMENTATION = AugmentationConfig(mirror=True, color=0.35)
_MOST_ZOOM = 1.7


def random_size(random: Random) -> tuple[int, int]:
    return random.choices(list(SIZES), list(SIZES.values()))[0]


class Samples:
    def __init__(self, real: Bins, aspect: float, real_share: float) -> None:
        """`aspect` is the real photos' width over their height."""
        self.real = real
        self.aspect = aspect
        self.real_share = real_share

    def frame(self, random: Random, size: tuple[int, int]) -> Views:
        """One camera. The sky has the depth `FARTHEST`, and a pixel of unknown depth has 0."""
        if random.random() >= self.real_share:
            return SyntheticSample(random, size).frame()
        bin = self._real_bin(random, size, cameras=1)
        views = random.choice([bin.start, bin.context, bin.end])
        assert views.depth is not None
        depth = views.depth.clamp(max=FARTHEST).masked_fill(open_sky(views, views.depth), FARTHEST)
        return Views(views.images, views.cameras, views.valid(), depth)

    def bin(self, random: Random, size: tuple[int, int], cameras: int) -> Bin:
        if random.random() >= self.real_share:
            return SyntheticSample(random, size, cameras).bin()
        return self._real_bin(random, size, cameras)

    def _real_bin(self, random: Random, size: tuple[int, int], cameras: int) -> Bin:
        """Some of the cameras, zoomed, and cut to `size`."""
        height, width = size
        whole = (max(height, round(width / self.aspect)), max(width, round(height * self.aspect)))
        extent = 1 / max(random.uniform(0.7, _MOST_ZOOM), 1)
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

        return augmented(bin.map(cut), _AUGMENTATION, np.random.default_rng(random.getrandbits(32)))
