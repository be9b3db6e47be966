"""LiDAR returns as sparse depth maps."""

import cv2
import numpy as np
from jaxtyping import Float, Float32

from vggd_ns.data.records import Sweep
from vggd_ns.geometry import Cameras

NEAREST = 1.0
"""Metres. Nearer returns are of the car itself."""
_GAP = (0.03, 0.015)
"""Radians, down and across, within which a surface's returns find their neighbours. nuScenes' beams are 0.023 apart."""
_NEARER = 0.8


def project(
    points: Float[np.ndarray, "point 3"], sweep: Sweep, camera: Cameras
) -> tuple[Float[np.ndarray, "seen 2"], Float[np.ndarray, " seen"]]:
    """Pixel positions (x, y) and camera z of the returns in an image, by each sensor's own pose."""
    matrix = (camera.intrinsics[0] @ (camera.world_to_camera[0] @ sweep.lidar_to_world)[:3]).numpy()
    x, y, z = (row[0] * points[:, 0] + row[1] * points[:, 1] + row[2] * points[:, 2] + row[3] for row in matrix)
    seen = (z > NEAREST) & (x >= 0) & (y >= 0) & (x < camera.width * z) & (y < camera.height * z)
    return np.stack([x[seen], y[seen]], axis=1) / z[seen, None], z[seen]


def depth_map(
    points: Float[np.ndarray, "point 3"], sweep: Sweep, camera: Cameras
) -> Float32[np.ndarray, "height width"]:
    """The nearest return in each pixel, or 0.

    The LiDAR sees past things that block the camera. Such a return is dropped: it has much nearer returns on all four
    diagonals. The road has none above it, and a slanting wall none on its far side, so both stay.
    """
    pixels, z = project(points, sweep, camera)
    depth = np.full(camera.size, np.inf, np.float32)
    columns, rows = np.minimum(pixels.astype(int), [camera.width - 1, camera.height - 1]).T
    np.minimum.at(depth, (rows, columns), z.astype(np.float32))
    down, across = (max(round(gap * float(camera.focal.mean())), 1) for gap in _GAP)
    quadrant = np.ones((down + 1, across + 1), np.uint8)
    around = [cv2.erode(depth, quadrant, anchor=(x, y)) for x in (0, across) for y in (0, down)]
    return np.where(np.isinf(depth) | (np.maximum.reduce(around) < _NEARER * depth), np.float32(0), depth)
