"""MP4 files through PyAV, which brings its own encoder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from jaxtyping import UInt8

from vggd_ns.support.files import atomic

_ENCODING = {"crf": "18", "preset": "veryfast", "threads": "2"}
"""The number of threads is fixed, since the bytes depend on it."""


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[UInt8[np.ndarray, "height width 3"]], None]]:
    """Yield a function that adds one frame. Frames are encoded as they come."""
    with atomic(path) as temporary, av.open(str(temporary), "w") as container:
        stream: Any = container.add_stream("libx264", Fraction(rate).limit_denominator(100), _ENCODING)

        def add(pixels: UInt8[np.ndarray, "height width 3"]) -> None:
            pixels = np.pad(pixels, ((0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)), mode="edge")
            if not stream.codec_context.is_open:
                stream.height, stream.width, stream.pix_fmt = *pixels.shape[:2], "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))

        yield add
        container.mux(stream.encode())
