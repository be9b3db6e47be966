"""Lens distortion: OpenCV's models and nerfstudio's, and the fields in which files give them."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Float32

from vggd_ns.geometry import Cameras
from vggd_ns.support.errors import VggdError, suggest

Plane = Float[np.ndarray, "*shape"]

NOWHERE = -1e4
"""The source of a pixel that has none."""
OPENCV_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "tau_x", "tau_y")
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

    def _stretch(self, squared: Plane) -> Plane:
        """The radius in the photo over the pinhole's."""
        if not self.fisheye:
            return _series(self.radial, squared) / _series(self.divisor, squared)
        radius = np.sqrt(squared).clip(min=1e-12)
        angle = np.arctan(radius)
        return angle / radius * _series(self.radial, angle**2)

    def _skid(self, x: Plane, y: Plane) -> tuple[Plane, Plane]:
        """The part that is not radial."""
        p1, p2 = self.tangential
        s1, s2, s3, s4 = self.prism
        squared = x * x + y * y
        across = 2 * p1 * x * y + p2 * (squared + 2 * x * x) + (s1 + s2 * squared) * squared
        down = 2 * p2 * x * y + p1 * (squared + 2 * y * y) + (s3 + s4 * squared) * squared
        return across, down

    def _radii(self) -> tuple[Plane, Plane]:
        """A pinhole's radii and the photo's, as far as both rise. Beyond that the fitted polynomial folds back."""
        straight = np.tan(np.linspace(0, 1.55, 4096))
        bent = straight * self._stretch(straight**2)
        count = int(np.argmax(np.append(np.diff(bent) <= 0, True))) + 1
        return straight[:count], bent[:count]

    def sources(self, camera: Cameras, rows: slice = slice(None)) -> Float32[np.ndarray, "row width 2"]:
        """For each pixel of the pinhole camera, where the lens put it. As OpenCV counts, with centres on integers."""
        x, y = _rays(camera, rows)
        squared = x * x + y * y
        stretch = self._stretch(squared)
        across, down = self._skid(x, y)
        return _pixels(camera, x * stretch + across, y * stretch + down, squared > self._radii()[0][-1] ** 2)

    def origins(self, camera: Cameras, rows: slice = slice(None)) -> Float32[np.ndarray, "row width 2"]:
        """The inverse of `sources`: for each pixel of the photo, where the pinhole camera has it."""
        straight, bent = self._radii()
        photo_x, photo_y = np.broadcast_arrays(*_rays(camera, rows))
        x, y, radius = photo_x, photo_y, np.zeros(1)
        for _ in range(8 if any(self.tangential + self.prism) else 1):
            across, down = self._skid(x, y)
            radius = np.hypot(photo_x - across, photo_y - down).clip(min=1e-12)
            shrink = np.interp(radius, bent, straight) / radius
            x = (photo_x - across) * shrink
            y = (photo_y - down) * shrink
        return _pixels(camera, x, y, radius > bent[-1])


def _series(coefficients: Sequence[float], value: Plane) -> Plane:
    total = np.zeros_like(value)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * value
    return 1 + total


def _rays(camera: Cameras, rows: slice) -> tuple[Plane, Plane]:
    fx, fy = camera.focal[0].tolist()
    cx, cy = camera.principal_point[0].tolist()
    x = (np.arange(camera.width, dtype=np.float32) + 0.5 - cx) / fx
    y = (np.arange(camera.height, dtype=np.float32)[rows] + 0.5 - cy) / fy
    return x[None], y[:, None]


def _pixels(camera: Cameras, x: Plane, y: Plane, lost: np.ndarray) -> Float32[np.ndarray, "row width 2"]:
    fx, fy = camera.focal[0].tolist()
    cx, cy = camera.principal_point[0].tolist()
    pixels = np.stack([x * fx + (cx - 0.5), y * fy + (cy - 0.5)], axis=-1).astype(np.float32)
    pixels[lost] = NOWHERE
    return pixels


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
