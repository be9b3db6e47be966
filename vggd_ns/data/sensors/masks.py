"""Masks of the car's body: finding their files, and reading them at a working size."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image, ImageChops

from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.decoding import SUFFIXES, open_image, unturned
from vggd_ns.data.sensors.images import Window, undistorted
from vggd_ns.geometry.resizing import MOSTLY_SCENE
from vggd_ns.support.errors import VggdError, suggest
from vggd_ns.support.files import stamp

UNSEEN = "unseen"


def find_masks(
    root: Path | None, folder: Path | None, channels: Sequence[str], taken: Collection[Path] = ()
) -> dict[str, Path]:
    """Each camera's mask file, from `folder` or else the dataset's own. Files that are `taken` serve single images."""
    place = folder or (root and root / "masks")
    files = [path for path in sorted(place.glob("[!.]*")) if path.suffix.lower() in SUFFIXES] if place else []
    if folder is not None and not files:
        raise VggdError(f"There is no mask in {folder}. Name each after its camera, such as {channels[0]}.png.")
    masks: dict[str, Path] = {}
    for path in files:
        if folder is None and path in taken:
            continue
        if path.stem not in channels:
            raise VggdError(f"The mask {path} is named after no camera. {suggest(path.stem, channels)}")
        if masks.setdefault(path.stem, path) != path:
            raise VggdError(f"{masks[path.stem]} and {path.name} are masks of one camera. Remove one.")
    return masks


def read_mask(shot: Shot, window: Window) -> Bool[np.ndarray, "height width"] | None:
    """True where a pixel shows only the scene: not the car's body, nor what lies outside the lens's picture."""
    path = shot.mask_path
    if path is not None and shot.lens is None:
        return _undistorted_mask(path, tuple(stamp(path)), window).copy()
    mask = _found_mask(shot) if path is None else _decoded(path)
    if shot.lens is None:
        return None if mask is None else _resized(mask, window)
    size = window.enough(shot.camera.size)
    distorted = np.full(size, 255, np.uint8) if mask is None else Window(size).of_map(mask)
    return window.of_map(undistorted(distorted, shot.lens, shot.camera, cv2.BORDER_CONSTANT)) > 255 * MOSTLY_SCENE


def beside(image: PurePath, folder: str) -> PurePosixPath:
    """The name of a replayed image's depth map or mask. Both names are within the dataset."""
    return PurePosixPath(folder, *image.parts[1:]).with_suffix(".png")


def read_seen(root: Path, shot: Shot, window: Window) -> Bool[np.ndarray, "height width"] | None:
    """False where a replay's `unseen` folder marks most of a pixel. None for an image without such a mask."""
    path = root / beside(shot.path.relative_to(root), UNSEEN) if shot.path.is_relative_to(root) else None
    if path is None or not path.is_file():
        return None
    with open_image(path) as image:
        unseen = np.asarray(image.convert("L"))
    if shot.lens is not None:
        unseen = undistorted(unseen, shot.lens, shot.camera, cv2.BORDER_REPLICATE)
    return window.of_map(unseen) < 128


def _found_mask(shot: Shot) -> UInt8[np.ndarray, "row column"] | None:
    body = None if shot.find_body is None else shot.find_body()
    return None if body is None else (~body).astype(np.uint8) * 255


def _resized(mask: UInt8[np.ndarray, "row column"], window: Window) -> Bool[np.ndarray, "height width"]:
    return window.of_map((mask > 0).astype(np.float32)) > MOSTLY_SCENE


@lru_cache(maxsize=24)
def _undistorted_mask(path: Path, version: tuple[int, ...], window: Window) -> Bool[np.ndarray, "height width"]:
    return _resized(_decoded(path), window)


def _decoded(path: Path) -> UInt8[np.ndarray, "row column"]:
    """255 where it is brighter than half its brightest, so that masks of 0 and 1 serve too. Transparent is black."""
    with open_image(path) as image:
        stored = unturned(image)
        grey = np.asarray(stored if stored.mode[0] in "IF" else _over_black(stored))
    if not grey.any():
        raise VggdError(f"The mask {path} hides everything. Make the scene white and the car's body black.")
    return (grey > grey.max() / 2).astype(np.uint8) * 255


def _over_black(image: Image.Image) -> Image.Image:
    return ImageChops.multiply(*image.convert("RGBA").convert("LA").split())
