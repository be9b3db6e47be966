"""Which pixels move as a street would: a plane sweep between two photos of one camera."""

import cv2
import numpy as np
from jaxtyping import Float

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.plausibility import Vector

Map = Float[np.ndarray, "height width"]

_BELOW = np.geomspace(0.35, 1.35, 16)
"""How far below a camera the level planes lie that stand for the road and what is on it, in camera heights."""
_ABOVE = -1 / np.linspace(1e-6, 1, 4)
"""Likewise for what rises above the camera, from the sky down to a ceiling."""
_MIRRORED = 1 / np.linspace(1e-6, 1 / 2.5, 7)
"""Planes far under the road, where reflections in a glossy body seem to lie."""
_HORIZON = 0.08
"""The slope of the rays that may meet a road that falls away, or meet nothing."""
_WINDOW = 5
_NOISE = 0.012
"""Of the logarithm of brightness."""


def body_evidence(photos: list[Map], cameras: list[Cameras], up: Vector, height: float) -> Map:
    """From -1, where a static street explains both grey photos, to 1, where only something on the car does.

    A ray below the horizon ends at the road or before it, so it must show parallax. One above it may end at infinity,
    so it tells only while the car turns. Plain surfaces, and edges along the way of travel, give 0.
    """
    features = [_high_pass(photo) for photo in photos]
    forward = _one_way(features, cameras, up, height)
    backward = _one_way(features[::-1], cameras[::-1], up, height)
    least, most = np.nan_to_num([np.fmin(forward, backward), np.fmax(forward, backward)])
    # The road beside the body is occluded in one of the two directions, so one good match shows that it is street.
    return np.where(least < -0.02, least, (least + most) / 2)


def _high_pass(photo: Map) -> Map:
    """Of the logarithm, so that exposure and shadows do not count."""
    log = np.log(photo + 10)
    return cv2.GaussianBlur(log, (0, 0), 0.7) - cv2.GaussianBlur(log, (0, 0), 2)


def _one_way(features: list[Map], cameras: list[Cameras], up: Vector, height: float) -> Map:
    """NaN where the road leaves the second photo."""
    (reference, source), (camera, source_camera) = features, cameras
    intrinsics = camera.intrinsics[0].numpy() - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
    to_source = (source_camera.world_to_camera[0] @ camera.camera_to_world[0]).numpy()
    down = -up @ camera.rotations[0].numpy()

    def homography(drop: float) -> Float[np.ndarray, "3 3"]:
        return (
            intrinsics
            @ (to_source[:3, :3] + np.outer(to_source[:3, 3], down / (drop * height)))
            @ np.linalg.inv(intrinsics)
        )

    def warped(image: Map, matrix: Float[np.ndarray, "3 3"], border: int) -> Map:
        return cv2.warpPerspective(
            image, matrix, image.shape[::-1], None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border
        )

    # Birchfield and Tomasi's difference, which forgives half a pixel: poses are not exact.
    low, high = ((reference + spread(reference, np.ones((3, 3)))) / 2 for spread in (cv2.erode, cv2.dilate))

    def cost(matrices: list[Float[np.ndarray, "3 3"]]) -> Map:
        images = [warped(source, matrix, cv2.BORDER_REPLICATE) for matrix in matrices]
        differences = (cv2.absdiff(image, cv2.min(cv2.max(image, low), high)) for image in images)
        return np.min([cv2.blur(difference, (_WINDOW, _WINDOW)) for difference in differences], axis=0)

    rays = camera.rays()[0].numpy()
    below = -(rays @ up) > _HORIZON * np.linalg.norm(rays, axis=-1)
    still = cost([np.eye(3)])
    street = cost([homography(drop) for drop in _BELOW])
    street = np.where(below, street, np.minimum(street, cost([homography(drop) for drop in _ABOVE])))
    body = np.where(below, np.minimum(still, cost([homography(drop) for drop in _MIRRORED])), still)
    in_view = warped(np.ones_like(source), homography(1), cv2.BORDER_CONSTANT) > 0.5
    return np.where(in_view | ~below, (street - body) / (street + body + _NOISE), np.nan)
