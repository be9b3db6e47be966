"""Inpainting: filling holes smoothly, and the background that a foreground edge hides."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.reconstruction.maps import Maps, dilate, erode, resize
from vggd_ns.reconstruction.rgbd import EDGE_STEP, MAX_DEPTH, SKY_DEPTH, RgbdFrame

ALONG_ROWS = (2, 4)
"""Strides that fill mostly horizontally."""


def push_pull(maps: Maps, weights: Tensor, strides: tuple[int, int] = (2, 2)) -> Maps:
    """Values where the weight is 1 or more, and elsewhere a smooth blend of the nearest that have weight.

    The weights broadcast to the maps. `strides` shrink the rows and the columns at the pyramid's first level.
    """
    size = weights.shape[-2:]
    if size == (1, 1):
        return maps
    weights = weights.float().clamp(max=1)
    coarse = tuple(-(-side // stride) for side, stride in zip(size, strides))
    coarse_weights = resize(weights, coarse, "area")
    coarse_maps = resize(maps * weights, coarse, "area") / coarse_weights.clamp(min=1e-12)
    return torch.lerp(resize(push_pull(coarse_maps, 3 * coarse_weights), size), maps, weights)


def occluded_background(
    frame: RgbdFrame,
) -> tuple[Float[Tensor, "view height width"], Float[Tensor, "view 3 height width"], Bool[Tensor, "view height width"]]:
    """Disparity and colour carried on from the far side of each edge, and where they are hidden."""
    disparity, step = frame.disparity, EDGE_STEP / frame.focal
    far_side = frame.valid & (dilate(disparity, 1) - disparity > 2 * step)
    # The skyline's depth is blurred, so it only seems to be a background.
    sky = disparity < 1 / SKY_DEPTH
    far_side &= sky | ~dilate(sky, 3)

    # Sky and surfaces are inpainted apart, since a blend of them would float.
    maps = torch.cat([frame.colors, disparity[:, None]], dim=1)
    surfaces = push_pull(maps, (far_side & ~sky)[:, None], ALONG_ROWS)
    open_sky = push_pull(maps, (frame.valid * (erode(sky, 1) + 0.01 * sky))[:, None])
    filled = torch.where(push_pull(sky.float(), far_side, ALONG_ROWS)[:, None] > 0.5, open_sky, surfaces)
    behind = filled[:, 3].clamp(min=1 / MAX_DEPTH)
    has_edges = far_side.flatten(1).any(1)[:, None, None]
    return behind, filled[:, :3], dilate(disparity - behind > step, 2) & frame.valid & has_edges
