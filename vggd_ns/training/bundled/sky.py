"""Sky labels for the real drive.

LiDAR returns from wires and poles, and none from the sky between them. Taught by those alone, a network puts that sky
at the wires' depth.
"""

import cv2
import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from vggd_ns.geometry import Views
from vggd_ns.training.bundled.recipe import SkyConfig


def segmented_sky(view: Views, config: SkyConfig) -> Bool[Tensor, "1 height width"]:
    """Connected components above the horizon that are smooth, bright and bluish, and hold hardly any return."""
    assert view.depth is not None
    image = (255 * view.images[0]).permute(1, 2, 0).byte().contiguous().numpy()
    without_wires = cv2.medianBlur(image, config.median)
    contrast = cv2.morphologyEx(without_wires, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(2) / 255
    above_horizon = (view.valid() & (view.cameras.rays()[..., 2] > 0))[0].numpy()
    _, labels = cv2.connectedComponents((above_horizon & (contrast < config.contrast)).astype(np.uint8), connectivity=4)

    areas = np.bincount(labels.ravel())
    red, _, blue, returns = (
        np.bincount(labels.ravel(), values.flatten().numpy()) / areas.clip(1)
        for values in (*view.images[0], view.depth[0] > 0)
    )
    is_sky = (areas > config.area * labels.size) & (returns < config.returns) & (blue > red.clip(config.blue))
    is_sky[0] = False
    return torch.from_numpy(is_sky[labels])[None]
