"""The one hook into nerfstudio: which config.yml it is reading, for which command, and which flags the user typed.

nerfstudio gives YAML only the file's text, and gives its settings no word of the command. Its stack frames know both.
They are searched by the types of their values, not by names, and a search that fails is an error.
"""

import inspect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from nerfstudio.engine.trainer import TrainerConfig

from vggd_ns.support.errors import VggdError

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


def _stack() -> Iterator[tuple[str, FrameType]]:
    """The callers, innermost first, each with its module's name. That is its true name even under `python -m`."""
    frame = inspect.currentframe()
    while frame is not None:
        yield getattr(frame.f_globals.get("__spec__"), "name", ""), frame
        frame = frame.f_back


def reading() -> Reading | None:
    """Call while YAML builds the settings. None if the caller of YAML is not nerfstudio."""
    stack = list(_stack())
    in_yaml = [depth for depth, (module, _) in enumerate(stack) if module.partition(".")[0] == "yaml"]
    if not in_yaml or not stack[in_yaml[-1] + 1][0].startswith("nerfstudio."):
        return None
    for module, frame in stack:
        command = type(frame.f_locals.get("self")).__name__ if module.startswith("nerfstudio.") else ""
        if command in _UNSUPPORTED:
            raise VggdError(_UNSUPPORTED[command])

    module, caller = stack[in_yaml[-1] + 1]
    values = list(caller.f_locals.values())
    found = [
        Reading(value.load_config, value) for value in values if isinstance(value, TrainerConfig) and value.load_config
    ]
    found += [Reading(value) for value in values if isinstance(value, Path) and value.is_file()]
    if len(found) != 1:
        raise VggdError(
            f"Cannot tell which config.yml {module} is reading, and so which run is meant. Install nerfstudio 1.1.5, "
            "or use `vggd eval`, `vggd view` and --load-dir, which need no config.yml from it."
        )
    return found[0]


def names_in(flags: Sequence[str]) -> set[str]:
    """The dotted names of the settings that a command line sets."""
    return {flag[2:].partition("=")[0].replace("-", "_") for flag in flags if flag.startswith("--")}


def typed_names() -> set[str]:
    """The settings that the user typed after a nerfstudio command. Parsed, one that equals its default is lost."""
    is_command = any(module.startswith("nerfstudio.scripts.") for module, _ in _stack())
    return names_in(sys.argv[1:]) if is_command else set()
