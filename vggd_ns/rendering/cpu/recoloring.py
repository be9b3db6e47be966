"""Drawing the same splats again and again in other colours. Their blending weights are worked out once, and kept."""

from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Float32, Int32
from numba import njit
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.rendering.cpu import projection
from vggd_ns.rendering.cpu.compositing import (
    Boxes,
    Members,
    Splats,
    add_rows,
    alpha_in_block,
    block_count,
    block_of,
    list_visits,
    place_of,
    visit_buffer,
)
from vggd_ns.rendering.cpu.lanes import LANES, any_lane, broadcast, load, store, total
from vggd_ns.rendering.cpu.projection import TILE
from vggd_ns.rendering.cpu.rasterise import in_bands, project, share

_FAINT = 2e-3
"""A block in which a splat has less weight than this is left out."""

Weights = Float32[np.ndarray, "visit 16"]
Goal = Float32[np.ndarray, "block 4 16"]
"""For each block of 4 x 4 pixels: the weighted red, green and blue of the target, and the pixels' weights."""
Colors = Float32[np.ndarray, "gaussian 3"]

_kernel = njit(nogil=True, cache=True, error_model="numpy")


@_kernel
def _weigh(
    top: int,
    members: Members,
    splats: Splats,
    boxes: Boxes,
    target: Float32[np.ndarray, "3 height width"],
    counted: np.ndarray,
) -> tuple[Members, Int32[np.ndarray, " end"], Int32[np.ndarray, " visit"], Weights, Goal]:
    """A band's splats, where each one's visits end, the block and weights of each visit, and the band's goal."""
    height, width = counted.shape
    most = (((boxes[:, 1] + 3) >> 2) - (boxes[:, 0] >> 2)).sum() * (TILE // 4)
    ends, blocks = np.empty(len(members), np.int32), np.empty(most, np.int32)
    weights, lights = np.empty((most, LANES), np.float32), np.ones((block_count(width), LANES), np.float32)
    listed, visits = visit_buffer(width), 0
    for n in range(len(members)):
        for visit in listed[: list_visits(splats, boxes, n, top, listed, 0)]:
            light = load(lights, block_of(visit) * LANES)
            weight = light * alpha_in_block(splats, visit, top)[0]
            if any_lane(weight > _FAINT):
                store(lights, block_of(visit) * LANES, light - weight)
                store(weights, visits * LANES, weight)
                blocks[visits] = block_of(visit)
                visits += 1
        ends[n] = visits

    goal = np.zeros((len(lights), 4, LANES), np.float32)
    for y in range(min(TILE, height - top)):
        for x in range(width):
            block, lane = place_of(x, y)
            goal[block, 3, lane] = counted[top + y, x]
            for channel in range(3):
                goal[block, channel, lane] = (
                    counted[top + y, x] * (1 - lights[block, lane]) * target[channel, top + y, x]
                )
    return members, ends, blocks[:visits].copy(), weights[:visits].copy(), goal


@_kernel
def _descent(
    members: Members, ends: np.ndarray, blocks: np.ndarray, weights: Weights, goal: Goal, colors: Colors
) -> Colors:
    drawn = np.zeros_like(goal)
    start = 0
    for n, member in enumerate(members):
        red, green, blue = broadcast(colors[member, 0]), broadcast(colors[member, 1]), broadcast(colors[member, 2])
        for visit in range(start, ends[n]):
            at, weight = blocks[visit] * 4 * LANES, load(weights, visit * LANES)
            store(drawn, at, load(drawn, at) + weight * red)
            store(drawn, at + LANES, load(drawn, at + LANES) + weight * green)
            store(drawn, at + 2 * LANES, load(drawn, at + 2 * LANES) + weight * blue)
        start = ends[n]

    errors = drawn
    for block in range(len(goal)):
        counted = load(goal, (4 * block + 3) * LANES)
        for at in range(4 * block * LANES, (4 * block + 3) * LANES, LANES):
            store(errors, at, load(goal, at) - counted * load(drawn, at))

    directions = np.empty((len(members), 3), np.float32)
    start = 0
    for n in range(len(members)):
        red = green = blue = broadcast(0.0)
        for visit in range(start, ends[n]):
            at, weight = blocks[visit] * 4 * LANES, load(weights, visit * LANES)
            red = red + weight * load(errors, at)
            green = green + weight * load(errors, at + LANES)
            blue = blue + weight * load(errors, at + 2 * LANES)
        directions[n, 0], directions[n, 1], directions[n, 2] = total(red), total(green), total(blue)
        start = ends[n]
    return directions


class StoredBlend:
    def __init__(self, gaussians: Gaussians, camera: Cameras, near: float, target: Tensor, weights: Tensor) -> None:
        sources, splats, boxes = project(projection.fields(gaussians.tensors), projection.pack(camera, near)[0])
        numbers = np.concatenate(sources)
        goal, counted = target.contiguous().numpy(), weights.contiguous().numpy()
        bands = in_bands(partial(_weigh, target=goal, counted=counted), splats, boxes, camera.height)
        self._bands: list[Any] = [(numbers[members], *rest) for members, *rest in bands]

    def descent(self, colors: Float[Tensor, "gaussian 3"]) -> Float[Tensor, "gaussian 3"]:
        values = colors.contiguous().numpy()

        def descent_in(band: int) -> Colors:
            members, ends, blocks, weights, goal = self._bands[band]
            return _descent(members, ends, blocks, weights, goal, values)

        parts = share(descent_in, range(len(self._bands)))
        directions = np.zeros_like(values)
        for (members, *_), part in zip(self._bands, parts):
            add_rows(directions, members, part)
        return torch.from_numpy(directions)
