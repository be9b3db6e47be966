"""Finding the car's body: a region at the image's border that shows no parallax, behind edges that stay put."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from vggd_ns.data.frames import Drive, Frame
from vggd_ns.data.labels.edges import MANY_PHOTOS, still_edges, variation
from vggd_ns.data.labels.outline import Mask, OutlineConfig, segment_body
from vggd_ns.data.labels.parallax import body_evidence
from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.geometry.lidar import pixel_indices
from vggd_ns.geometry.plausibility import Vector
from vggd_ns.geometry.sizes import size_for
from vggd_ns.support.errors import BadFileError

Pair = tuple[Frame, Frame]

_PIXELS = 180 * 320
_SHORTEST_SIDE = 48


@dataclass(frozen=True)
class BodyConfig:
    baselines: tuple[float, float] = (0.7, 6.0)
    """Metres between the two frames of a pair."""
    pairs: tuple[int, int] = (2, 6)
    """The fewest and the most."""
    unknown_height: float = 2.2
    """Metres of a camera above the road, where no pose of the car says. A guess on the high side masks less."""
    min_height: float = 0.9
    """A lower one counts as unknown: some datasets put the car's origin at a sensor."""
    dark: float = 0.5
    """The share of the photos' mean brightness below which a pixel is no sky."""
    turn: float = 10.0
    """Degrees by which the car must turn for a skyline to leave its pixels."""
    not_sky_evidence: float = 0.25
    short_drive: float = 3.0
    """Seconds for which another vehicle may keep exact pace with the car."""
    outline: OutlineConfig = OutlineConfig()


_DEFAULT = BodyConfig()


def driving_pairs(drives: Sequence[Drive], config: BodyConfig = _DEFAULT) -> list[Pair]:
    """Frames that are a short way apart, evenly along the paths. None from a car that stands."""
    found = []
    for drive in drives:
        first = 0
        for number, position in enumerate(drive.positions):
            baseline = np.linalg.norm(position - drive.positions[first])
            if baseline >= config.baselines[0]:
                found += [(drive, first, number)] * bool(baseline <= config.baselines[1])
                first = number
    pairs = []
    for pick in np.unique(np.linspace(0, len(found) - 1, config.pairs[1]).round().astype(int)) if found else []:
        drive, first, second = found[pick]
        with suppress(BadFileError):
            pairs.append((drive[first], drive[second]))
    return pairs if len(pairs) >= config.pairs[0] else []


def find_body(pairs: Sequence[Pair], view: int, config: BodyConfig = _DEFAULT) -> Mask:
    """True on the body in one camera's photos, as they are on disk, at a reduced size."""
    frame = pairs[0][0]
    shot = frame.shots[view]
    height, width = shot.camera.size
    size = size_for(width / height, min(_PIXELS, height * width))
    if min(size) < _SHORTEST_SIDE:
        return np.zeros(size, bool)
    sweep_size = (size[0] // 2, size[1] // 2) if height * width > _PIXELS / 2 else size

    by_path, parallax = {}, []
    for pair in pairs:
        shots = [frame.shots[view] for frame in pair]
        with suppress(BadFileError):  # It is named when its frame is read.
            by_path |= {shot.path: _grey(shot, size) for shot in shots if shot.path not in by_path}
            small = [cv2.resize(by_path[shot.path], sweep_size[::-1], interpolation=cv2.INTER_AREA) for shot in shots]
            cameras = [shot.camera.resized(*sweep_size) for shot in shots]
            parallax.append(body_evidence(small, cameras, _up(pair[0]), _height(shots[0], config)))
    if len(parallax) < config.pairs[0]:
        return np.zeros(size, bool)

    photos = np.stack([*by_path.values()])
    edges = still_edges(photos)
    changing = np.ones(size)
    # Above the horizon, what stays put may be the sky. But the sky is not dark by day, and moves when the car turns.
    not_sky = photos.max(0) < config.dark * photos.mean()
    if len(photos) >= MANY_PHOTOS:
        changing, change_edges = variation(photos)
        edges = np.maximum(edges, change_edges)
        if _turns([pair[0].shots[view] for pair in pairs], config.turn):
            not_sky |= cv2.dilate((edges > 1).astype(np.uint8), np.ones((7, 7))) > 0
    above_horizon = shot.camera.resized(*size).rays()[0].numpy() @ _up(frame) > 0
    evidence = cv2.resize(np.mean(parallax, axis=0), size[::-1]) + config.not_sky_evidence * (not_sky & above_horizon)

    body = segment_body(evidence, edges, changing, config.outline)
    if body.any() and abs(pairs[-1][1].time - frame.time) < config.short_drive:
        body = _without_vehicles(body, pairs[0][1], view)
    if shot.lens is None:
        return body
    origins = shot.lens.origins(shot.camera.resized(*size))
    x, y = origins[..., 0], origins[..., 1]
    return cv2.remap(body.astype(np.uint8), x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE) > 0


def _grey(shot: Shot, size: tuple[int, int]) -> np.ndarray:
    return cv2.cvtColor(read_image(shot, Window(size)), cv2.COLOR_RGB2GRAY).astype(np.float32)


def _up(frame: Frame) -> Vector:
    return frame.rig_frame().rig_to_world[:3, 2].numpy()


def _height(shot: Shot, config: BodyConfig) -> float:
    """Of a camera above the road."""
    if shot.ego_to_world is None:
        return config.unknown_height
    height = float((shot.camera.positions[0] - shot.ego_to_world[:3, 3]) @ shot.ego_to_world[:3, 2])
    return height if height > config.min_height else config.unknown_height


def _turns(shots: Sequence[Shot], degrees: float) -> bool:
    """Whether the car holds no one heading for most of the way."""
    axes = np.stack([shot.camera.rotations[0, :, 2].numpy() for shot in shots])
    return bool((axes @ axes.T > np.cos(np.radians(degrees))).mean(1).max() < 0.7)


def _without_vehicles(body: Mask, frame: Frame, view: int) -> Mask:
    """Less the regions in which the LiDAR finds mostly things that stand on the road. Behind the body it finds road."""
    try:
        points = frame.points
    except BadFileError:
        points = None
    if points is None:
        return body
    shot = frame.shots[view]
    (pixels,), (depth,) = (part.numpy() for part in pixel_indices(points, shot.camera.resized(*body.shape)))
    drop = (shot.camera.positions - points).numpy() @ _up(frame)
    road = np.quantile(drop, 0.9)
    count, regions = cv2.connectedComponents(body.astype(np.uint8))
    hit = np.append(regions, 0)[pixels] * (depth > 2)
    standing = np.bincount(hit, drop < road - 0.5, count)
    return body & ~((standing > 20) & (standing > np.bincount(hit, minlength=count) / 2))[regions.astype(int)]
