"""Working resolutions."""

import math

from vggd_ns.support.errors import VggdError

MIN_SIDE, MAX_SIDE = 16, 2048


def size_for(aspect: float, pixels: int) -> tuple[int, int]:
    """A height and width in multiples of 8, with about this width over height and this area."""
    height, width = (max(8 * round(math.sqrt(pixels * ratio) / 8), MIN_SIDE) for ratio in (1 / aspect, aspect))
    return height, width


def checked_size(size: tuple[int, int]) -> tuple[int, int]:
    height, width = size
    if not MIN_SIDE <= min(size) <= max(size) <= MAX_SIDE:
        raise VggdError(
            f"A resolution of {height} x {width} is outside the limits. Use sides of {MIN_SIDE} to {MAX_SIDE}."
        )
    return height, width
