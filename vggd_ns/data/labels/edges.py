"""Edges that stay in their pixels through a camera's photos."""

import cv2
import numpy as np
from jaxtyping import Float

from vggd_ns.data.labels.parallax import Map

Photos = Float[np.ndarray, "frame height width"]
"""Grey, from 0 to 255."""

MANY_PHOTOS = 10
_FAINT, _STRONG = 1.5, 15.0
"""Grey levels a pixel. Gradients below the first are mostly noise, and those above the second count double."""
_NOISE = 2.0
"""Grey levels by which a pixel varies between photos of one thing."""


def still_edges(photos: Photos) -> Map:
    """How surely each pixel has one edge in most photos: up to 1, or 2 for a strong one."""
    down, across = np.stack([_gradient(photo) for photo in photos], axis=1)
    strength = np.hypot(across, down)
    weights = 1 / (strength + _FAINT) ** 2
    angle = 0.5 * np.arctan2((2 * across * down * weights).sum(0), ((across**2 - down**2) * weights).sum(0))
    crossing = across * np.cos(angle) + down * np.sin(angle)
    if len(photos) >= MANY_PHOTOS:  # The street behind an outline is now the brighter side, now the darker.
        lasting = np.sort(np.abs(crossing), axis=0)[len(photos) // 5]
        usual = strength.mean(0)
    else:  # A few photos agree by chance, so they must all agree closely.
        lasting = (crossing * np.sign(crossing.sum(0))).min(0)
        usual = strength.max(0)
    return ((lasting / (usual + _FAINT) - 0.2) / 0.4).clip(0, 1) * (1 + (lasting / _STRONG).clip(0, 1))


def variation(photos: Photos) -> tuple[Map, Map]:
    """How much each pixel changes between many photos, 0..1, and the edges of that change, on `still_edges`' scale.

    They outline a plain body even where the street beside it is as bright.
    """
    deviation = np.abs(photos - photos.mean(0)).mean(0)
    slope = np.hypot(*np.gradient(cv2.GaussianBlur(np.log(deviation + _NOISE), (0, 0), 1)))
    return (deviation / (2 * _NOISE)).clip(0, 1), ((slope - 0.17) / 0.12).clip(0, 2)


def _gradient(grey: Map) -> Float[np.ndarray, "2 height width"]:
    """Less the part that its surroundings share: a gentle shading, such as the sky's, is no edge."""
    fine, coarse = (np.stack(np.gradient(cv2.GaussianBlur(grey, (0, 0), sigma))) for sigma in (0.8, 3))
    shared = (fine * coarse).sum(0) / ((fine**2).sum(0) + 1e-6)
    return fine * (1 - shared.clip(0, 1))
