"""One web page that holds a scene as SPZ, and its viewer, and needs no network."""

import base64
import html
import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from string import Template

import numpy as np
from jaxtyping import Float

from vggd_ns.formats.ground import estimate_ground
from vggd_ns.formats.page_content import Layer, PageContent, PageStretch, Viewpoint, poses_of
from vggd_ns.formats.splats import SH_DC, Splats
from vggd_ns.formats.spz import write_spz
from vggd_ns.formats.thinning import thinned
from vggd_ns.support.console import say

MAX_BYTES = 24_500_000
_LEAST_BYTES = 8
"""That a Gaussian takes in a page."""
_LEAST_SHARE = 0.15
"""Of a drive's Gaussians. With fewer, the street would be hard to make out."""
_VIEWER = Path(__file__).with_name("viewer")
_SCRIPTS = "calibration", "ground", "track", "view", "layers", "controls", "display", "timeline", "page"
"""Joined into one module."""
_FAR = 20_000.0
"""Metres to the far plane."""
_SPZ_MAX_COLOR = 0.5 + SH_DC * 0.5 / 0.15
_MAX_COLOR = 8.0
"""A brighter colour is clipped, since it would cost all the others their precision."""
_GROUND_POINTS = 300_000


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


def _without_strays(layer: Layer, content: PageContent) -> Layer:
    """A Gaussian beyond the far plane never shows, and would coarsen all positions."""
    positions = np.concatenate([stretch.views[:, :3, 3] for stretch in content.stretches])
    means = layer.splats.means + layer.splats.origin
    is_near = ((means > positions.min(0) - _FAR) & (means < positions.max(0) + _FAR)).all(1)
    return layer if is_near.all() else replace(layer, splats=layer.splats[is_near])


def _spz(splats: Splats) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scene.spz"
        write_spz(path, splats)
        return path.read_bytes()


def _rounded(table: np.ndarray | None, digits: int = 6) -> list | None:
    return None if table is None else table.round(digits).tolist()


def _encoded(layer: Layer) -> tuple[dict[str, object], bytes]:
    """Its description and its SPZ: centred, since positions have 24 bits, and darkened if a colour is over 1.44."""
    splats = layer.splats
    centre = np.median(splats.means, axis=0)
    colors = (0.5 + SH_DC * splats.harmonics).clip(0, _MAX_COLOR)
    brightness = float(colors.max(initial=_SPZ_MAX_COLOR)) / _SPZ_MAX_COLOR
    harmonics = (colors / brightness - 0.5) / SH_DC
    description = {
        "count": len(splats),
        "centre": (splats.origin + centre).tolist(),
        "brightness": brightness,
        "stretch": layer.stretch,
        "isSky": layer.is_sky,
        "track": _rounded(layer.track),
    }
    return description, _spz(replace(splats, means=splats.means - centre, harmonics=harmonics, origin=np.zeros(3)))


def _described_stretch(content: PageContent, number: int, up: Float[np.ndarray, "3"]) -> dict[str, object]:
    stretch = content.stretches[number]
    points = [np.zeros((0, 3))]
    for layer in content.layers:
        if layer.stretch == number and not layer.is_sky:
            opaque = layer.splats.means[layer.splats.logit_opacities > 0]
            points.append(opaque[:: len(opaque) // _GROUND_POINTS + 1] + layer.splats.origin)
    positions = stretch.views[:, :3, 3]
    middle = np.linalg.norm(positions - (positions.min(0) + positions.max(0)) / 2, axis=1).argmin()
    ground = estimate_ground(np.concatenate(points), positions[middle], up)
    knots = [
        [*pose[:3, 2], *pose[:3, 3], knot.focal[0] / knot.size[1], *np.log(knot.gain), *knot.pose_error]
        for knot, pose in zip(stretch.knots, poses_of(stretch.knots))
    ]
    return {
        "views": _rounded(np.column_stack([stretch.views[:, :3, 2], positions]), 2),
        "knots": _rounded(np.array(knots), 4),
        "span": stretch.span,
        "ground": ground and asdict(ground),
    }


def _up(content: PageContent) -> Float[np.ndarray, "3"]:
    """The mean of the cameras' own."""
    downs = np.concatenate([stretch.views[:, :3, 1] for stretch in content.stretches])
    down = downs.sum(0) + 1e-6 * downs[0]  # Cameras that are upside down may cancel out the others.
    return -down / np.linalg.norm(down)


def _page(content: PageContent, title: str) -> bytes:
    layers, up = [_encoded(layer) for layer in content.layers if len(layer.splats)], _up(content)
    description = {
        "far": _FAR,
        "up": up.tolist(),
        "path": _rounded(content.path),
        "viewpoints": [asdict(viewpoint) for viewpoint in content.viewpoints],
        "stretches": [_described_stretch(content, number, up) for number in range(len(content.stretches))],
        "layers": [described for described, _ in layers],
    }
    page = Template((_VIEWER / "page.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(title),
        licences=(_VIEWER / "LICENSES.txt").read_text(encoding="utf-8"),
        scene=json.dumps(description, separators=(",", ":")).replace("<", "\\u003c"),
        library=base64.b64encode((_VIEWER / "spark.js.gz").read_bytes()).decode(),
        layers=" ".join(base64.b64encode(spz).decode() for _, spz in layers),
        script="\n".join((_VIEWER / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS),
    )
    return page.encode(errors="replace")


def write_content(path: Path, content: PageContent, title: str) -> None:
    """What would take more than `MAX_BYTES` is thinned. A drive that is too long even so ends early."""
    whole = replace(content, layers=[_without_strays(layer, content) for layer in content.layers])
    kept, share = whole, min(MAX_BYTES / _LEAST_BYTES / max(whole.count, 1), 1)
    while True:
        while share < _LEAST_SHARE and len(kept.stretches) > 1:
            shorter = kept.first_stretches(len(kept.stretches) - 1)
            kept, share = shorter, share * kept.count / max(shorter.count, 1)
        shown = thinned(kept, share) if share < 1 else kept
        if len(page := _page(shown, title)) <= MAX_BYTES:
            break
        share *= 0.95 * MAX_BYTES / len(page)

    if kept is not whole:
        say(
            f"To stay under 25 MB, the page ends after {kept.stretches[-1].span[1]:.1f} of the drive's "
            f"{whole.stretches[-1].span[1]:.1f} s. `vggd view` plays all of its .vggd file."
        )
    if shown.count < kept.count:
        say(f"To stay under 25 MB, the page shows {shown.count:,} of the {kept.count:,} Gaussians, enlarged.")
    path.write_bytes(page)


def write_page(path: Path, splats: Splats, viewpoints: Sequence[Viewpoint], title: str) -> None:
    """One frame's scene. The viewpoints are relative to the splats' origin, and it opens at the first."""
    viewpoints = viewpoints or [_guessed_viewpoint(splats)]
    poses = poses_of(viewpoints)
    start = poses[0, :3, 3].copy()
    poses[:, :3, 3] -= start  # The page does not tell where on a map it lies.
    viewpoints = [replace(viewpoint, camera_to_world=pose.tolist()) for viewpoint, pose in zip(viewpoints, poses)]
    layer = Layer(replace(splats, origin=-start), stretch=0)
    write_content(path, PageContent([layer], [PageStretch(poses, viewpoints)], viewpoints), title)
