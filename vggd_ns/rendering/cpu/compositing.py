"""Compiled kernels that blend splats front to back, one band of 16 rows at a time, and their gradients.

They walk splat by splat over the pixels that each can reach, where gsplat walks pixel by pixel over a tile's splats.
The result is the same, and splats of a pixel's size cost far less. A band's buffers hold blocks of 4 x 4 pixels, with
one pixel in each lane. A visit is one splat in one block. Visits are listed first and blended after, since a loop
without branches runs several times as fast.
"""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int32, Int64
from numba import njit

from vggd_ns.geometry.gaussians import MIN_ALPHA
from vggd_ns.rendering.cpu.lanes import LANES, any_lane, broadcast, load, minimum, store, total, where
from vggd_ns.rendering.cpu.projection import BLUE, DEPTH, GREEN, OPACITY, RED, SPLAT_SIZE, TILE, XX, XY, YY, X, Y

MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4

Splats = Float32[np.ndarray, "splat 10"]
Boxes = Int32[np.ndarray, "splat 4"]
Members = Int32[np.ndarray, " member"]
Blocks = Float32[np.ndarray, "block plane 16"]
Visits = Int64[np.ndarray, " visit"]
"""The splat in the upper 32 bits, then the block's column, and its row in the lowest two."""
Image = Float32[np.ndarray, "5 height width"]
"""Red, green, blue, depth and alpha."""

# A block's planes. They begin as an Image's channels do; the backward pass holds the channels' gradients there.
_PLANES = 8
_R, _G, _B, _Z, _ALPHA, _LIGHT, _END, _BEHIND = range(0, _PLANES * LANES, LANES)
_MAX_FADE = np.float32(-2 * np.log(MIN_ALPHA) + 0.01)
"""The squared Mahalanobis distance beyond which even an opaque splat is too faint."""
_OPEN = 2.0**30
"""The end of a pixel that still takes splats."""
_LANE_X = np.array([0.5, 1.5, 2.5, 3.5] * 4, np.float32)
_LANE_Y = _LANE_X.reshape(4, 4).T.flatten()
_BATCH = 1024
"""Visits that are listed before they are blended."""
_RUN = 8
"""Visits along a row that are written at once, whether all are needed or not."""

_kernel = njit(nogil=True, cache=True, error_model="numpy")
_inlined = njit(nogil=True, cache=True, error_model="numpy", forceinline=True)


@_kernel
def members_by_band(boxes: Boxes, bands: int) -> tuple[Members, Int64[np.ndarray, " band"]]:
    """The splats that reach each band in turn, and where each band's begin and end."""
    changes = np.zeros(bands + 2, np.int64)
    for i in range(len(boxes)):
        changes[boxes[i, 2] // TILE + 1] += 1
        changes[(boxes[i, 3] - 1) // TILE + 2] -= 1
    starts = changes.cumsum().cumsum()
    members, places = np.empty(starts[-1], np.int32), starts.copy()
    for i in range(len(boxes)):
        for band in range(boxes[i, 2] // TILE, (boxes[i, 3] - 1) // TILE + 1):
            members[places[band]] = i
            places[band] += 1
    return members, starts


@_kernel
def sorted_by_depth(splats: Splats, boxes: Boxes, members: Members) -> tuple[Members, Splats, Boxes]:
    """Nearest first, with their splats and boxes: a stable radix sort on the bits of their positive depths."""
    bits = splats.view(np.int32)
    keys, spare = np.empty(len(members), np.int64), np.empty(len(members), np.int64)
    for n in range(len(members)):
        keys[n] = (np.int64(bits[members[n], DEPTH]) << 32) | members[n]
    for shift in (32, 43, 54):
        starts = np.zeros(2049, np.int32)
        for key in keys:
            starts[((key >> shift) & 2047) + 1] += 1
        for digit in range(2048):
            starts[digit + 1] += starts[digit]
        for key in keys:
            digit = (key >> shift) & 2047
            spare[starts[digit]] = key
            starts[digit] += 1
        keys, spare = spare, keys
    members = keys.astype(np.int32)
    own_splats, own_boxes = np.empty((len(members), SPLAT_SIZE), np.float32), np.empty((len(members), 4), np.int32)
    for n, i in enumerate(members.view(np.uint32)):
        for k in range(SPLAT_SIZE):
            own_splats[n, k] = splats[i, k]
        for k in range(4):
            own_boxes[n, k] = boxes[i, k]
    return members, own_splats, own_boxes


@_inlined
def list_visits(splats: Splats, boxes: Boxes, n: int, top: int, visits: Visits, count: int) -> int:
    """Append the blocks that a splat's ellipse reaches, and return the new count. Tiles are whole blocks."""
    left, right = np.float32(boxes[n, 0]), np.float32(boxes[n, 1] - 1)
    inverse, half = np.float32(1) / splats[n, XX], np.float32(0.5)
    shear = -splats[n, XY] * inverse
    fall = splats[n, YY] + splats[n, XY] * shear
    for row in range(max(boxes[n, 2] - top, 0) >> 2, (min(boxes[n, 3] - top, TILE) + 3) >> 2):
        above = np.float32(top + 4 * row) + half - splats[n, Y]
        below = above + np.float32(3)
        nearest = max(above, -below, np.float32(0))
        reach = np.sqrt(max(_MAX_FADE - fall * nearest * nearest, np.float32(0)) * inverse)
        centre = splats[n, X] - half
        first = int(min(max(centre + min(shear * above, shear * below) - reach, left), right)) >> 2
        last = int(max(min(centre + max(shear * above, shear * below) + reach, right), left)) >> 2
        visit, written = (n << 32) | (first << 2) | row, 0
        while written <= last - first:
            for k in range(_RUN):
                visits[np.uint64(count + written + k)] = visit + 4 * (written + k)
            written += _RUN
        count += last - first + 1
    return count


@_inlined
def visit_buffer(width: int) -> Visits:
    """Room for a batch, and for one more splat that covers the band."""
    return np.empty(_BATCH + width + 4 + _RUN, np.int64)


@_inlined
def _falloff(sigma: Any) -> Any:
    """exp(-sigma) to 1e-6 up to sigma = 6, beyond which no splat shows: a Taylor series, squared three times."""
    x = minimum(sigma, 6.0) * -0.125 + 0.375
    square = x * x
    high = (x * (1 / 5040) + 1 / 720) * square + (x * (1 / 120) + 1 / 24)
    root = high * (square * square) + ((x * (1 / 6) + 0.5) * square + (x + 1.0))
    root = root * root
    root = root * root
    return root * root * 0.049787068367863944  # exp(-3) undoes the shift to the middle of the range


@_inlined
def block_of(visit: int) -> int:
    return visit & 0xFFFFFFFF


@_inlined
def alpha_in_block(splats: Splats, visit: int, top: int) -> tuple[Any, Any, Any]:
    """A splat's alpha in a block's pixels, or 0 where it is too faint to be drawn, and their offsets from it."""
    n = np.uint64(visit >> 32)
    dx = load(_LANE_X, 0) + (block_of(visit) & ~3) - splats[n, X]
    dy = load(_LANE_Y, 0) + (top + 4 * (visit & 3)) - splats[n, Y]
    sigma = (0.5 * dx * splats[n, XX] + dy * splats[n, XY]) * dx + 0.5 * dy * dy * splats[n, YY]
    alpha = _falloff(sigma) * splats[n, OPACITY]
    return where((alpha >= MIN_ALPHA) & (sigma >= 0.0), minimum(alpha, MAX_ALPHA), 0.0), dx, dy


@_inlined
def block_count(width: int) -> int:
    return (width + 3) & ~3


@_inlined
def place_of(x: int, y: int) -> tuple[int, int]:
    """The block and the lane of a band's pixel."""
    return (x & ~3) | (y >> 2), (y & 3) * 4 + (x & 3)


@_kernel
def composite(splats: Splats, boxes: Boxes, top: int, image: Image) -> tuple[Visits, Blocks]:
    """Fill the band of `image` from row `top` with its sorted splats. Returns what the backward pass needs."""
    _, height, width = image.shape
    band = np.zeros((block_count(width), _PLANES, LANES), np.float32)
    band[:, _LIGHT // LANES], band[:, _END // LANES] = 1, _OPEN
    is_open, batch = np.ones(len(band), np.uint8), visit_buffer(width)
    shows = np.empty(len(batch), np.uint8)
    drawn, found, following = np.empty(4 * len(splats) + len(batch), np.int64), 0, 0

    while following < len(splats):
        listed = count = 0
        while following < len(splats) and listed < _BATCH:
            listed = list_visits(splats, boxes, following, top, batch, listed)
            following += 1
        for visit in batch[:listed]:
            batch[np.uint64(count)] = visit
            count += is_open[block_of(visit)]
        if found + count >= len(drawn):
            drawn = np.concatenate((drawn, drawn))

        for place in range(count):
            visit = batch[place]
            n, at = np.uint64(visit >> 32), block_of(visit) * _PLANES * LANES
            end, light = load(band, at + _END), load(band, at + _LIGHT)
            weight = where(end >= _OPEN, alpha_in_block(splats, visit, top)[0] * light, 0.0)
            lit = light - weight > MIN_TRANSMITTANCE  # The splat that would use up the light is left out.
            weight, end = where(lit, weight, 0.0), where(lit, end, visit >> 32)
            store(band, at + _END, end)
            store(band, at + _LIGHT, light - weight)
            store(band, at + _R, load(band, at + _R) + weight * splats[n, RED])
            store(band, at + _G, load(band, at + _G) + weight * splats[n, GREEN])
            store(band, at + _B, load(band, at + _B) + weight * splats[n, BLUE])
            store(band, at + _Z, load(band, at + _Z) + weight * splats[n, DEPTH])
            is_open[block_of(visit)] = any_lane(end >= _OPEN)
            shows[place] = any_lane(weight > 0.0)
        for place in range(count):
            drawn[np.uint64(found)] = batch[place]
            found += shows[place]

    for block in range(len(band)):
        at = block * _PLANES * LANES
        store(band, at + _ALPHA, 1.0 - load(band, at + _LIGHT))
    for channel in range(5):
        for y in range(min(TILE, height - top)):
            for x in range(width):
                block, lane = place_of(x, y)
                image[channel, top + y, x] = band[block, channel, lane]
    return drawn[:found], band


@_kernel
def composite_backward(splats: Splats, top: int, visits: Visits, drawn: Blocks, d_image: Image) -> Splats:
    """The gradient of each of a band's splats. It undoes the blending from back to front."""
    band = drawn.copy()
    band[:, :5] = 0
    for channel in range(5):
        for y in range(min(TILE, d_image.shape[1] - top)):
            for x in range(d_image.shape[2]):
                block, lane = place_of(x, y)
                band[block, channel, lane] = d_image[channel, top + y, x]
    d_splats, place = np.zeros_like(splats), len(visits) - 1

    while place >= 0:
        number = visits[place] >> 32
        n = np.uint64(number)
        d_red = d_green = d_blue = d_depth = broadcast(0.0)
        # Moments of the gradient in log alpha, from which those of the centre, conic and opacity follow.
        m = m_x = m_y = m_xx = m_xy = m_yy = broadcast(0.0)
        while place >= 0 and visits[place] >> 32 == number:
            visit, place = visits[place], place - 1
            at = block_of(visit) * _PLANES * LANES
            alpha, dx, dy = alpha_in_block(splats, visit, top)
            alpha = where(load(band, at + _END) > number, alpha, 0.0)
            undo = 1.0 / (1.0 - alpha)
            light = load(band, at + _LIGHT) * undo
            weight = alpha * light
            red, green, blue = load(band, at + _R), load(band, at + _G), load(band, at + _B)
            depth, behind = load(band, at + _Z), load(band, at + _BEHIND)
            worth = red * splats[n, RED] + green * splats[n, GREEN] + blue * splats[n, BLUE]
            worth = (worth + depth * splats[n, DEPTH] + load(band, at + _ALPHA)) * weight
            store(band, at + _LIGHT, light)
            store(band, at + _BEHIND, behind + worth)
            d_red, d_green = d_red + red * weight, d_green + green * weight
            d_blue, d_depth = d_blue + blue * weight, d_depth + depth * weight
            pull = where(alpha < MAX_ALPHA, worth - behind * undo * alpha, 0.0)
            pull_x, pull_y = pull * dx, pull * dy
            m, m_x, m_y = m + pull, m_x + pull_x, m_y + pull_y
            m_xx, m_xy, m_yy = m_xx + pull_x * dx, m_xy + pull_x * dy, m_yy + pull_y * dy
        sum_x, sum_y = total(m_x), total(m_y)
        d_splats[n, X] = splats[n, XX] * sum_x + splats[n, XY] * sum_y
        d_splats[n, Y] = splats[n, XY] * sum_x + splats[n, YY] * sum_y
        d_splats[n, XX], d_splats[n, XY], d_splats[n, YY] = total(m_xx * -0.5), -total(m_xy), total(m_yy * -0.5)
        d_splats[n, OPACITY], d_splats[n, DEPTH] = total(m) / splats[n, OPACITY], total(d_depth)
        d_splats[n, RED], d_splats[n, GREEN], d_splats[n, BLUE] = total(d_red), total(d_green), total(d_blue)
    return d_splats


@_kernel
def add_rows(
    target: Float32[np.ndarray, "row field"], rows: Members, values: Float32[np.ndarray, "member field"]
) -> None:
    for n, row in enumerate(rows.view(np.uint32)):
        for k in range(values.shape[1]):
            target[row, k] += values[n, k]
