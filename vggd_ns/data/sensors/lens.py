"""Lens distortion: OpenCV's models and nerfstudio's, and the fields in which files give them."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, Float32

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import NEAR
from vggd_ns.support.errors import VggdError, suggest

Rays = Float[np.ndarray, "row column 2"]
"""Points of the plane z = 1."""

NOWHERE = -1e4
"""The source of a pixel that has none."""
OPENCV_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "tau_x", "tau_y")
_GRID = 256
"""The inverse is solved at this many places along an image's longer side, and interpolated between them."""
_ITERATIONS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 200, 1e-7)
LENS_KEYS = ("distortion", "camera_distortion", "camera_model", "distortion_model")
"""The fields that `lens_of` reads."""
_FISHEYES = ("OPENCV_FISHEYE", "FISHEYE", "EQUIDISTANT", "KANNALA_BRANDT")
_PINHOLES = ("OPENCV", "FULL_OPENCV", "PINHOLE", "PLUMB_BOB", "RADTAN", "RATIONAL_POLYNOMIAL", "BROWN_CONRADY")
_LENS_WORDS = re.compile(
    r"distor|^dist(_?co\w*)?$|fish|radial|tangential|theta|skew|poly|lens|projection_(type|model)|^(cam\w*_)?model$"
    r"|^([kpsb]\d|s[xy]\d|tau_?[xy]|xi|omega|d|coeff\w*)$"
)


@dataclass(frozen=True)
class Lens:
    fisheye: bool
    radial: tuple[float, ...]
    """The coefficients of the radius squared (of the angle squared, for a fisheye) and its powers."""
    tangential: tuple[float, ...] = (0.0, 0.0)
    """p1 and p2."""
    divisor: tuple[float, ...] = (0.0, 0.0, 0.0)
    """k4 to k6 of OpenCV's rational model."""
    prism: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    """s1 to s4."""

    @staticmethod
    def from_opencv(values: Sequence[float], fisheye: bool = False) -> "Lens | None":
        """From a list in OpenCV's order. None for a pinhole."""
        if fisheye:
            if any(values[4:]):
                raise VggdError(f"A fisheye's distortion is four numbers, k1 to k4, not {len(values)}.")
            return Lens(True, (*values, 0.0, 0.0, 0.0, 0.0)[:4])
        if not any(values):
            return None
        if len(values) not in (4, 5, 8, 12, 14) or any(values[12:]):
            raise VggdError(
                f"A distortion of {len(values)} numbers is not understood. Give OpenCV's 4, 5, 8 or 12 "
                "(k1, k2, p1, p2, k3, k4 to k6, s1 to s4; no tilt), or undistort the images first."
            )
        terms = (*values, *[0.0] * 8)
        return Lens(False, (terms[0], terms[1], terms[4]), terms[2:4], terms[5:8], terms[8:12])

    @property
    def coefficients(self) -> list[float]:
        """In OpenCV's order."""
        if self.fisheye:
            return list(self.radial)
        if any(self.radial[3:]):
            raise VggdError("OpenCV's model has no term like nerfstudio's k4. Calibrate the lens without it.")
        values = [*self.radial[:2], *self.tangential, self.radial[2], *self.divisor, *self.prism]
        return values[: 12 if any(self.prism) else 8 if any(self.divisor) else 5]

    @property
    def _opencv_terms(self) -> Float[np.ndarray, " term"]:
        return np.array((self if self.fisheye else replace(self, radial=self.radial[:3])).coefficients, float)

    @property
    def _k4(self) -> float:
        """nerfstudio's coefficient of the radius to the eighth, which OpenCV lacks."""
        return 0.0 if self.fisheye else sum(self.radial[3:])

    def _k4_term(self, rays: Rays) -> Rays:
        return self._k4 * rays * np.square(rays).sum(-1, keepdims=True) ** 4

    def _distorted(self, rays: Rays) -> Rays:
        flat = rays.reshape(-1, 1, 2)
        if self.fisheye:
            return cv2.fisheye.distortPoints(flat, np.eye(3), self._opencv_terms).reshape(rays.shape)
        points = cv2.convertPointsToHomogeneous(flat)
        projected, _ = cv2.projectPoints(points, np.zeros(3), np.zeros(3), np.eye(3), self._opencv_terms)
        return projected.reshape(rays.shape) + self._k4_term(rays)

    def _undistorted(self, photo: Rays) -> Rays:
        if self.fisheye:
            return cv2.fisheye.undistortPoints(photo.reshape(-1, 1, 2), np.eye(3), self._opencv_terms).reshape(
                photo.shape
            )
        rays = np.zeros_like(photo)
        for _ in range(20 if self._k4 else 1):
            flat = (photo - self._k4_term(rays)).reshape(-1, 1, 2)
            found = cv2.undistortPointsIter(flat, np.eye(3), self._opencv_terms, np.eye(3), np.eye(3), _ITERATIONS)
            rays = found.reshape(photo.shape).clip(-100, 100)
        return rays

    @cached_property
    def _max_radius(self) -> float:
        """Of a ray. Beyond it the calibrated polynomial folds back."""
        radii = np.tan(np.linspace(0, 1.55, 4096))
        radial_part = replace(self, tangential=(0.0, 0.0), prism=(0.0, 0.0, 0.0, 0.0))
        distorted = radial_part._distorted(np.outer(radii, [1.0, 0])[None])[0, :, 0]
        return float(radii[np.argmax(np.append(np.diff(distorted) <= 0, True))])

    @cached_property
    def _fisheye_curve(self) -> tuple[Float[np.ndarray, " angle"], Float[np.ndarray, " angle"]]:
        """Angles from the axis, and their radii in the photo, up to where those fold back. OpenCV's stop at 90°."""
        angles = np.linspace(0, np.pi, 4096)
        radii = angles * np.polynomial.polynomial.polyval(angles**2, (1, *self.radial))
        count = np.argmax(np.append(np.diff(radii) <= 0, True)) + 1
        return angles[:count], radii[:count]

    def directions(self, camera: Cameras) -> Float32[np.ndarray, "height width 3"]:
        """The unit ray of each pixel of the photo, in the camera's axes. NaN where the lens puts none."""
        matrix = _opencv_matrix(camera)
        if self.fisheye:
            photo = _rays(matrix, np.arange(camera.width), np.arange(camera.height))
            radius = np.linalg.norm(photo, axis=-1, keepdims=True).clip(min=1e-9)
            angles, radii = self._fisheye_curve
            angle = np.interp(radius, radii, angles, right=np.nan)
            return np.dstack([photo / radius * np.sin(angle), np.cos(angle)]).astype(np.float32)
        origins = self.origins(camera)
        rays = np.dstack([(origins - matrix[:2, 2]) / matrix.diagonal()[:2], np.ones(camera.size)])
        rays[origins[..., 0] == NOWHERE] = np.nan
        return (rays / np.linalg.norm(rays, axis=-1, keepdims=True)).astype(np.float32)

    def project(self, camera: Cameras, points: Float[np.ndarray, "point 3"]) -> Float[np.ndarray, "point 2"]:
        """From the camera's axes to the photo, with pixel centres at +0.5. NaN where the lens does not reach."""
        sideways = np.linalg.norm(points[:, :2], axis=1, keepdims=True).clip(min=1e-12)
        if self.fisheye:
            angle = np.arctan2(sideways, points[:, 2:])
            photo = points[:, :2] / sideways * np.interp(angle, *self._fisheye_curve, right=np.nan)
        else:
            reached = sideways <= self._max_radius * points[:, 2:]
            rays = np.divide(points[:, :2], points[:, 2:], out=np.zeros_like(points[:, :2]), where=reached)
            photo = np.where(reached, self._distorted(rays[None])[0], np.nan)
        return photo * camera.focal.numpy() + camera.principal_point.numpy()

    def sources(self, camera: Cameras, rows: slice = slice(None)) -> Float32[np.ndarray, "row width 2"]:
        """For each pixel of the pinhole camera, where the lens put it. As OpenCV counts, with centres on integers."""
        matrix = _opencv_matrix(camera)
        band = np.arange(camera.height)[rows]
        rays = _rays(matrix, np.arange(camera.width), band)
        shifted = matrix - [[0, 0, 0], [0, 0, band[0]], [0, 0, 0]]
        rectify = cv2.fisheye.initUndistortRectifyMap if self.fisheye else cv2.initUndistortRectifyMap
        pixels = np.dstack(
            rectify(matrix, self._opencv_terms, np.eye(3), shifted, (camera.width, len(band)), cv2.CV_32F)
        )
        if self._k4:
            pixels += self._k4_term(rays) * matrix.diagonal()[:2]
        pixels[np.hypot(rays[..., 0], rays[..., 1]) > self._max_radius] = NOWHERE
        return pixels

    def origins(self, camera: Cameras) -> Float32[np.ndarray, "height width 2"]:
        """The inverse of `sources`: for each pixel of the photo, where the pinhole camera has it."""
        matrix = _opencv_matrix(camera)
        step = math.ceil(max(camera.size) / _GRID)
        # The grid has a margin of one cell, so that cv2.resize interpolates up to the image's border.
        rows, columns = ((np.arange(-1, side // step + 2) + 0.5) * step - 0.5 for side in camera.size)
        photo = _rays(matrix, columns, rows)
        rays = self._undistorted(photo)
        errors = np.abs(self._distorted(rays) - photo) * matrix.diagonal()[:2]
        solved = (errors.max(-1) < 0.05) & (np.linalg.norm(rays, axis=-1) <= self._max_radius)
        grid = np.dstack([(rays * matrix.diagonal()[:2] + matrix[:2, 2]) * solved[..., None], ~solved]).astype(
            np.float32
        )
        dense = cv2.resize(grid, None, fx=step, fy=step)[step : step + camera.height, step : step + camera.width]
        return np.where(dense[..., 2:] > 0, np.float32(NOWHERE), dense[..., :2])


def photo_pixels(
    points: Float[np.ndarray, "point 3"], camera: Cameras, lens: Lens | None
) -> Float[np.ndarray, "point 2"]:
    """From the camera's axes to its photo, with pixel centres at +0.5. NaN where the camera cannot see."""
    if lens is not None:
        return lens.project(camera, points)
    on_plane = points[:, :2] / np.where(points[:, 2:] > NEAR, points[:, 2:], np.nan)
    return on_plane * camera.focal.numpy() + camera.principal_point.numpy()


def _opencv_matrix(camera: Cameras) -> Float[np.ndarray, "3 3"]:
    return camera.intrinsics[0].cpu().numpy() - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]


def _rays(
    matrix: Float[np.ndarray, "3 3"], columns: Float[np.ndarray, " column"], rows: Float[np.ndarray, " row"]
) -> Rays:
    return np.dstack(np.meshgrid((columns - matrix[0, 2]) / matrix[0, 0], (rows - matrix[1, 2]) / matrix[1, 1]))


def finite(value: Any, name: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise VggdError(f"{name!r} must be a finite number, not {value!r}.")


def lens_of(entry: Mapping[str, Any]) -> Lens | None:
    """From a camera's `distortion`: a list in OpenCV's order, or its terms by name."""
    model = str(entry.get("distortion_model") or entry.get("camera_model") or "OPENCV").strip().upper()
    if model not in _FISHEYES + _PINHOLES:
        raise VggdError(f"The distortion model {model!r} is not supported. {suggest(model, _FISHEYES + _PINHOLES)}")
    fisheye = model in _FISHEYES
    given = entry.get("distortion") or entry.get("camera_distortion") or []
    if isinstance(given, dict):
        terms = ("k1", "k2", "k3", "k4") if fisheye else OPENCV_TERMS
        if unknown := [term for term in given if term not in terms and _says_something(given[term])]:
            raise VggdError(f"The distortion has the unknown term {unknown[0]!r}. {suggest(unknown[0], terms)}")
        given = [given.get(term, 0) for term in terms]
    if not isinstance(given, list):
        raise VggdError(f"The distortion must be a list of numbers in OpenCV's order, not {given!r}.")
    if len(given) == 1 and isinstance(given[0], list):  # OpenCV's calibration returns one row.
        given = given[0]
    return Lens.from_opencv([finite(value, "distortion") for value in given], fisheye)


def _says_something(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(_says_something, value)) if isinstance(value, list) else bool(value)


def refuse_unread_lens(entry: Mapping[str, Any], read: Collection[str], remedy: str) -> None:
    """A field that describes the lens is never passed over, unless it is zero."""
    for key, value in entry.items():
        if key not in read and _LENS_WORDS.search(key.lower()) and _says_something(value):
            raise VggdError(f"{key!r} seems to describe the lens's distortion, in a form that is not read. {remedy}")
