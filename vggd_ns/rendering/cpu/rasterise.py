"""The CPU rasteriser: shares the compiled kernels' work between threads, and ties them to autograd.

Jobs write to memory of their own and sums run in a fixed order, so results do not depend on the number of threads.
The kernels release the GIL and use no numba thread pool, so any number of threads may render at once.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float64, Int32
from torch import Tensor
from torch.autograd.function import once_differentiable

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.rendering.cpu import compositing, projection
from vggd_ns.rendering.cpu.lanes import LANES
from vggd_ns.rendering.cpu.projection import COLUMNS, SPLAT_SIZE, TILE

T = TypeVar("T")
_CHUNK = 16_384


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a fork inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=f"rasteriser-{process}")


def share(job: Callable[[int], T], jobs: Iterable[int]) -> list[T]:
    """Run jobs on as many threads as torch uses, the caller's included."""
    numbers = list(jobs)
    results: list[Any] = [None] * len(numbers)
    queue = iter(range(len(numbers)))

    def work() -> None:
        for position in queue:
            results[position] = job(numbers[position])

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(torch.get_num_threads(), len(numbers)) - 1)]
    work()
    for helper in helpers:
        helper.result()
    return results


@dataclass
class _View:
    """What one camera's forward pass leaves for its backward pass."""

    camera: Float64[np.ndarray, " 19"]
    sources: list[Int32[np.ndarray, " splat"]]
    """For each chunk of Gaussians, those that became splats."""
    bands: list[tuple[compositing.Members, compositing.Splats, compositing.Visits, compositing.Blocks]]


def project(
    gaussians: projection.Fields, camera: np.ndarray
) -> tuple[list[Int32[np.ndarray, " splat"]], compositing.Splats, compositing.Boxes]:
    """For each chunk of Gaussians those that became splats, and all splats with their boxes."""
    count = _count(gaussians)
    chunks = share(
        lambda first: projection.project(gaussians, camera, first, min(first + _CHUNK, count)),
        range(0, max(count, 1), _CHUNK),
    )
    sources, splat_chunks, box_chunks = zip(*chunks)
    return list(sources), np.concatenate(splat_chunks), np.concatenate(box_chunks)


def in_bands(
    job: Callable[[int, compositing.Members, compositing.Splats, compositing.Boxes], T],
    splats: compositing.Splats,
    boxes: compositing.Boxes,
    height: int,
) -> list[T]:
    """Run a job on each band's top row and its splats, sorted by depth."""
    count = -(-height // TILE)
    members, starts = compositing.members_by_band(boxes, count)

    def run(band: int) -> T:
        return job(band * TILE, *compositing.sorted_by_depth(splats, boxes, members[starts[band] : starts[band + 1]]))

    # The fullest bands go first, so that no thread is left with one at the end.
    order = np.argsort(-np.diff(starts)).tolist()
    done = dict(zip(order, share(run, order)))
    return [done[band] for band in range(count)]


def _count(gaussians: projection.Fields) -> int:
    return len(gaussians[3][0])


def _draw(gaussians: projection.Fields, camera: np.ndarray, image: compositing.Image, keep: bool) -> _View:
    def band(top: int, members: compositing.Members, splats: compositing.Splats, boxes: compositing.Boxes) -> Any:
        drawn = compositing.composite(splats, boxes, top, image)
        return (members, splats, *drawn) if keep else None

    sources, splats, boxes = project(gaussians, camera)
    return _View(camera, sources, in_bands(band, splats, boxes, image.shape[1]))


def _differentiate(gaussians: projection.Fields, view: _View, d_image: np.ndarray, gradients: np.ndarray) -> None:
    def band(number: int) -> np.ndarray:
        _, splats, visits, drawn = view.bands[number]
        return compositing.composite_backward(splats, number * TILE, visits, drawn, d_image)

    ends = np.cumsum([len(sources) for sources in view.sources])
    d_splats = np.zeros((ends[-1], SPLAT_SIZE), np.float32)
    for (members, *_), d_members in zip(view.bands, share(band, range(len(view.bands)))):
        compositing.add_rows(d_splats, members, d_members)
    parts, count = np.split(d_splats, ends[:-1]), _count(gaussians)
    share(
        lambda chunk: projection.project_backward(
            gaussians, count, view.camera, view.sources[chunk], parts[chunk], gradients
        ),
        range(len(parts)),
    )


class _Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cameras: Cameras, near: float, keep: bool, *tensors: Tensor) -> Tensor:
        gaussians = projection.fields(tensors)
        images = np.empty((len(cameras), 5, *cameras.size), np.float32)
        views = (_draw(gaussians, camera, image, keep) for camera, image in zip(projection.pack(cameras, near), images))
        ctx.views = [view for view in views if keep]
        ctx.save_for_backward(*tensors)
        return torch.from_numpy(images)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gaussians = projection.fields(ctx.saved_tensors)
        count = _count(gaussians)
        gradients = torch.from_numpy(np.zeros((sum(COLUMNS), -(-count // LANES) * LANES), np.float32))
        for view, d_image in zip(ctx.views, d_outputs[0].contiguous().numpy()):
            _differentiate(gaussians, view, d_image, gradients.numpy())
        return None, None, None, *(part.T.squeeze(1) for part in gradients[:, :count].split(COLUMNS))


def rasterise_cpu(gaussians: Gaussians, cameras: Cameras, near: float) -> tuple[Tensor, Tensor, Tensor]:
    """Colour, depth and alpha."""
    keep = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in gaussians.tensors)
    images: Any = _Rasterise.apply(cameras, near, keep, *gaussians.tensors)
    rgb, depth, alpha = images.split((3, 1, 1), dim=1)
    return rgb, depth.squeeze(1), alpha.squeeze(1)
