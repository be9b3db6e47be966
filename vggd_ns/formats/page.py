"""One web page that holds a scene as SPZ, and its viewer, and needs no network."""

import base64
import html
import json
import math
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from string import Template

import numpy as np

from vggd_ns.formats.ground import estimate_ground
from vggd_ns.formats.splats import SH_DC, Splats
from vggd_ns.formats.spz import write_spz
from vggd_ns.support.console import say

MAX_BYTES = 24_500_000
_VIEWER = Path(__file__).with_name("viewer")
_SCRIPTS = ("exposure.js", "ground.js", "view.js", "controls.js", "display.js", "page.js")
"""Joined into one module."""
_FAR = 20_000.0
"""Metres to the far plane."""
_SPZ_MAX_COLOR = 0.5 + SH_DC * 0.5 / 0.15
_MAX_COLOR = 8.0
"""A brighter colour is clipped, since it would cost all the others their precision."""
_GROUND_POINTS = 300_000


@dataclass(frozen=True)
class Viewpoint:
    """A camera that the page has a button for. Its pose has OpenCV's axes, and is relative to the splats' origin."""

    name: str
    camera_to_world: list[list[float]]
    focal: tuple[float, float]
    principal_point: tuple[float, float]
    size: tuple[int, int]
    """Height and width."""
    gain: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """The camera's exposure: what the splats' red, green and blue are multiplied by in its view."""


def _guessed_viewpoint(splats: Splats) -> Viewpoint:
    """From among the smallest Gaussians, which lie around the cameras. Up is z, unless the scene is flatter in y."""
    pose = np.eye(4)
    if len(splats):
        distances = np.abs(splats.means - np.median(splats.means, axis=0)).max(1)
        splats = splats[distances <= distances.min() + _FAR]  # A stray one would pull the mean away.
        weights = np.exp(-2 * splats.log_scales.max(1).astype(np.float64))
        pose[:3, 3] = weights @ splats.means / weights.sum()
        _, across_y, across_z = weights @ np.abs(splats.means - pose[:3, 3])
        if across_z <= across_y:
            pose[:3, :3] = [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
        pose[:3, 3] -= pose[:3, 1] * min(across_y, across_z) / weights.sum()
    return Viewpoint("Start", pose.tolist(), (1200, 1200), (800, 450), (900, 1600))


def _thinned(splats: Splats, share: float) -> Splats:
    """An even choice of the Gaussians, enlarged to cover what all did. The largest few, which are backdrops, stay."""
    sizes = splats.log_scales.max(1)
    large = sizes > np.quantile(sizes, 1 - share / 50)
    chosen = np.arange(len(splats)) * (math.sqrt(5) - 1) / 2 % 1 < share
    growth = np.where(large, 0, -math.log(share) / 2).astype(np.float32)
    return replace(splats, log_scales=splats.log_scales + growth[:, None])[large | chosen]


def _within_spz_range(splats: Splats, viewpoints: Sequence[Viewpoint]) -> tuple[Splats, list[Viewpoint]]:
    """Centred, since SPZ's positions have 24 bits, and darkened if a colour is over its 1.44. The gains undo that."""
    centre = np.median(splats.means, axis=0) if len(splats) else np.zeros(3, np.float32)
    colors = (0.5 + SH_DC * splats.harmonics).clip(0, _MAX_COLOR)
    scale = float(colors.max(initial=_SPZ_MAX_COLOR)) / _SPZ_MAX_COLOR
    harmonics = (colors / scale - 0.5) / SH_DC
    shifted = []
    for viewpoint in viewpoints:
        pose = np.array(viewpoint.camera_to_world, np.float64)
        pose[:3, 3] -= centre
        gain = tuple(scale * channel for channel in viewpoint.gain)
        shifted.append(replace(viewpoint, camera_to_world=pose.tolist(), gain=gain))
    return replace(splats, means=splats.means - centre, harmonics=harmonics, origin=np.zeros(3)), shifted


def _spz(splats: Splats) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scene.spz"
        write_spz(path, splats)
        return path.read_bytes()


def _description(splats: Splats, viewpoints: Sequence[Viewpoint]) -> dict[str, object]:
    """What the scripts need beside the SPZ. Up is the mean of the cameras' own."""
    poses = np.array([viewpoint.camera_to_world for viewpoint in viewpoints])
    down = poses[:, :3, 1].sum(0) + 1e-6 * poses[0, :3, 1]  # Cameras that are upside down may cancel out the others.
    up = -down / np.linalg.norm(down)
    opaque = splats.means[splats.logit_opacities > 0]
    ground = estimate_ground(opaque[:: len(opaque) // _GROUND_POINTS + 1], poses[0, :3, 3], up)
    return {
        "count": len(splats),
        "far": _FAR,
        "up": up.tolist(),
        "ground": ground and asdict(ground),
        "viewpoints": [asdict(viewpoint) for viewpoint in viewpoints],
    }


def _page(splats: Splats, viewpoints: Sequence[Viewpoint], title: str) -> bytes:
    splats, viewpoints = _within_spz_range(splats, viewpoints)
    page = Template((_VIEWER / "page.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(title),
        licences=(_VIEWER / "LICENSES.txt").read_text(encoding="utf-8"),
        scene=json.dumps(_description(splats, viewpoints)).replace("<", "\\u003c"),
        library=base64.b64encode((_VIEWER / "spark.js.gz").read_bytes()).decode(),
        splats=base64.b64encode(_spz(splats)).decode(),
        script="\n".join((_VIEWER / name).read_text(encoding="utf-8") for name in _SCRIPTS),
    )
    return page.encode(errors="replace")


def write_page(path: Path, splats: Splats, viewpoints: Sequence[Viewpoint], title: str) -> None:
    """It opens at the first viewpoint. A scene that would take more than `MAX_BYTES` is thinned until it fits."""
    viewpoints = viewpoints or [_guessed_viewpoint(splats)]
    # A stray Gaussian beyond the far plane never shows, and would coarsen all positions.
    positions = np.array([viewpoint.camera_to_world for viewpoint in viewpoints])[:, :3, 3]
    splats = splats[((splats.means > positions.min(0) - _FAR) & (splats.means < positions.max(0) + _FAR)).all(1)]

    shown, share = splats, 1.0
    while len(page := _page(shown, viewpoints, title)) > MAX_BYTES:
        share *= 0.92 * MAX_BYTES / len(page)
        shown = _thinned(splats, share)
    if len(shown) < len(splats):
        say(f"To stay under 25 MB, the page shows {len(shown):,} of the {len(splats):,} Gaussians, enlarged.")
    path.write_bytes(page)
