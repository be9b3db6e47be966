"""From an Image or a CompressedImage message to the content of an image file."""

import re
from typing import Any

import cv2
import numpy as np

# OpenCV names a Bayer pattern from its second row and column, and ROS from its first.
_BAYER = {
    "bayer_rggb": cv2.COLOR_BayerBG2BGR,
    "bayer_bggr": cv2.COLOR_BayerRG2BGR,
    "bayer_gbrg": cv2.COLOR_BayerGR2BGR,
    "bayer_grbg": cv2.COLOR_BayerGB2BGR,
}
_OF_ANY_DEPTH: dict[str, tuple[int, int | None]] = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, None),
    **{name: (1, conversion) for name, conversion in _BAYER.items()},
}
ENCODINGS: dict[str, tuple[int, int | None]] = {
    **{f"{name}{bits}": layout for name, layout in _OF_ANY_DEPTH.items() for bits in (8, 16)},
    **dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2BGR_YUY2)),
    "8UC3": (3, None),
    "8UC1": (1, None),
}
"""The number of channels, and the conversion to OpenCV's order."""


def encoding_of(message: Any) -> str:
    return message.format if hasattr(message, "format") else message.encoding


def is_photo(encoding: str) -> bool:
    """Not a depth map, nor a video's packet."""
    if encoding in ENCODINGS:
        return True
    return bool(
        re.search(r"jpe?g|png|tiff?|webp|bmp|^$", encoding, re.I) and not re.search(r"Depth|16UC|32FC", encoding)
    )


def image_file(message: Any) -> bytes:
    """Raises ValueError for a message that does not hold what it says."""
    try:
        return _from_compressed(message) if hasattr(message, "format") else _from_pixels(message)
    except cv2.error:
        raise ValueError(f"it does not hold an image in {encoding_of(message)}") from None


def _from_compressed(message: Any) -> bytes:
    """image_transport's format is `ORIGINAL; CODEC compressed STORED`, where OpenCV has taken STORED for BGR."""
    original, _, stored = message.format.partition(";")
    if original.startswith("bayer") and original in ENCODINGS:
        pixels = cv2.imdecode(message.data, cv2.IMREAD_UNCHANGED)
        if pixels is not None and pixels.ndim == 2:
            return _encoded(pixels, ENCODINGS[original][1])
    if "compressed rgb" in stored:
        return _encoded(cv2.imdecode(message.data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH), cv2.COLOR_RGB2BGR)
    return message.data.tobytes()


def _from_pixels(message: Any) -> bytes:
    if message.encoding not in ENCODINGS:
        raise ValueError(f"its encoding {message.encoding!r} is none of {', '.join(ENCODINGS)}")
    channels, conversion = ENCODINGS[message.encoding]
    kind = np.dtype((">u2" if message.is_bigendian else "<u2") if message.encoding.endswith("16") else "u1")
    strides = (message.step, channels * kind.itemsize, kind.itemsize)
    pixels = np.ndarray((message.height, message.width, channels), kind, message.data, strides=strides)
    return _encoded(np.ascontiguousarray(pixels, kind.newbyteorder("=")), conversion)


def _encoded(pixels: Any, conversion: int | None) -> bytes:
    """Without loss, and without the time that compression takes."""
    if conversion is not None:
        pixels = cv2.cvtColor(pixels, conversion)
    if pixels.dtype == np.uint8:
        return cv2.imencode(".pnm", pixels)[1].tobytes()
    return cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_COMPRESSION, 0])[1].tobytes()
