"""What the new cameras see of each box: its 2D boxes, and how much of it is visible."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Float64
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.data.sensors.lens import Lens, photo_pixels
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import transformed_points
from vggd_ns.pictures.surround import edge_pixels
from vggd_ns.reconstruction.motion import box_corners, in_box

_STEPS = (torch.arange(6, dtype=torch.float64) + 0.5) / 6 - 0.5
_GRID = torch.cartesian_prod(_STEPS, _STEPS, _STEPS)
"""Points spread through a box, in shares of its sides."""
_DEPTH_ERROR = 0.15
"""A surface hides a box only if it lies before it by more than this share of its depth."""


@dataclass
class ImageBox:
    corners: list[float]
    """Left, top, right and bottom, with pixel centres on integers, as the tables' intrinsics have them."""
    visible: float
    """The share of the box that this image shows."""


@dataclass
class Label:
    track: str
    returns: int
    visible: float
    """The share of the box that some camera shows."""
    images: dict[str, ImageBox]
    """By camera."""


class Labeller:
    """One frame's boxes. Show it each new camera, and then take the `labels`."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self._boxes = boxes
        self._corners = [box_corners(box) for box in boxes]
        self._visible = torch.zeros(len(boxes), len(_GRID), dtype=torch.bool)
        self._images: list[dict[str, ImageBox]] = [{} for _ in boxes]

    def add_view(self, channel: str, camera: Cameras, lens: Lens | None, depth: Float[Tensor, "height width"]) -> None:
        if not self._boxes:
            return
        distances = depth.cpu() / _ray_z(camera, lens)
        for number, (box, edges) in enumerate(zip(self._boxes, edge_pixels(self._corners, camera, lens))):
            if (corners := _bounds(edges, camera)) is not None:
                visible = _visible_points(box, camera, lens, distances)
                self._visible[number] |= visible
                self._images[number][channel] = ImageBox(corners, _share(visible))

    def labels(self, points: Float64[Tensor, "point 3"] | None) -> list[Label]:
        """Tools drop a box that holds no return. Without LiDAR, one that a camera shows therefore counts one."""
        labels = []
        for box, visible, images in zip(self._boxes, self._visible, self._images):
            returns = visible.any() if points is None else in_box(points, box).sum()
            labels.append(Label(box.track, int(returns), _share(visible), images))
        return labels


def _bounds(edges: Float[np.ndarray, "edge point 2"], camera: Cameras) -> list[float] | None:
    """The bounds of the part of a box's outline that lies in the image."""
    pixels = edges.reshape(-1, 2) - 0.5
    pixels = pixels[np.isfinite(pixels).all(1)].astype(np.float32)
    if len(pixels) < 3:
        return None
    canvas = np.array([[0, 0], [camera.width, 0], [camera.width, camera.height], [0, camera.height]], np.float32)
    area, outline = cv2.intersectConvexConvex(cv2.convexHull(pixels), canvas)
    if not area > 0:
        return None
    return [round(float(value), 2) for value in (*outline.min((0, 1)), *outline.max((0, 1)))]


def _ray_z(camera: Cameras, lens: Lens | None) -> Float[Tensor, "height width"]:
    """Of each pixel's unit ray, in the camera's axes."""
    return 1 / camera.rays()[0].norm(dim=-1) if lens is None else torch.from_numpy(lens.directions(camera)[..., 2])


def _visible_points(
    box: Box, camera: Cameras, lens: Lens | None, distances: Float[Tensor, "height width"]
) -> Bool[Tensor, " point"]:
    """A point is visible if its ray meets no rendered surface before it enters the box."""
    points = transformed_points(box.box_to_world.double(), _GRID * _GRID.new_tensor(box.size))
    local = transformed_points(camera.world_to_camera[0], points)
    pixels = torch.from_numpy(photo_pixels(local.numpy(), camera, lens))
    in_image = ((pixels >= 0) & (pixels < torch.tensor([camera.width, camera.height]))).all(1)
    columns, rows = torch.where(in_image[:, None], pixels, 0).long().T
    reach = ((1 + _DEPTH_ERROR) * distances[rows, columns] / local.norm(dim=1)).clamp(max=1)
    return in_image & in_box(torch.lerp(camera.positions, points, reach[:, None]), box)


def _share(visible: Bool[Tensor, " point"]) -> float:
    return round(float(visible.float().mean()), 3)
