"""What one browser's pointer can act on: an unseen box around each actor, and a gizmo on the selected one."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import ConvexHull

from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, matrix_to_quaternion, quaternion_to_matrix, rigid
from vggd_ns.plugin.viewer.camera_lock import UNITS
from vggd_ns.plugin.viewer.drive.state import DriveState
from vggd_ns.plugin.viewer.overlays import LINE, box_edges
from vggd_ns.simulation.route import Pose

_ROOT = "/drive"
_GIZMO_PIXELS = 120
_SELECTED = (255, 211, 105)


def _unit_cube() -> tuple[np.ndarray, np.ndarray]:
    """Corners, and triangles that face outward."""
    corners = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
    faces = ConvexHull(corners).simplices
    return corners, np.where(np.linalg.det(corners[faces])[:, None] > 0, faces, faces[:, ::-1])


def _place(node: Any, pose: Pose) -> None:
    position, wxyz = pose[:3, 3].numpy() * UNITS, matrix_to_quaternion(pose[:3, :3]).numpy()
    if not (np.array_equal(node.position, position) and np.array_equal(node.wxyz, wxyz)):
        node.position, node.wxyz = position, wxyz


class ActorHandles:
    """viser's clicks on the whole scene would switch off its camera controls, so each actor has a node to click."""

    def __init__(
        self, scene: Any, state: DriveState, on_click: Callable[[str], None], on_drag: Callable[[str, Pose], None]
    ) -> None:
        """`on_drag` is given the box's pose in the world."""
        self._scene = scene
        self._state = state
        self._on_click = on_click
        self._on_drag = on_drag
        self._root = scene.add_frame(_ROOT, show_axes=False)
        self._boxes: dict[str, Any] = {}
        self._gizmo: tuple[str, Any] | None = None
        self._numbers = itertools.count()

    def refresh(self, browser_to_start: Pose) -> None:
        state = self._state
        _place(self._root, invert(browser_to_start))
        for number, track in enumerate(state.editor.actors):
            if state.is_shown(track) and track != state.selected:  # Its box would take the gizmo's drags.
                _place(self._boxes.get(track) or self._add_box(track, number), state.box_to_start(track))
            elif track in self._boxes:
                self._boxes.pop(track).remove()  # If it were only hidden, it would come back with its hover outline.
        self._show_gizmo(state.selected if state.selected is not None and state.is_shown(state.selected) else None)

    def _add_box(self, track: str, number: int) -> Any:
        corners, faces = _unit_cube()
        corners = corners * self._state.editor.actors[track].size * UNITS
        name = f"{_ROOT}/box-{number}"
        box = self._boxes[track] = self._scene.add_mesh_simple(name, corners, faces, opacity=0.0, material="toon3")
        box.on_click(lambda _: self._on_click(track))
        return box

    def _show_gizmo(self, track: str | None) -> None:
        if self._gizmo is not None and self._gizmo[0] != track:
            self._gizmo[1].remove()
            self._gizmo = None
        if track is not None:
            self._gizmo = self._gizmo or (track, self._add_gizmo(track))
            _place(self._gizmo[1], self._state.box_to_start(track) @ invert(self._box_to_gizmo(track)))

    def _box_to_gizmo(self, track: str) -> Pose:
        """The gizmo lies on the road, where the car's cameras do not see it edge-on."""
        return motion(up=self._state.editor.actors[track].size[2] / 2)

    def _add_gizmo(self, track: str) -> Any:
        editor, name = self._state.editor, f"{_ROOT}/gizmo-{next(self._numbers)}"
        gizmo = self._scene.add_transform_controls(
            name,
            scale=_GIZMO_PIXELS,
            line_width=4.0,
            fixed=True,
            active_axes=(True, True, False),
            disable_rotations=not editor.can_turn(track),
            depth_test=False,
        )
        gizmo.on_update(partial(self._on_gizmo_update, track))
        edges = box_edges(editor.actors[track].size, self._box_to_gizmo(track)).numpy() * UNITS
        self._scene.add_point_cloud(f"{name}/edges", edges, _SELECTED, point_size=LINE * UNITS)
        return gizmo

    def _on_gizmo_update(self, track: str, gizmo: Any) -> None:
        wxyz, position = (torch.tensor(values, dtype=torch.float64) for values in (gizmo.wxyz, gizmo.position))
        gizmo_to_start = rigid(quaternion_to_matrix(wxyz), position / UNITS)
        self._on_drag(track, self._state.start_to_world @ gizmo_to_start @ self._box_to_gizmo(track))
