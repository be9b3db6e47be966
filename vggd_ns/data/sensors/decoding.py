"""Image files as their pixels are stored, whatever the format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from vggd_ns.data.containers.members import open_file, read_bytes
from vggd_ns.geometry.cameras import MAX_SIDE
from vggd_ns.support.errors import BadFileError, VggdError

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM")
"""Not every format that Pillow knows: for some it starts another program."""
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm")
_SIGNATURES = (b"\xff\xd8", b"\x89PNG", b"II*\0", b"MM\0*", b"RIFF", b"BM", b"P5", b"P6")
_UNTURN = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
_CONVERT = "Convert the images to 8 bits, with one exposure for the whole drive."

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below ours.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_SIDE**2)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with open_file(path) as file, Image.open(file, formats=FORMATS) as image:
            yield image
    except VggdError:
        raise
    except Image.DecompressionBombError:
        raise BadFileError(f"The image {path} has a side of over {MAX_SIDE:,} pixels. Reduce it.") from None
    except UnidentifiedImageError:
        raise BadFileError(f"Cannot read the image {path}: {_why_unknown(path)}") from None
    except (OSError, SyntaxError, ValueError) as error:
        if cause := getattr(error, "strerror", None):
            raise BadFileError(f"Cannot open the image {path}: {cause}. Check the path.") from None
        raise BadFileError(f"Cannot read the image {path}: {error}. Copy or download it again.") from None


def _why_unknown(path: Path) -> str:
    content = read_bytes(path)
    start = content[:16]
    if any(start) and not start.startswith((*_SIGNATURES, b"version https")):
        return f"its format is none of {', '.join(FORMATS)}. Convert it to JPEG or PNG."
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED) if start else None
    if pixels is not None:
        return f"it holds {pixels.dtype} values, whose brightness has no agreed scale. {_CONVERT}"
    return "it is empty or damaged. Copy or download it again."


def stored_size(image: Image.Image) -> tuple[int, int]:
    """Height and width, before any rotation that metadata asks for."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.tag_v2[ExifTags.Base.ImageLength], image.tag_v2[ExifTags.Base.ImageWidth]
    return image.height, image.width


def image_size(path: Path) -> tuple[int, int]:
    with open_image(path) as image:
        return stored_size(image)


def unturned(image: Image.Image) -> Image.Image:
    """Calibration knows nothing of an orientation tag. Pillow ignores it in every format but TIFF."""
    orientation = image.getexif().get(ExifTags.Base.Orientation) if image.format == "TIFF" else None
    return image.transpose(_UNTURN[orientation]) if orientation in _UNTURN else image


def as_rgb(image: Image.Image, path: Path) -> Image.Image:
    """Eight bits a channel. Deeper values are scaled if they fill their range, and refused if it is unknown."""
    if image.mode == "F":
        raise BadFileError(f"The image {path} holds floats, whose brightness has no agreed scale. {_CONVERT}")
    packing = str(image.tile[0][3]) if getattr(image, "tile", None) else ""  # pyright: ignore[reportAttributeAccessIssue]
    image = unturned(image)
    if image.mode.startswith("I"):  # Pillow would clip deep grey instead of scaling it.
        values = np.asarray(image)
        brightest = 4095 if "I;12" in packing else 65_535
        _check_range(path, int(values.max()) * 65_535 // brightest)
        image = Image.fromarray(cv2.convertScaleAbs(values.astype(np.uint16), alpha=255 / brightest))
    elif any(deep in packing for deep in (";16B", ";16L", ";16N")):  # Of deep colour, Pillow keeps the high bytes.
        _check_range(path, 256 * int(np.asarray(image.convert("RGB")).max()) + 255)
    return image if image.mode == "RGB" else image.convert("RGB")


def _check_range(path: Path, brightest: int) -> None:
    if not 2**14 <= brightest < 2**16:
        raise BadFileError(
            f"The image {path} holds values of {brightest.bit_length()} bits in a deeper file, so its brightness is "
            f"unknown. Scale them to fill 16 bits. Or: {_CONVERT}"
        )
