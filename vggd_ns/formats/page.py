"""One web page that holds a scene and its viewer, and needs no network.

SPZ would make the page of two million Gaussians 35 MB, so it has a packing of its own, which viewer/page.js undoes.
Directions and sizes are taken as seen from the first camera, where neighbours in the list differ little.
"""

import base64
import gzip
import html
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from string import Template

import numpy as np
from jaxtyping import Float

from vggd_ns.formats.splats import SH_DC, Splats
from vggd_ns.support.console import say

MAX_BYTES = 24_500_000
_VIEWER = Path(__file__).with_name("viewer")
_LEVELS = 2**16 - 1
_ANGLE_STEP = 2 * math.pi / _LEVELS
_SCALE_STEP = 1 / 12
_QUAT_STEP = 1 / 48
_OPACITY_STEP = 1 / 255
_COLOR_STEP = 1 / 100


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
    weights = np.exp(-2 * splats.log_scales.max(1).astype(np.float64))
    pose = np.eye(4)
    if len(splats):
        pose[:3, 3] = weights @ splats.means / weights.sum()
        _, across_y, across_z = weights @ np.abs(splats.means - pose[:3, 3])
        if across_z <= across_y:
            pose[:3, :3] = [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
        pose[:3, 3] -= pose[:3, 1] * min(across_y, across_z) / weights.sum()
    return Viewpoint("Start", pose.tolist(), (1200, 1200), (800, 450), (900, 1600))


def _columns(splats: Splats, centre: Float[np.ndarray, "3"]) -> list[tuple[np.ndarray, float]]:
    """Each of a Gaussian's 14 numbers, and the step to which it is rounded."""
    x, y, z = (splats.means - centre.astype(np.float32)).T
    log_range = np.log(np.sqrt(x * x + y * y + z * z).clip(1e-3))
    largest = np.take_along_axis(splats.quats, np.abs(splats.quats).argmax(1, keepdims=True), axis=1)
    red, green, blue = (0.5 + SH_DC * splats.harmonics).clip(0, 8).T
    return [
        (np.arctan2(y, x), _ANGLE_STEP),
        (np.arctan2(z, np.hypot(x, y)), _ANGLE_STEP),
        (log_range, 2e-4),
        *((log_scale - log_range, _SCALE_STEP) for log_scale in splats.log_scales.T),
        *((part, _QUAT_STEP) for part in (splats.quats * np.sign(largest)).T),
        (1 / (1 + np.exp(-splats.logit_opacities)), _OPACITY_STEP),
        *((part, _COLOR_STEP) for part in (green, red - green, blue - green)),
    ]


def _pack(splats: Splats, centre: Float[np.ndarray, "3"]) -> tuple[bytes, list[tuple[float, float]]]:
    """For each column, the low and then the high bytes of its differences in 16 bits; and its start and step."""
    planes, scales = [], []
    for values, least_step in _columns(splats, centre):
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        step = max(least_step, (high - low) / _LEVELS)
        levels = np.round((values - low) / step).astype(np.uint16)
        differences = np.diff(levels, prepend=np.uint16(0)).view(np.int16)
        folded = ((differences << 1) ^ (differences >> 15)).astype("<u2")  # Small ones of either sign stay small.
        planes.append(folded.view(np.uint8).reshape(-1, 2).T.tobytes())
        scales.append((low, step))
    return gzip.compress(b"".join(planes), compresslevel=4, mtime=0), scales


def _thinned(splats: Splats, share: float) -> Splats:
    """An even choice of the Gaussians, enlarged to cover what all did. The largest few, which are backdrops, stay."""
    sizes = splats.log_scales.max(1)
    large = sizes > np.quantile(sizes, 1 - share / 50)
    chosen = np.arange(len(splats)) * (math.sqrt(5) - 1) / 2 % 1 < share
    growth = np.where(large, 0, -math.log(share) / 2).astype(np.float32)
    return replace(splats, log_scales=splats.log_scales + growth[:, None])[large | chosen]


def _page(splats: Splats, viewpoints: Sequence[Viewpoint], title: str) -> bytes:
    centre = np.array(viewpoints[0].camera_to_world)[:3, 3]
    packed, scales = _pack(splats, centre)
    scene = {"count": len(splats), "scales": scales, "viewpoints": [asdict(own) for own in viewpoints]}
    page = Template((_VIEWER / "page.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(title),
        licences=(_VIEWER / "LICENSES.txt").read_text(encoding="utf-8"),
        scene=json.dumps(scene).replace("<", "\\u003c"),
        library=base64.b64encode((_VIEWER / "spark.js.gz").read_bytes()).decode(),
        splats=base64.b64encode(packed).decode(),
        script=(_VIEWER / "page.js").read_text(encoding="utf-8"),
    )
    return page.encode(errors="replace")


def write_page(path: Path, splats: Splats, viewpoints: Sequence[Viewpoint], title: str) -> None:
    """It opens at the first viewpoint. A scene that would take more than `MAX_BYTES` is thinned until it fits."""
    viewpoints = viewpoints or [_guessed_viewpoint(splats)]
    shown, share = splats, 1.0
    while len(page := _page(shown, viewpoints, title)) > MAX_BYTES:
        share *= 0.85 * MAX_BYTES / len(page)
        shown = _thinned(splats, share)
    if len(shown) < len(splats):
        say(f"To stay under 25 MB, the page shows {len(shown):,} of the {len(splats):,} Gaussians, enlarged.")
    path.write_bytes(page)
