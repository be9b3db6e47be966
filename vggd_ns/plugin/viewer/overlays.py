"""What the browser draws over the render: the cameras, the LiDAR's returns and the boxes."""

import itertools
import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from vggd_ns.geometry.rotations import invert, matrix_to_quaternion, transformed_points
from vggd_ns.pictures.sheets import color_depth, to_pixels
from vggd_ns.plugin.viewer.camera_lock import UNITS, field_of_view
from vggd_ns.plugin.viewer.state import ViewerState

_FRUSTUM, LINE = 0.1, 0.03
"""Sizes in metres."""
_POINT = 0.0007
"""A LiDAR point's size for each metre of its range, which makes it about two pixels from the rig."""
_CLEARANCE = 0.5
"""Metres around the user's camera in which a frustum would block the view."""
_MOST_POINTS = 50_000
_INPUT, _NOVEL = (255, 211, 105), (80, 170, 255)
_CATEGORIES = np.array([(255, 90, 90), (90, 255, 120), (255, 160, 40), (240, 110, 255), (60, 240, 240)], np.uint8)


def box_edges(size: tuple[float, float, float], box_to_world: Float[Tensor, "4 4"]) -> Float[Tensor, "point 3"]:
    """Points along the twelve edges. nerfstudio's viser has no lines."""
    corners = torch.tensor(list(itertools.product((-0.5, 0.5), repeat=3))).double()
    steps = torch.linspace(0, 1, min(math.ceil(max(size) / LINE), 200) + 1).double()[:, None]
    pairs = (pair for pair in itertools.combinations(corners, 2) if (pair[0] != pair[1]).sum() == 1)
    local = torch.cat([torch.lerp(first, second, steps) for first, second in pairs]) * torch.tensor(size).double()
    return transformed_points(box_to_world.double(), local)


class Overlays:
    def __init__(self, scene: Any, state: ViewerState, choose_camera: Callable[[str], None]) -> None:
        self._scene = scene
        self._state = state
        self._choose_camera = choose_camera
        self._nodes: list[Any] = []

    def clear(self) -> None:
        while self._nodes:
            self._nodes.pop().remove()

    def draw_cameras(self, locked_to: str | None) -> None:
        views = self._state.sample.views()
        cameras = {name: self._state.camera_of(view) for name, view in views.items()}
        for number, (name, camera) in enumerate(cameras.items()):
            if locked_to in cameras and (camera.positions - cameras[locked_to].positions).norm() < _CLEARANCE:
                continue
            frustum = self._scene.add_camera_frustum(
                f"/vggd/camera-{number}",
                field_of_view(camera),
                camera.width / camera.height,
                _FRUSTUM * UNITS,
                color=_INPUT if views[name].is_input else _NOVEL,
                wxyz=matrix_to_quaternion(camera.rotations)[0].numpy(),
                position=camera.positions[0].numpy() * UNITS,
            )
            frustum.on_click(partial(self._on_click, name))
            self._nodes.append(frustum)

    def _on_click(self, name: str, _: Any) -> None:
        self._choose_camera(name)

    def draw_points(self) -> None:
        points = self._state.sample.context.points
        if points is not None and len(points):
            points = self._in_rig_frame(points[:: math.ceil(len(points) / _MOST_POINTS)])
            colors = to_pixels(color_depth(points.norm(dim=1)[None, None]))[0, 0]
            # A point cloud has one size in metres, so each octave of range is a cloud of its own.
            octaves = points.norm(dim=1).clamp(min=1).log2().round().int().numpy()
            for octave in np.unique(octaves).tolist():
                chosen = octaves == octave
                self._add_points(f"points-{octave}", points[chosen], colors[chosen], _POINT * 2**octave)

    def draw_boxes(self) -> None:
        if boxes := self._state.sample.context.boxes:
            edges = [box_edges(box.size, box.box_to_world) for box in boxes]
            colors = _CATEGORIES[[zlib.crc32(box.category.encode()) % len(_CATEGORIES) for box in boxes]]
            points = self._in_rig_frame(torch.cat(edges))
            self._add_points("boxes", points, colors.repeat([len(edge) for edge in edges], axis=0), LINE)

    def _in_rig_frame(self, points: Float[Tensor, "point 3"]) -> Float[Tensor, "point 3"]:
        world_to_rig = invert(self._state.scene().rig.rig_to_world).to(points)
        return transformed_points(world_to_rig, points).float()

    def _add_points(
        self, name: str, points: Float[Tensor, "point 3"], colors: UInt8[np.ndarray, "point 3"], size: float
    ) -> None:
        cloud = self._scene.add_point_cloud(f"/vggd/{name}", points.numpy() * UNITS, colors, point_size=size * UNITS)
        self._nodes.append(cloud)
