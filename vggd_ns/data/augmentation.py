"""Random changes to a training bin that leave its geometry true."""

from dataclasses import replace

import numpy as np
import torch

from vggd_ns.data.config import AugmentationConfig
from vggd_ns.data.dataset import Bins
from vggd_ns.data.sensors.images import Window
from vggd_ns.geometry import Bin, Views


def load_augmented(bins: Bins, number: int, config: AugmentationConfig, random: np.random.Generator) -> Bin:
    window = Window(bins.size)
    if config.zoom > 1 and random.random() < 0.5:
        extent = 1 / random.uniform(1, config.zoom)
        left, top = random.uniform(0, 1 - extent, 2)
        window = Window(bins.size, left, top, extent)
    return augmented(bins.load(number, window), config, random)


def augmented(bin: Bin, config: AugmentationConfig, random: np.random.Generator) -> Bin:
    if config.mirror and random.random() < 0.5:
        bin = bin.map(mirrored)
    if not config.color:
        return bin
    exposure, contrast, *tint = config.color * random.uniform(-1, 1, 5)
    gains = np.exp(exposure + np.array(tint) / 2).astype(np.float32)[:, None, None]

    def recolored(views: Views) -> Views:
        images = (views.images.numpy() ** float(np.exp(contrast)) * gains).clip(0, 1)
        return replace(views, images=torch.from_numpy(images))

    return bin.map(recolored)


def mirrored(views: Views) -> Views:
    """The rig frame's left becomes its right, and so does each image's."""
    pose = views.cameras.camera_to_world.clone()
    intrinsics = views.cameras.intrinsics.clone()
    pose[:, 1, :] *= -1
    pose[:, :, 0] *= -1
    intrinsics[:, 0, 2] = views.cameras.width - intrinsics[:, 0, 2]
    return views.map(lambda maps: maps.flip(-1), views.cameras.with_(camera_to_world=pose, intrinsics=intrinsics))
