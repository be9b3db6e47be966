"""Fitting nerfstudio's own controls to a street."""

import json
import re
from collections.abc import Callable
from typing import Any

import viser

from vggd_ns.plugin.viewer.render_thread import OUTPUTS

_CROP_CENTRE, _CROP_SIZE = (0.0, 0.0, 1.0), (40.0, 20.0, 8.0)
"""Metres. nerfstudio's box, a metre wide, holds only the air above the car's roof."""
_NARROW_PANEL = ".mantine-Paper-root[style*='fixed'] {opacity: 0.97; max-height: 45% !important}"
"""In a narrow window the panel lies over the scene. If it is opaque, Chromium may leave out all that is behind it."""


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


def hide_training_controls(viewer: Any) -> None:
    for handle in (viewer.pause_train, viewer.resume_train, viewer.stats_markdown):
        handle.visible = False
    viewer.control_panel._train_speed.set_hidden(True)
    viewer.control_panel._train_util.set_hidden(True)


def remove_command_tabs(viewer: Any) -> None:
    """Render and Export write commands for a run. viser lists its tabs under a name that differs between releases."""
    gui = viewer.viser_server.gui
    containers = next(value for name, value in vars(gui).items() if name.startswith("_container_handle_from_"))
    _, *tabs = (handle for handle in containers.values() if isinstance(handle, viser.GuiTabHandle))
    for tab in tabs:
        tab.remove()


def prefix_commands(client: Any, prefix: Callable[[], str]) -> None:
    """Put `prefix` before each command that the Render and Export tabs show, which they do in Markdown."""
    add_markdown = client.gui.add_markdown

    def with_prefix(content: str, *arguments: Any, **options: Any) -> Any:
        content = re.sub(r"^ns-(?:render|export) ", lambda match: f"{prefix()} {match[0]}", content, flags=re.M)
        return add_markdown(content, *arguments, **options)

    client.gui.add_markdown = with_prefix
