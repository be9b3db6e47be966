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

from vggd_ns.data.sensors.lens import Lens, photo_pixels
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import transformed_points
from vggd_ns.pictures.sheets import Picture, stack

_EDGES = torch.tensor([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1])
_PIECES = 32
"""An edge is taken in pieces, so that the part before the camera shows, and a lens can bend it."""
_BORDER = 0.1
"""Of a photo's sides: how far around it an edge is followed through a lens."""
_COLORS = ((255, 160, 40), (90, 255, 120), (80, 170, 255), (255, 90, 90), (240, 110, 255), (60, 240, 240))


def edge_pixels(
    corners: Sequence[Float[Tensor, "8 3"]], camera: Cameras, lens: Lens | None
) -> Float[np.ndarray, "box edge point 2"]:
    """Points along the edges of boxes in the camera's world, as they lie in its photo. NaN where it cannot see."""
    if not corners:
        return np.empty((0, len(_EDGES), _PIECES + 1, 2))
    ends = transformed_points(camera.world_to_camera[0], torch.stack(list(corners)))[:, _EDGES]
    steps = torch.linspace(0, 1, _PIECES + 1, dtype=torch.float64)[:, None]
    points = torch.lerp(ends[:, :, :1], ends[:, :, 1:], steps)
    pixels = photo_pixels(points.view(-1, 3).numpy(), camera, lens)
    if lens is not None:  # What lies behind a fisheye forms a ring around its photo.
        sides = np.array([camera.width, camera.height])
        pixels[(np.abs(pixels / sides - 0.5) > 0.5 + _BORDER).any(1)] = np.nan
    return pixels.reshape(*points.shape[:-1], 2)


def with_boxes(
    picture: Picture, camera: Cameras, lens: Lens | None, corners: Sequence[Float[Tensor, "8 3"]], kinds: Sequence[str]
) -> Picture:
    """`camera` has the picture's size, and the corners lie in its world. Each kind has a colour."""
    picture = picture.copy()
    for edges, kind in zip(edge_pixels(corners, camera, lens), kinds):
        pieces = np.stack([edges[:, :-1], edges[:, 1:]], axis=2).reshape(-1, 2, 2)
        lines = pieces[np.isfinite(pieces).all((1, 2))].clip(-1e5, 1e5).astype(np.int32)
        cv2.polylines(picture, list(lines), False, _COLORS[zlib.crc32(kind.encode()) % len(_COLORS)], 1, cv2.LINE_AA)
    return picture


def surround(tiles: Sequence[Picture], bearings: Sequence[float]) -> Picture:
    """Forward cameras above and the others below, each row as one sees it when turning to the right.

    Tiles share a height. Bearings are radians to the right of the car's heading.
    """
    order = sorted(range(len(tiles)), key=lambda view: (bearings[view] + 0.45 * math.pi) % (2 * math.pi))
    ahead = [view for view in order if abs(bearings[view]) < 0.45 * math.pi]
    rows = {"front": ahead, "sides and rear": [view for view in order if view not in ahead]}
    return stack([(name, np.hstack([tiles[view] for view in row])) for name, row in rows.items() if row])
