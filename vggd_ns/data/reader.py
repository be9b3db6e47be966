"""From a frame's files to tensors."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.labels.store import Maps
from vggd_ns.data.sensors import lidar
from vggd_ns.data.sensors.images import Window, read_image, read_mask
from vggd_ns.geometry import Cameras, Views
from vggd_ns.support.errors import BadFileError, VggdError, suggest


def find_masks(root: Path | None, folder: Path | None, channels: list[str]) -> dict[str, Path]:
    """Each camera's mask file, from `folder` or else the dataset's own. A camera may have none."""
    place = folder or (root and root / "masks")
    files = [path for path in sorted(place.glob("[!.]*")) if path.suffix.lower() == ".png"] if place else []
    if folder is not None and not files:
        raise VggdError(f"There is no mask in {folder}. Name each after its camera, such as {channels[0]}.png.")
    for path in files:
        if path.stem not in channels:
            raise VggdError(f"The mask {path} is named after no camera. {suggest(path.stem, channels)}")
    return {path.stem: path for path in files}


@dataclass(frozen=True)
class FrameReader:
    masks: dict[str, Path] = field(default_factory=dict)
    lidar: bool = False
    depth: Maps | None = None
    confidence: Maps | None = None
    disparity: Maps | None = None

    def read(self, frame: Frame, window: Window) -> Views:
        """In the dataset's world. Arithmetic is numpy's: torch would start a team of threads in every worker."""
        shots = [replace(shot, mask_path=shot.mask_path or self.masks.get(shot.channel)) for shot in frame.shots]
        cameras = [window.camera(shot.camera) for shot in shots]
        pixels = np.stack([read_image(shot, window) for shot in shots])
        images = torch.from_numpy(pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255)

        found = [read_mask(shot, window) for shot in shots]
        masks = None
        if any(mask is not None for mask in found):
            masks = torch.from_numpy(np.stack([np.ones(window.size, bool) if mask is None else mask for mask in found]))

        returns = None
        if self.lidar and frame.sweep is None:
            returns = torch.from_numpy(np.zeros((len(shots), *window.size), np.float32))
        elif self.lidar and frame.sweep is not None:
            points = lidar.read_points(frame.sweep.path)
            returns = torch.from_numpy(np.stack([lidar.depth_map(points, frame.sweep, camera) for camera in cameras]))

        depth = _read_maps(self.depth, frame, window)
        if self.depth is not None and depth is None:
            raise BadFileError(f"The frame of {shots[0].path} lacks a depth label. Let `vggd label` finish.")
        confidence, disparity = _read_maps(self.confidence, frame, window, 1), _read_maps(self.disparity, frame, window)
        return Views(images, Cameras.cat(cameras), masks, depth, confidence, returns, disparity)


def _read_maps(
    source: Maps | None, frame: Frame, window: Window, most: float = np.inf
) -> Float[Tensor, "view height width"] | None:
    maps = []
    for shot in frame.shots:
        if source is None or (values := source.read(shot)) is None:
            return None
        maps.append(window.of_map(np.nan_to_num(values, posinf=0)).clip(0, most))
    return torch.from_numpy(np.stack(maps))
