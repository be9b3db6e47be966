"""The images, masks and points of a Python call, as checked tensors."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Float64, Shaped
from PIL import Image
from torch import Tensor

from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rig import MAX_CAMERAS
from vggd_ns.support.errors import VggdError

_LEAST, _GREATEST = -0.05, 1.5
"""Float values past these are not in 0..1 by a resize's overshoot."""


def single_cameras(cameras: Any) -> list[Cameras]:
    groups = [cameras] if isinstance(cameras, Cameras) else cameras
    if not isinstance(groups, Sequence) or not all(isinstance(group, Cameras) for group in groups):
        raise VggdError(f"`cameras` must be a vggd_ns.Cameras or a list of them, not {type(cameras).__name__}.")
    groups = [group.to("cpu") for group in groups]
    singles = [group[number] for group in groups for number in range(len(group))]
    if not 1 <= len(singles) <= MAX_CAMERAS:
        raise VggdError(f"Got {len(singles)} cameras. Give 1 to {MAX_CAMERAS}, all of one moment.")
    return singles


def checked_images(images: Any, cameras: Sequence[Cameras]) -> list[Shaped[Tensor, "3 height width"]]:
    """uint8, or floats in 0..1, each on the device that it was on."""
    items = _per_camera(images, len(cameras), "images", axes=3)
    tensors = [_image(number, item, camera) for number, (item, camera) in enumerate(zip(items, cameras))]
    floats = {number: image for number, image in enumerate(tensors) if image.dtype != torch.uint8}
    if floats:
        device = next(iter(floats.values())).device
        ranges = torch.stack([torch.stack(image.aminmax()).to(device).float() for image in floats.values()])
        for number, (least, greatest) in zip(floats, ranges.tolist()):
            if not (least >= _LEAST and greatest <= _GREATEST):
                raise VggdError(
                    f"Image {number} has values from {least:g} to {greatest:g}. "
                    "Give finite floats in 0..1 (divide 0..255 by 255, and do not normalise), or uint8."
                )
    return tensors


def checked_masks(masks: Any, cameras: Sequence[Cameras]) -> list[Bool[Tensor, "height width"] | None]:
    if masks is None:
        return [None] * len(cameras)
    items = _per_camera(masks, len(cameras), "masks", axes=2)
    return [None if item is None else _mask(n, item, camera) for n, (item, camera) in enumerate(zip(items, cameras))]


def checked_points(points: Any) -> Float64[Tensor, "point 3"] | None:
    """Rows with NaN are beams that never came back, and are left out."""
    if points is None:
        return None
    tensor = _tensor(points, "`points`", dtype=np.float64)
    if not tensor.numel():
        return None
    if tensor.ndim != 2 or tensor.shape[1] != 3:
        raise VggdError(f"`points` has the shape {tuple(tensor.shape)}. Give (N, 3): x, y, z in the cameras' world.")
    return tensor[tensor.isfinite().all(1)].double()


def checked_depth(depth: Any, count: int) -> list[Float[Tensor, "_ _"]]:
    items = _per_camera(depth, count, "depth maps", axes=2)
    maps = [_tensor(item, f"Depth map {number}", np.float32) for number, item in enumerate(items)]
    for number, values in enumerate(maps):
        if values.squeeze().ndim != 2 or (values.ndim == 3 and len(values) != 1):
            raise VggdError(f"Depth map {number} has the shape {tuple(values.shape)}. Give (H, W), at any size.")
    return [values.squeeze().float() for values in maps]


def _per_camera(items: Any, count: int, name: str, axes: int) -> Sequence[Any]:
    if isinstance(items, Tensor | np.ndarray):
        if items.ndim == axes + 2 and name == "images" and len(items) > 1:
            raise VggdError(f"The images are a batch of {len(items)} frames. Call once for each frame.")
        if items.ndim == axes + 2 and len(items) == 1:
            items = items[0]
        if items.ndim <= axes:
            items = [items]
    elif isinstance(items, str | os.PathLike | Image.Image):
        items = [items]
    elif not isinstance(items, Sequence):
        raise VggdError(f"`{name}` must be a tensor, an array or a list, not {type(items).__name__}.")
    if len(items) != count:
        raise VggdError(f"Got {len(items)} {name} for {count} cameras. Give one for each.")
    return list(items)


def _tensor(values: Any, name: str, dtype: type | None = None) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    try:
        return torch.from_numpy(np.require(values, dtype, ["C", "W"]))
    except (TypeError, ValueError):
        raise VggdError(f"{name} is not an array of numbers that torch takes. Give a tensor or an array.") from None


def _image(number: int, item: Any, camera: Cameras) -> Shaped[Tensor, "3 height width"]:
    if isinstance(item, str | os.PathLike):
        pixels = read_image(Shot(f"image {number}", Path(item), camera), Window(camera.size))
        return torch.from_numpy(pixels).permute(2, 0, 1)
    if isinstance(item, Image.Image):
        if item.mode.startswith(("I", "F")):
            raise VggdError(f"Image {number} has over 8 bits (mode {item.mode}). Give its path, or floats in 0..1.")
        image = torch.from_numpy(np.array(item.convert("RGB"))).permute(2, 0, 1)
    else:
        image = _tensor(item, f"Image {number}")
    if image.shape != (3, *camera.size):
        raise VggdError(
            f"Image {number} has the shape {tuple(image.shape)}, but its camera needs {(3, *camera.size)}. "
            "Put the channels first, and give the cameras the images' size."
        )
    if image.dtype != torch.uint8 and not image.is_floating_point():
        raise VggdError(f"Image {number} is of {image.dtype}, whose range is unknown. Give uint8, or floats in 0..1.")
    return image


def _mask(number: int, item: Any, camera: Cameras) -> Bool[Tensor, "height width"]:
    if isinstance(item, str | os.PathLike):
        raise VggdError(f"Mask {number} is a path. Open it with PIL, or give an array that is false on the car's body.")
    if isinstance(item, Image.Image):
        grey = np.array(item.convert("L"))
        item = grey > grey.max() / 2
    mask = _tensor(item, f"Mask {number}")
    if mask.shape not in (camera.size, (1, *camera.size)):
        raise VggdError(f"Mask {number} has the shape {tuple(mask.shape)}, but its image is {camera.size}.")
    return mask.reshape(camera.size).bool()
