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
from jaxtyping import Float32, Float64, Int32
from torch import Tensor
from torch.autograd.function import once_differentiable

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.rendering.cpu import compositing, projection
from vggd_ns.rendering.cpu.projection import SPLAT_SIZE, TILE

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
    splats: Float32[np.ndarray, "splat 10"]
    boxes: Int32[np.ndarray, "splat 4"]
    bands: list[tuple[compositing.Members, compositing.Blocks]]


def project(
    arrays: list[np.ndarray], camera: np.ndarray
) -> tuple[list[Int32[np.ndarray, " splat"]], compositing.Splats, compositing.Boxes]:
    """For each chunk of Gaussians those that became splats, and all splats with their boxes."""
    means, quats, scales, opacities, colors = arrays
    chunks = share(
        lambda first: projection.project(means, quats, scales, opacities, colors, camera, first, first + _CHUNK),
        range(0, max(len(means), 1), _CHUNK),
    )
    sources, splat_chunks, box_chunks = zip(*chunks)
    return list(sources), np.concatenate(splat_chunks), np.concatenate(box_chunks)


def _draw(arrays: list[np.ndarray], camera: np.ndarray, image: Float32[np.ndarray, "5 height width"]) -> _View:
    sources, splats, boxes = project(arrays, camera)
    bands = share(lambda top: compositing.composite(splats, boxes, top, image), range(0, image.shape[1], TILE))
    return _View(camera, sources, splats, boxes, bands)


def _differentiate(arrays: list[np.ndarray], view: _View, d_image: np.ndarray, gradients: list[np.ndarray]) -> None:
    def band(number: int) -> np.ndarray:
        members, drawn = view.bands[number]
        return compositing.composite_backward(view.splats, view.boxes, number * TILE, members, drawn, d_image)

    d_splats = np.zeros((len(view.splats), SPLAT_SIZE), np.float32)
    for (members, _), d_members in zip(view.bands, share(band, range(len(view.bands)))):
        compositing.add_rows(d_splats, members, d_members)
    parts = np.split(d_splats, np.cumsum([len(sources) for sources in view.sources])[:-1])
    means, quats, scales, _, _ = arrays
    share(
        lambda chunk: projection.project_backward(
            means, quats, scales, view.camera, view.sources[chunk], parts[chunk], tuple(gradients)
        ),
        range(len(parts)),
    )


class _Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cameras: Cameras, near: float, keep: bool, *tensors: Tensor) -> Tensor:
        arrays = [tensor.detach().contiguous().numpy() for tensor in tensors]
        images = np.empty((len(cameras), 5, *cameras.size), np.float32)
        views = (_draw(arrays, camera, image) for camera, image in zip(projection.pack(cameras, near), images))
        ctx.views = [view for view in views if keep]
        ctx.save_for_backward(*tensors)
        return torch.from_numpy(images)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        arrays = [tensor.detach().contiguous().numpy() for tensor in ctx.saved_tensors]
        gradients = [torch.zeros(array.shape) for array in arrays]
        for view, d_image in zip(ctx.views, d_outputs[0].contiguous().numpy()):
            _differentiate(arrays, view, d_image, [gradient.numpy() for gradient in gradients])
        return None, None, None, *gradients


def rasterise_cpu(gaussians: Gaussians, cameras: Cameras, near: float) -> tuple[Tensor, Tensor, Tensor]:
    """Colour, depth and alpha."""
    keep = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in gaussians.tensors)
    images: Any = _Rasterise.apply(cameras, near, keep, *gaussians.tensors)
    rgb, depth, alpha = images.split((3, 1, 1), dim=1)
    return rgb, depth.squeeze(1), alpha.squeeze(1)
