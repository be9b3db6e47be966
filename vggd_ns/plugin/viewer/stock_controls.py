"""Adapting nerfstudio's own controls to a street."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import viser
from nerfstudio.viewer.render_panel import Keyframe

from vggd_ns.plugin.viewer.render_thread import OUTPUTS

_CROP_CENTRE, _CROP_SIZE = (0.0, 0.0, 1.0), (40.0, 20.0, 8.0)
"""Metres. nerfstudio's box, a metre wide, holds only the air above the car's roof."""
_NARROW_PANEL = ".mantine-Paper-root[style*='fixed'] {opacity: 0.97; max-height: 45% !important}"
"""In a narrow window the panel lies over the scene. If it is opaque, Chromium may leave out all that is behind it."""

_stock_keyframe = Keyframe.from_camera


def _handles(gui: Any, prefix: str) -> list[Any]:
    """viser lists its handles under names whose ends differ between releases."""
    return list(next(value for name, value in vars(gui).items() if name.startswith(prefix)).values())


def _label(handle: Any) -> str | None:
    """viser 1 moved it into `props`."""
    return getattr(getattr(handle._impl, "props", handle._impl), "label", None)


def adapt_controls(viewer: Any) -> None:
    viewer.config.max_num_display_images = 0  # Its own frustums are a centimetre wide, and of another bin.
    viewer.hide_images.visible = False
    viewer.viser_server.gui.add_markdown(f"<style>{{{json.dumps(_NARROW_PANEL)}}}</style>")
    controls = viewer.control_panel
    controls.update_output_options(OUTPUTS)
    controls._layer_depth.value = False  # viser's depth ends at 17 m, and would hide all points and boxes beyond.
    controls._crop_center.value = _CROP_CENTRE
    controls._crop_scale.value = _CROP_SIZE
    controls.update_control_panel()


def disable_crop(viewer: Any) -> None:
    viewer.control_panel._crop_viewport.set_disabled(True)


def keep_framing_in_keyframes(viewer: Any, field_of_view: float) -> None:
    """Default FOV starts at `field_of_view`, in radians. A keyframe that is added with another overrides it."""
    inputs = _handles(viewer.viser_server.gui, "_gui_input_handle_from_")
    default = next(handle for handle in inputs if _label(handle) == "Default FOV")
    default.value = math.degrees(field_of_view)

    def from_camera(camera: Any, aspect: float) -> Keyframe:
        keyframe = _stock_keyframe(camera, aspect)
        keyframe.override_fov_enabled = not math.isclose(math.degrees(camera.fov), default.value, abs_tol=0.01)
        return keyframe

    Keyframe.from_camera = staticmethod(from_camera)


def hide_training_controls(viewer: Any) -> None:
    for handle in (viewer.pause_train, viewer.resume_train, viewer.stats_markdown):
        handle.visible = False
    viewer.control_panel._train_speed.set_hidden(True)
    viewer.control_panel._train_util.set_hidden(True)


def remove_command_tabs(viewer: Any) -> None:
    """Render and Export write commands for a run."""
    containers = _handles(viewer.viser_server.gui, "_container_handle_from_")
    _, *tabs = (handle for handle in containers if isinstance(handle, viser.GuiTabHandle))
    for tab in tabs:
        tab.remove()


def prefix_commands(client: Any, prefix: Callable[[], str]) -> None:
    """Put `prefix` before each command that the Render and Export tabs show, which they do in Markdown."""
    add_markdown = client.gui.add_markdown

    def with_prefix(content: str, *arguments: Any, **options: Any) -> Any:
        content = re.sub(r"^ns-(?:render|export) ", lambda match: f"{prefix()} {match[0]}", content, flags=re.M)
        return add_markdown(content, *arguments, **options)

    client.gui.add_markdown = with_prefix
