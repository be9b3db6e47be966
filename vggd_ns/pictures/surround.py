"""All of a frame's cameras in one picture, with its boxes."""

import math
import zlib
from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.pictures.sheets import Picture, stack

_NEAREST = 0.3
_EDGES = [(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1]
_PIECES = 16
"""An edge is drawn in pieces, so that the part before the camera shows."""
_COLORS = ((255, 160, 40), (90, 255, 120), (80, 170, 255), (255, 90, 90), (240, 110, 255), (60, 240, 240))


def with_boxes(
    picture: Picture, camera: Cameras, corners: Sequence[Float[Tensor, "8 3"]], kinds: Sequence[str]
) -> Picture:
    """`camera` has the picture's size, and the corners lie in its world. Each kind has a colour."""
    picture = picture.copy()
    steps = torch.linspace(0, 1, _PIECES + 1, dtype=torch.float64)[:, None]
    for box, kind in zip(corners, kinds):
        if not (camera.project(box)[1] > _NEAREST).any():
            continue
        points = torch.cat([torch.lerp(box[a], box[b], steps) for a, b in _EDGES])
        (pixels,), (depth,) = camera.project(points)
        pixels = pixels.clamp(-1e5, 1e5).numpy().astype(np.int32).reshape(len(_EDGES), -1, 2)
        ahead = (depth > _NEAREST).numpy().reshape(len(_EDGES), -1)
        lines = [line[shown] for line, shown in zip(pixels, ahead) if shown.sum() > 1]
        cv2.polylines(picture, lines, False, _COLORS[zlib.crc32(kind.encode()) % len(_COLORS)], 1, cv2.LINE_AA)
    return picture


def surround(tiles: Sequence[Picture], bearings: Sequence[float]) -> Picture:
    """Forward cameras above and the others below, each row as one sees it when turning to the right.

    Tiles share a height. Bearings are radians to the right of the car's heading.
    """
    order = sorted(range(len(tiles)), key=lambda view: (bearings[view] + 0.45 * math.pi) % (2 * math.pi))
    ahead = [view for view in order if abs(bearings[view]) < 0.45 * math.pi]
    rows = {"front": ahead, "sides and rear": [view for view in order if view not in ahead]}
    return stack([(name, np.hstack([tiles[view] for view in row])) for name, row in rows.items() if row])
