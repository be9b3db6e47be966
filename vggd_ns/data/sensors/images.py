"""Reading images and masks at a working size."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8
from PIL import Image

from vggd_ns.data.records import Shot
from vggd_ns.geometry import Cameras
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import stamp

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM")
"""Not every format that Pillow knows: for some it starts another program."""


@dataclass(frozen=True)
class Window:
    """A part of an image, in shares of its sides, and the size at which to read it."""

    size: tuple[int, int]
    left: float = 0.0
    top: float = 0.0
    extent: float = 1.0

    def box(self, width: float, height: float) -> tuple[float, float, float, float]:
        right, bottom = min(self.left + self.extent, 1), min(self.top + self.extent, 1)
        return self.left * width, self.top * height, right * width, bottom * height

    def camera(self, whole: Cameras) -> Cameras:
        intrinsics = whole.resized(*self.size).intrinsics
        intrinsics[:, 0, 2] -= self.left * self.size[1]
        intrinsics[:, 1, 2] -= self.top * self.size[0]
        intrinsics[:, :2] /= self.extent
        return whole.with_(intrinsics=intrinsics, height=self.size[0], width=self.size[1])

    def of_map(self, values: Float32[np.ndarray, "row column"]) -> Float32[np.ndarray, "height width"]:
        image = Image.fromarray(values)
        return np.array(image.resize((self.size[1], self.size[0]), Image.Resampling.BILINEAR, self.box(*image.size)))


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except VggdError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadFileError(f"Cannot read the image {path}: {cause}. Copy or download it again.") from None


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    return image


def read_image(shot: Shot, window: Window) -> UInt8[np.ndarray, "height width 3"]:
    """Undistorted, and resized bicubically. Alpha and EXIF rotation are ignored, as calibration ignores them."""
    with open_image(shot.path) as image:
        if image.size[::-1] != shot.camera.size:
            raise BadFileError(
                f"{shot.path} is {image.width} x {image.height}, but is calibrated as {shot.camera.width} x "
                f"{shot.camera.height}. Use the original image, or scale its listed size and intrinsics alike."
            )
        whole = image.size
        if shot.lens is None:  # A JPEG decodes much faster at a half or a quarter; twice the target keeps the result.
            height, width = (round(2 * side / window.extent) for side in window.size)
            drafted = image.draft("RGB", (width, height))
            whole = whole if drafted is None else drafted[1][2:]
        rgb = image if image.mode == "RGB" else _eight_bit(image).convert("RGB")
        if shot.lens is not None:
            rgb = Image.fromarray(_undistorted(np.asarray(rgb), shot, cv2.BORDER_REPLICATE))
        return np.array(rgb.resize((window.size[1], window.size[0]), Image.Resampling.BICUBIC, window.box(*whole)))


def _undistorted(pixels: np.ndarray, shot: Shot, border: int) -> np.ndarray:
    assert shot.lens is not None
    sources = shot.lens.sources(shot.camera)
    return cv2.remap(pixels, sources[..., 0], sources[..., 1], cv2.INTER_LINEAR, borderMode=border)


def read_mask(shot: Shot, window: Window) -> Bool[np.ndarray, "height width"] | None:
    """True where a pixel shows only the scene: not the car's body, nor what lies outside the lens's picture."""
    if shot.lens is None:
        return None if shot.mask_path is None else _small_mask(shot.mask_path, tuple(stamp(shot.mask_path)), window)
    kept = np.ones((1, 1), np.float32) if shot.mask_path is None else _mask(shot.mask_path)
    kept = _undistorted(Window(shot.camera.size).of_map(kept), shot, cv2.BORDER_CONSTANT)
    return window.of_map(kept) > 0.8


@lru_cache(maxsize=32)
def _small_mask(path: Path, version: tuple[int, ...], window: Window) -> Bool[np.ndarray, "height width"]:
    return window.of_map(_mask(path)) > 0.8


def _mask(path: Path) -> Float32[np.ndarray, "row column"]:
    """1 where it is brighter than half its brightest, so that masks of 0 and 1 serve too. Transparent is black."""
    with open_image(path) as image:
        deep = image.mode.startswith("I")
        grey = np.asarray(image) if deep else np.asarray(image.convert("RGBA").convert("LA"), int).prod(-1)
    if not grey.any():
        raise VggdError(f"The mask {path} hides everything. Make the scene white and the car's body black.")
    return (grey > grey.max() / 2).astype(np.float32)
