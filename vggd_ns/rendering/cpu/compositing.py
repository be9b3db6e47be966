"""Compiled kernels that blend splats front to back, one band of 16 rows at a time, and their gradients.

They walk splat by splat over the pixels that each can reach, where gsplat walks pixel by pixel over a tile's splats.
The result is the same, and splats of a pixel's size cost far less. A band's buffers hold blocks of 4 x 2 pixels, each
of which is one vector register per plane.
"""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int32
from numba import njit

from vggd_ns.geometry.gaussians import MIN_ALPHA
from vggd_ns.rendering.cpu.lanes import LANES, any_lane, broadcast, load, store, total, where
from vggd_ns.rendering.cpu.projection import BLUE, DEPTH, GREEN, OPACITY, RED, SPLAT_SIZE, TILE, XX, XY, YY, X, Y

MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4

Splats = Float32[np.ndarray, "splat 10"]
Boxes = Int32[np.ndarray, "splat 4"]
Members = Int32[np.ndarray, " member"]
Blocks = Float32[np.ndarray, "block_row block_column plane 8"]
Image = Float32[np.ndarray, "5 height width"]
"""Red, green, blue, depth and alpha."""

# A block's planes. They begin as an Image's channels do; the backward pass holds the channels' gradients there.
_PLANES = 8
_R, _G, _B, _Z, _ALPHA, _LIGHT, _END, _BEHIND = range(0, _PLANES * LANES, LANES)
_OPEN = 2.0**30
"""The end of a pixel that still takes splats."""
_LANE_X = np.array([0.5, 1.5, 2.5, 3.5] * 2, np.float32)
_LANE_Y = np.array([0.5] * 4 + [1.5] * 4, np.float32)

_kernel = njit(nogil=True, cache=True, error_model="numpy")


@_kernel
def sorted_members(splats: Splats, boxes: Boxes, top: int) -> Members:
    """The splats that reach a band, nearest first: a stable radix sort on the bits of their positive depths."""
    members = np.empty(len(boxes) + 1, np.int32)
    count = 0
    for i in range(len(boxes)):
        members[count] = i
        count += (boxes[i, 2] < top + TILE) & (boxes[i, 3] > top)
    bits = splats.view(np.int32)
    keys, spare = np.empty(count, np.int64), np.empty(count, np.int64)
    for n in range(count):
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
    return keys.astype(np.int32)


@_kernel
def gather(splats: Splats, boxes: Boxes, members: Members, top: int) -> tuple[Splats, Boxes]:
    """The members in order, with their boxes in the band's blocks. Tiles are whole blocks, so none is overstepped."""
    own, blocks = np.empty((len(members), SPLAT_SIZE), np.float32), np.empty((len(members), 4), np.int32)
    for n, i in enumerate(members):
        for k in range(SPLAT_SIZE):
            own[n, k] = splats[i, k]
        blocks[n, 0], blocks[n, 1] = boxes[i, 0] >> 2, (boxes[i, 1] + 3) >> 2
        blocks[n, 2], blocks[n, 3] = max(boxes[i, 2] - top, 0) >> 1, (min(boxes[i, 3] - top, TILE) + 1) >> 1
    return own, blocks


@_kernel
def _falloff(sigma: Any) -> Any:
    """exp(-sigma) to 1e-6 up to sigma = 6, beyond which no splat shows: a Taylor series, squared three times."""
    x = where(sigma < 6.0, sigma, 6.0) * -0.125 + 0.375
    root = (((((x * (1 / 5040) + 1 / 720) * x + 1 / 120) * x + 1 / 24) * x + 1 / 6) * x + 0.5) * x * x + x + 1.0
    root = root * root
    root = root * root
    return root * root * 0.049787068367863944  # exp(-3) undoes the shift to the middle of the range


@njit(nogil=True, cache=True, error_model="numpy", inline="always")
def alpha_in_block(splats: Splats, n: int, left: int, top: int) -> Any:
    """A splat's alpha in the eight pixels of a block, and 0 where it is too faint to be drawn."""
    dx = load(_LANE_X, 0) + left - splats[n, X]
    dy = load(_LANE_Y, 0) + top - splats[n, Y]
    half_xx, xy, half_yy = broadcast(splats[n, XX]) * 0.5, broadcast(splats[n, XY]), broadcast(splats[n, YY]) * 0.5
    sigma = (half_xx * dx + xy * dy) * dx + half_yy * dy * dy
    alpha = _falloff(sigma) * splats[n, OPACITY]
    return where((alpha >= MIN_ALPHA) & (sigma >= 0.0), where(alpha < MAX_ALPHA, alpha, MAX_ALPHA), 0.0)


@_kernel
def composite(splats: Splats, boxes: Boxes, top: int, image: Image) -> tuple[Members, Blocks]:
    """Fill the band of `image` from row `top`. Returns what the backward pass needs."""
    members = sorted_members(splats, boxes, top)
    splats, boxes = gather(splats, boxes, members, top)
    columns = (image.shape[2] + 3) >> 2
    band = np.zeros((TILE // 2, columns, _PLANES, LANES), np.float32)
    band[:, :, _LIGHT // LANES], band[:, :, _END // LANES] = 1, _OPEN

    for n in range(len(members)):
        for row in range(boxes[n, 2], boxes[n, 3]):
            for column in range(boxes[n, 0], boxes[n, 1]):
                at = (row * columns + column) * _PLANES * LANES
                end = load(band, at + _END)
                if not any_lane(end >= _OPEN):
                    continue
                light = load(band, at + _LIGHT)
                weight = where(end >= _OPEN, alpha_in_block(splats, n, 4 * column, top + 2 * row) * light, 0.0)
                lit = light - weight > MIN_TRANSMITTANCE  # The splat that would use up the light is left out.
                weight = where(lit, weight, 0.0)
                store(band, at + _END, where(lit, end, n))
                store(band, at + _LIGHT, light - weight)
                store(band, at + _R, load(band, at + _R) + weight * splats[n, RED])
                store(band, at + _G, load(band, at + _G) + weight * splats[n, GREEN])
                store(band, at + _B, load(band, at + _B) + weight * splats[n, BLUE])
                store(band, at + _Z, load(band, at + _Z) + weight * splats[n, DEPTH])

    band[:, :, _ALPHA // LANES] = 1 - band[:, :, _LIGHT // LANES]
    for channel in range(5):
        for y in range(min(TILE, image.shape[1] - top)):
            for x in range(image.shape[2]):
                image[channel, top + y, x] = band[y >> 1, x >> 2, channel, (y & 1) * 4 + (x & 3)]
    return members, band


@_kernel
def composite_backward(
    splats: Splats, boxes: Boxes, top: int, members: Members, drawn: Blocks, d_image: Image
) -> Splats:
    """The gradient of each member of a band. It undoes the blending from back to front."""
    splats, boxes = gather(splats, boxes, members, top)
    band, columns = drawn.copy(), drawn.shape[1]
    band[:, :, :5] = 0
    for channel in range(5):
        for y in range(min(TILE, d_image.shape[1] - top)):
            for x in range(d_image.shape[2]):
                band[y >> 1, x >> 2, channel, (y & 1) * 4 + (x & 3)] = d_image[channel, top + y, x]
    lane_x, lane_y = load(_LANE_X, 0), load(_LANE_Y, 0)
    d_splats = np.empty_like(splats)

    for n in range(len(members) - 1, -1, -1):
        half_xx, xy, half_yy = broadcast(splats[n, XX]) * 0.5, broadcast(splats[n, XY]), broadcast(splats[n, YY]) * 0.5
        d_red = d_green = d_blue = d_depth = broadcast(0.0)
        # Moments of the gradient in log alpha, from which those of the centre, conic and opacity follow.
        m = m_x = m_y = m_xx = m_xy = m_yy = broadcast(0.0)
        for row in range(boxes[n, 2], boxes[n, 3]):
            dy = lane_y + (top + 2 * row) - splats[n, Y]
            for column in range(boxes[n, 0], boxes[n, 1]):
                at = (row * columns + column) * _PLANES * LANES
                reached = load(band, at + _END) > n
                if not any_lane(reached):
                    continue
                dx = lane_x + 4 * column - splats[n, X]
                sigma = (half_xx * dx + xy * dy) * dx + half_yy * dy * dy
                alpha = _falloff(sigma) * splats[n, OPACITY]
                free = alpha < MAX_ALPHA
                alpha = where(reached & (alpha >= MIN_ALPHA) & (sigma >= 0.0), where(free, alpha, MAX_ALPHA), 0.0)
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
                pull = where(free, worth - behind * undo * alpha, 0.0)
                pull_x, pull_y = pull * dx, pull * dy
                m, m_x, m_y = m + pull, m_x + pull_x, m_y + pull_y
                m_xx, m_xy, m_yy = m_xx + pull_x * dx, m_xy + pull_x * dy, m_yy + pull_y * dy
        sum_x, sum_y = total(m_x), total(m_y)
        d_splats[n, X] = splats[n, XX] * sum_x + splats[n, XY] * sum_y
        d_splats[n, Y] = splats[n, XY] * sum_x + splats[n, YY] * sum_y
        d_splats[n, XX], d_splats[n, XY], d_splats[n, YY] = -total(m_xx) / 2, -total(m_xy), -total(m_yy) / 2
        d_splats[n, OPACITY], d_splats[n, DEPTH] = total(m) / splats[n, OPACITY], total(d_depth)
        d_splats[n, RED], d_splats[n, GREEN], d_splats[n, BLUE] = total(d_red), total(d_green), total(d_blue)
    return d_splats


@_kernel
def add_rows(
    target: Float32[np.ndarray, "row field"], rows: Members, values: Float32[np.ndarray, "member field"]
) -> None:
    for n, row in enumerate(rows):
        for k in range(values.shape[1]):
            target[row, k] += values[n, k]
