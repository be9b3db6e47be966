"""Our panel in nerfstudio's viewer."""

import itertools
import math
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, get_args

from nerfstudio.viewer.viewer_elements import ViewerControl

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.gaussians import Part
from vggd_ns.geometry.rotations import matrix_to_quaternion
from vggd_ns.plugin.datamanager import SPLITS
from vggd_ns.plugin.viewer.stage import Stage
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import safe_name

_UNITS = 10.0
"""The viewer's units in a metre."""
_FRUSTUM = 0.15
"""Metres."""
_FRAMES_A_SECOND = 10


def _field_of_view(camera: Cameras) -> float:
    return 2 * math.atan(camera.height / 2 / float(camera.focal[0, 1]))


class Panel(ViewerControl):
    """nerfstudio finds this on the model and calls `_setup`. Colour, depth or opacity is its own Output type."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._views = stage, stage.dataset.view_names()
        self._changing = threading.RLock()
        self._frustums: list[Any] = []
        self._slider: Any = None

    def _setup(self, viewer: Any) -> None:
        super()._setup(viewer)
        viewer.config.max_num_display_images = 0  # Its own frustums are a centimetre wide, and of another bin.
        gui, stage = self.viser_server.gui, self._stage
        split, number = stage.place
        scenes, seat = stage.dataset.splits[split].bin_scenes, self._views[len(stage.bin.novel)]
        self._folder = gui.add_folder("VGGD", order=-1)
        with self._folder:
            splits = [name for name in SPLITS if stage.dataset.splits[name].bin_names]
            self._split: Any = gui.add_dropdown("Split", splits, split, order=0)
            self._scene: Any = gui.add_dropdown("Scene", list(dict.fromkeys(scenes)), scenes[number], order=1)
            self._play = gui.add_checkbox("Play", False, order=3)
            self._camera: Any = gui.add_dropdown("Camera", self._views, seat, order=4)
            self._drawn = gui.add_checkbox("Show cameras", True, order=5)
            self._part: Any = gui.add_dropdown("Gaussians", get_args(Part), order=6)
            save = gui.add_button("Save PLY", order=7)
            self._status = gui.add_text("Status", "", disabled=True, order=8)
        self._listed = (split, scenes[number])
        self._list_bins(number)
        self._refresh()

        for handle in (self._split, self._scene, self._part, self._drawn):
            handle.on_update(self._reporting(self._refresh))
        self._camera.on_update(self._reporting(self._jump))
        save.on_click(self._reporting(self._save))
        self.viser_server.on_client_connect(self._welcome)
        threading.Thread(target=self._playback, daemon=True).start()

    def _reporting(self, action: Callable[[], None]) -> Callable[[Any], None]:
        def handler(_: Any) -> None:
            try:
                with self._changing:
                    action()
            except VggdError as error:
                self._status.value = str(error)

        return handler

    def _list_bins(self, current: int | None = None) -> None:
        """A slider's range cannot change, so each scene gets a new slider."""
        scenes = self._stage.dataset.splits[self._split.value].bin_scenes
        self._numbers = [number for number, scene in enumerate(scenes) if scene == self._scene.value]
        if self._slider is not None:
            self._slider.remove()
        with self._folder:
            position, last = 0 if current is None else self._numbers.index(current), len(self._numbers) - 1
            self._slider = self.viser_server.gui.add_slider(
                "Bin", 0, max(last, 1), 1, position, disabled=not last, order=2
            )
        self._slider.on_update(self._reporting(self._refresh))

    def _refresh(self) -> None:
        """Bring the stage in line with the controls."""
        stage, split = self._stage, self._split.value
        if split != self._listed[0]:
            self._listed = (split, None)
            scenes = list(dict.fromkeys(stage.dataset.splits[split].bin_scenes))
            self._scene.options = scenes
        if self._scene.value != self._listed[1]:
            self._listed = (split, self._scene.value)
            self._list_bins()
        with self.viewer.train_lock or nullcontext():
            stage.select(split, self._numbers[min(int(self._slider.value), len(self._numbers) - 1)])
            stage.part = self._part.value
            count = len(stage.gaussians())  # Here, so that the viewer does not take it for a slow render.
        self._status.value = f"{stage.bin.name}: {count:,} Gaussians"
        self._draw_cameras()
        self.viewer._trigger_rerender()

    def _draw_cameras(self) -> None:
        bin, scene = self._stage.bin, self.viser_server.scene
        for view in range(len(self._views)):
            camera: Any = bin.target.cameras[view]
            pose = {
                "wxyz": matrix_to_quaternion(camera.rotations)[0].numpy(),
                "position": camera.positions[0].numpy() * _UNITS,
            }
            if view == len(self._frustums):
                color = (80, 170, 255) if view < len(bin.novel) else (255, 211, 105)
                shape = (_field_of_view(camera), camera.width / camera.height, _FRUSTUM * _UNITS)
                self._frustums.append(scene.add_camera_frustum(f"/vggd/{view}", *shape, color=color))
                self._frustums[view].on_click(partial(self._choose_camera, self._views[view]))
            visible = self._drawn.value and self._views[view] != self._camera.value  # From inside, it blocks the view.
            for name, value in (pose | {"visible": visible}).items():
                setattr(self._frustums[view], name, value)

    def _jump(self) -> None:
        self._draw_cameras()
        for client in self.viser_server.get_clients().values():
            self._seat(client)

    def _choose_camera(self, name: str, _: Any) -> None:
        self._camera.value = name

    def _welcome(self, client: Any) -> None:
        if (machine := self.viewer.render_statemachines.get(client.client_id)) is not None:
            machine.target_fps = 15  # Its 30 would shrink a moving picture to a smudge on a CPU.
        self._seat(client)

    def _seat(self, client: Any) -> None:
        camera = self._stage.bin.target.cameras[self._views.index(self._camera.value)]
        position, (_, down, forward) = camera.positions[0].numpy() * _UNITS, camera.rotations[0].numpy().T
        with client.atomic():
            client.camera.position = position
            client.camera.look_at = position + 5 * _UNITS * forward
            client.camera.up_direction = -down
            client.camera.fov = _field_of_view(camera)

    def _playback(self) -> None:
        while True:
            time.sleep(1 / _FRAMES_A_SECOND)
            if self._play.value and self.viser_server.get_clients():
                self._reporting(self._advance)(None)

    def _advance(self) -> None:
        self._slider.value = (int(self._slider.value) + 1) % len(self._numbers)
        self._refresh()

    def _save(self) -> None:
        stage, folder = self._stage, self.viewer.log_filename.parent / "exports"
        paths = (folder / f"{safe_name(stage.bin.name)}-{stage.part}-{number}.ply" for number in itertools.count(1))
        path = next(path for path in paths if not path.exists())
        with self.viewer.train_lock or nullcontext():
            stage.gaussians().save_ply(path)
        self._status.value = f"Saved {path}"
