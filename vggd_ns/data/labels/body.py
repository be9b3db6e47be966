"""Finding the car's body: it lies behind edges that stay in their pixels while the car drives."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Bool, Float

from vggd_ns.data.frames import Drive, Frame
from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.data.timing import odometer
from vggd_ns.geometry.sizes import size_for
from vggd_ns.support.errors import BadFileError

Map = Float[np.ndarray, "height width"]

FEWEST_FRAMES = 3
SMALLEST_BODY = 0.004
"""As a share of the image."""
_SPACING = 0.7
"""Metres between the frames that are compared, at least."""
_MANY_FRAMES = 10
_MOST_DRIVES = 8
_PIXELS = 180 * 320
_SHORTEST_SIDE = 48
_RAYS, _STEPS = 360, 96
_NARROWEST = 12
"""Rays that a part of the body spans, at least."""
_FOLLOWED = 0.4
"""The share of its outline that lies on still edges, at least."""
_FAINT = 1.5
"""Grey levels a pixel: gradients below this are mostly noise."""
_BIAS = 0.15
"""What an outline costs on each ray, where a full edge under it earns 1."""
_BEND = 0.06
"""What a step in or out costs."""
_MOTION = 0.05
"""What each moving step behind the outline costs."""
_DETAIL = 0.12
"""What each further still edge behind it earns."""


def driving_frames(drives: Sequence[Drive], count: int) -> list[Frame]:
    """At most so many frames, evenly along the paths of a few drives. None from a car that stands still."""
    moving = [drive for drive in drives if np.ptp(drive.positions, axis=0).max() > 2 * _SPACING]
    moving = moving[:: len(moving) // (_MOST_DRIVES + 1) + 1]
    frames = []
    for drive in moving:
        spacing = max(_SPACING, odometer(drive.positions)[-1] / max(count // len(moving), 2))
        last = None
        for number, position in enumerate(drive.positions):
            if last is None or np.linalg.norm(position - last) >= spacing:
                last = position
                with suppress(BadFileError):
                    frames.append(drive[number])
    return frames[:count] if len(frames) >= FEWEST_FRAMES else []


def find_body(frames: Sequence[Frame], view: int) -> Bool[np.ndarray, "height width"]:
    """True on the body in one camera's photos, as they are on disk, at the first one's size."""
    shots = [frame.shots[view] for frame in frames]
    height, width = shots[0].camera.size
    size = size_for(width / height, min(_PIXELS, height * width))
    photos, usable = [], []
    for frame, shot in zip(frames, shots):
        with suppress(BadFileError):
            photos.append(read_image(replace(shot, lens=None), Window(size)).astype(np.float32))
            usable.append(frame)
    body = np.zeros((height, width), np.uint8)
    if len(photos) < FEWEST_FRAMES or min(size) < _SHORTEST_SIDE:
        return body > 0

    stillness, normals = _still_edges(np.stack(photos))
    stillness *= _unexplained(usable, view, normals)
    reach = _outline(stillness, _motion(np.stack(photos)))
    corners = (0.5 + _border() * np.where(reach < 1, reach, 1.5)[:, None]) * [width, height] - 0.5
    scene = cv2.fillPoly(body, [corners.round().astype(np.int32)], (1,))
    return (scene == 0) & ((scene == 0).mean() >= SMALLEST_BODY)


def _edges(grey: Map) -> Float[np.ndarray, "2 height width"]:
    """The gradient, less the part that its surroundings share: a gentle shading, such as the sky's, is no edge."""
    fine, coarse = (np.stack(np.gradient(cv2.GaussianBlur(grey, (0, 0), sigma))) for sigma in (0.8, 3))
    shared = (fine * coarse).sum(0) / ((fine**2).sum(0) + 1e-6)
    return fine * (1 - shared.clip(0, 1))


def _still_edges(photos: Float[np.ndarray, "frame height width 3"]) -> tuple[Map, Float[np.ndarray, "2 height width"]]:
    """How surely each pixel has one edge in most frames, 0..1, and that edge's normal."""
    down, across = np.stack([_edges(photo.mean(-1)) for photo in photos], axis=1)
    strength = np.hypot(across, down)
    weights = 1 / (strength + _FAINT) ** 2
    angle = 0.5 * np.arctan2((2 * across * down * weights).sum(0), ((across**2 - down**2) * weights).sum(0))
    normals = np.stack([np.cos(angle), np.sin(angle)])
    crossing = across * normals[0] + down * normals[1]
    if len(photos) >= _MANY_FRAMES:  # The street behind an outline is now the brighter side, now the darker.
        lasting = np.quantile(np.abs(crossing), 0.2, axis=0)
        usual = np.median(strength, axis=0)
    else:  # A few frames agree by chance, so they must all agree closely.
        lasting = (crossing * np.sign(crossing.sum(0))).min(0)
        usual = strength.max(0)
    return ((lasting / (usual + _FAINT) - 0.2) / 0.4).clip(0, 1), normals


def _unexplained(frames: Sequence[Frame], view: int, normals: Float[np.ndarray, "2 height width"]) -> Map:
    """1 where no edge of the street could stay put. A skyline stays until the car turns, a kerb until it leaves."""
    shots = [frame.shots[view] for frame in frames]
    camera = shots[0].camera.resized(*normals.shape[1:])
    if len(shots) >= _MANY_FRAMES and _turns(shots):
        return np.ones(camera.size)
    rotation = camera.rotations[0].numpy()
    rays = camera.rays()[0].numpy() @ rotation
    world_up = frames[0].up
    up = -rotation[:, 1] if world_up is None else world_up.numpy()
    below_horizon = (-(rays @ (up @ rotation)) / 0.04 - 1).clip(0, 1)
    course = _course(shots)
    flow = rays[..., :2] * course[2] - course[:2]
    crossing = np.abs(np.einsum("hwi,ihw->hw", flow, normals)) / (np.linalg.norm(flow, axis=-1) + 0.03)
    return below_horizon * ((crossing - 0.1) / 0.15).clip(0, 1)


def _turns(shots: Sequence[Shot]) -> bool:
    """Whether the car keeps no one heading for half of the frames. Each drive has a world of its own."""
    gazes = np.stack([shot.camera.rotations[0, :, 2].numpy() for shot in shots])
    times = np.array([shot.timestamp for shot in shots])
    alike = gazes @ gazes.T > np.cos(np.radians(10))
    drives = 1 + int((np.abs(np.diff(times)) > 60e6).sum() + (np.diff(times) < 0).sum())
    return drives >= 4 or (drives == 1 and bool(alike.mean(1).max() < 0.5))


def _course(shots: Sequence[Shot]) -> Float[np.ndarray, "3"]:
    """The way that the camera travels, in its own axes."""
    poses = np.stack([shot.camera.camera_to_world[0].numpy() for shot in shots])
    steps = np.einsum("nij,ni->nj", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0))
    course = np.median(steps / np.linalg.norm(steps, axis=1, keepdims=True).clip(min=1e-6), axis=0)
    return course / max(np.linalg.norm(course), 1e-6)


def _motion(photos: Float[np.ndarray, "frame height width 3"]) -> Map:
    """How much each pixel changes, beyond what exposure does, 0..1."""
    grey = photos.mean(-1)
    grey *= grey.mean() / grey.mean((1, 2), keepdims=True).clip(min=1)
    return ((np.abs(grey - np.median(grey, axis=0)).mean(0) - 4) / 16).clip(0, 1)


def _border() -> Float[np.ndarray, "ray 2"]:
    """Points around the image's border, from its middle, in shares of its sides."""
    angles = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False) - np.pi / 2
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return directions / (2 * np.abs(directions).max(1, keepdims=True))


def _outline(stillness: Map, motion: Map) -> Float[np.ndarray, " ray"]:
    """For each ray from the image's middle, the share of it that shows the street.

    The outline that best follows still edges and bridges the gaps between them, found by dynamic programming.
    """
    reaches = np.linspace(0, 1, _STEPS)
    height, width = stillness.shape
    places = ((0.5 + _border()[:, None] * reaches[:, None]) * [width, height] - 0.5).astype(np.float32)

    def along_rays(values: Map) -> Float[np.ndarray, "ray step"]:
        return cv2.remap(
            values.astype(np.float32), places[..., 0], places[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )

    def behind(values: Float[np.ndarray, "ray step"]) -> Float[np.ndarray, "ray step"]:
        return values[:, ::-1].cumsum(1)[:, ::-1]

    edges = along_rays(stillness)
    gains = reaches * edges - _BIAS + _DETAIL * behind(edges * reaches) - _MOTION * behind(along_rays(motion))
    gains[:, -1] = 0  # No body on this ray.
    bends = _BEND * np.abs(np.subtract.outer(np.arange(_STEPS), np.arange(_STEPS)))

    best = gains[0] - bends[-1] / 2
    choices = []
    for gain in gains[1:]:
        options = best - bends
        choices.append(options.argmax(1))
        best = options.max(1) + gain
    steps = [int((best - bends[-1] / 2).argmax())]
    for choice in reversed(choices):
        steps.append(int(choice[steps[-1]]))
    path = np.array(steps[::-1])
    on_edge = edges[np.arange(_RAYS), path]
    for rays in np.split(np.arange(_RAYS), np.flatnonzero(np.diff(path == _STEPS - 1)) + 1):
        detours = np.abs(np.diff(path[rays], prepend=_STEPS - 1, append=_STEPS - 1)).sum() / 3
        if len(rays) < _NARROWEST or on_edge[rays].sum() < _FOLLOWED * (len(rays) + detours):
            path[rays] = _STEPS - 1
    return np.where(path < _STEPS - 1, reaches[(path - 1).clip(min=0)], 1)  # A step further in covers the edge's blur.
