"""What nerfstudio knows and does not hand over: which file it is reading, for which command, and with which flags.

It gives YAML only the text of a config.yml, and gives its settings no word of the command. Its frames know both.
"""

import inspect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

_ONE_SCENE = (
    "would draw every camera of the drive from one bin's Gaussians. Use `ns-render camera-path` for one bin, "
    "`ns-render dataset` for every view, or `vggd replay` for a drive."
)
_RAYS = "needs a ray-based model. Use `ns-export gaussian-splat`, or `vggd export` for a drive's point cloud."
_UNSUPPORTED = {
    "RenderInterpolated": f"`ns-render interpolate` {_ONE_SCENE}",
    "SpiralRender": f"`ns-render spiral` {_ONE_SCENE}",
    "ExportPointCloud": f"`ns-export pointcloud` {_RAYS}",
    "ExportTSDFMesh": f"`ns-export tsdf` {_RAYS}",
    "ExportPoissonMesh": f"`ns-export poisson` {_RAYS}",
    "ExportMarchingCubesMesh": f"`ns-export marching-cubes` {_RAYS}",
}


@dataclass(frozen=True)
class Reading:
    """nerfstudio is reading a config.yml."""

    path: Path
    command_line: Any = None
    """ns-train's settings from its flags, which it is about to drop. None in the commands that do not train."""
    refusal: str | None = None
    """Why the command cannot work on our methods."""


def _frames() -> Iterator[tuple[str, FrameType]]:
    """nerfstudio's callers of this, innermost first, as `file.py:function`."""
    frame = inspect.currentframe()
    while frame is not None:
        path = Path(frame.f_code.co_filename)
        if "nerfstudio" in path.parts:
            yield f"{path.name}:{frame.f_code.co_name}", frame
        frame = frame.f_back


def reading() -> Reading | None:
    for place, frame in _frames():
        if place == "eval_utils.py:eval_setup":
            command = frame.f_back.f_locals.get("self") if frame.f_back else None
            return Reading(frame.f_locals["config_path"], refusal=_UNSUPPORTED.get(type(command).__name__))
        if place == "train.py:main" and frame.f_locals["config"].load_config:
            return Reading(frame.f_locals["config"].load_config, frame.f_locals["config"])
    return None


def names_in(flags: Sequence[str]) -> set[str]:
    """The dotted names of the settings that a command line sets."""
    return {flag[2:].partition("=")[0].replace("-", "_") for flag in flags if flag.startswith("--")}


def typed_names() -> set[str]:
    """The settings that the user typed after a nerfstudio command. Parsed, one that equals its default is lost."""
    is_command = any(place.endswith(":entrypoint") for place, _ in _frames())
    return names_in(sys.argv[1:]) if is_command else set()
