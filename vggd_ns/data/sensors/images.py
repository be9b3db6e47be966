"""Reading images at a working size."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image

from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.decoding import as_rgb, open_image, stored_size
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras
from vggd_ns.support.errors import BadFileError

_BAND = 128
"""Rows that are undistorted at a time."""


@dataclass(frozen=True)
class Window:
    """A part of an image, in shares of its sides, and the size at which to read it."""

    size: tuple[int, int]
    left: float = 0.0
    top: float = 0.0
    extent: float = 1.0

    def box(self, width: float, height: float) -> tuple[float, float, float, float]:
        right = min(self.left + self.extent, 1)
        bottom = min(self.top + self.extent, 1)
        return self.left * width, self.top * height, right * width, bottom * height

    def camera(self, whole: Cameras) -> Cameras:
        intrinsics = whole.resized(*self.size).intrinsics
        intrinsics[:, 0, 2] -= self.left * self.size[1]
        intrinsics[:, 1, 2] -= self.top * self.size[0]
        intrinsics[:, :2] /= self.extent
        return whole.with_(intrinsics=intrinsics, height=self.size[0], width=self.size[1])

    def enough(self, whole: tuple[int, int]) -> tuple[int, int]:
        """A size of the whole image from which the window comes out as from the original: twice as fine as it is."""
        height, width = (min(math.ceil(2 * side / self.extent - 0.5), most) for side, most in zip(self.size, whole))
        return height, width

    def of_map(self, values: Shaped[np.ndarray, "row column"]) -> Shaped[np.ndarray, "height width"]:
        image = Image.fromarray(values)
        return np.array(image.resize((self.size[1], self.size[0]), Image.Resampling.BILINEAR, self.box(*image.size)))


def read_image(shot: Shot, window: Window) -> UInt8[np.ndarray, "height width 3"]:
    """Undistorted, and resized bicubically. Alpha and EXIF rotation are ignored, as calibration ignores them."""
    with open_image(shot.path) as image:
        _check_size(shot, stored_size(image))
        height, width = window.enough(shot.camera.size)
        drafted = image.draft("RGB", (width, height))  # A JPEG decodes much faster at a half or a quarter.
        whole = (shot.camera.width, shot.camera.height) if drafted is None else drafted[1][2:]
        rgb = as_rgb(image, shot.path)
        if shot.lens is not None:
            distorted = np.asarray(rgb.resize((width, height), Image.Resampling.BICUBIC, (0, 0, whole[0], whole[1])))
            rgb = Image.fromarray(undistorted(distorted, shot.lens, shot.camera, cv2.BORDER_REPLICATE))
            whole = rgb.size
        return np.array(rgb.resize((window.size[1], window.size[0]), Image.Resampling.BICUBIC, window.box(*whole)))


def _check_size(shot: Shot, size: tuple[int, int]) -> None:
    if size == shot.camera.size:
        return
    turned = " EXIF rotation is ignored: turn the pixels themselves." if size[::-1] == shot.camera.size else ""
    raise BadFileError(
        f"{shot.path} is {size[1]} x {size[0]}, but is calibrated as {shot.camera.width} x {shot.camera.height}. "
        f"Use the original image, or scale its listed size and intrinsics alike.{turned}"
    )


def undistorted(pixels: np.ndarray, lens: Lens, camera: Cameras, border: int) -> np.ndarray:
    """`pixels` are the whole photo, at any size."""
    camera = camera.resized(*pixels.shape[:2])
    result = np.empty_like(pixels)
    for top in range(0, camera.height, _BAND):
        rows = slice(top, top + _BAND)
        sources = lens.sources(camera, rows)
        result[rows] = cv2.remap(pixels, sources[..., 0], sources[..., 1], cv2.INTER_LINEAR, borderMode=border)
    return result
