"""One frame from nerfstudio's transforms.json."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Drive, Frame, Split
from vggd_ns.data.labels.store import Maps
from vggd_ns.data.recordings.axes import CarAxes, car_axes, most_forward, named_front
from vggd_ns.data.records import Shot
from vggd_ns.data.segments import DriveSegment
from vggd_ns.data.sensors.decoding import image_size
from vggd_ns.data.sensors.lens import Lens, finite
from vggd_ns.data.sensors.masks import find_masks
from vggd_ns.data.sources.locate import find_listing
from vggd_ns.data.sources.own import fields
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import OPENGL_FLIP
from vggd_ns.geometry.plausibility import ODD_RIG, ImplausibleError, check_rig, needs_up
from vggd_ns.geometry.rig import MAX_CAMERAS
from vggd_ns.support.errors import VggdError, suggest
from vggd_ns.support.files import digest, read_json, stamp

_MODELS = ("OPENCV", "OPENCV_FISHEYE", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
_KEYS = (
    *("frames", "file_path", "mask_path", "transform_matrix", "camera_model", "distortion_params"),
    *("fl_x", "fl_y", "cx", "cy", "w", "h", *_DISTORTION, "k5", "k6", "is_fisheye"),
)
_UNUSED_FILES = ("ply_file_path", "depth_file_path")
_OTHERS_KEYS = (*_UNUSED_FILES, "applied_transform", "camera_angle_x", "camera_angle_y", "camera_id")
_CAR_SPANS = (0.3, 4.0)
"""Metres between a car's furthest cameras."""
_LENS_REMEDY = "Give it as k1 to k4, p1 and p2 with a camera_model, or undistort the images and remove it."


def read_shots(path: Path, odd_rig: bool) -> tuple[list[Shot], list[str]]:
    """The entries of `frames` in the file's order, and notes. Values in an entry override those at the top."""
    content = read_json(path)
    entries = content.get("frames")
    with fields.within(str(path)):
        unread = fields.unread_keys(content, _KEYS, _LENS_REMEDY, _OTHERS_KEYS)
        if not isinstance(entries, list) or not entries:
            raise VggdError('It needs "frames": a list with one object for each camera.')
        if len(entries) > MAX_CAMERAS:
            raise VggdError(f"It lists {len(entries)} images; the limit is {MAX_CAMERAS}. Keep those of one moment.")
    shots = []
    for number, entry in enumerate(entries):
        with fields.within(f"{path}, frames[{number}]"):
            unread += fields.unread_keys(entry, _KEYS, _LENS_REMEDY, _OTHERS_KEYS)
            given = {key: value for key, value in entry.items() if value is not None}
            shots.append(_shot(content | given, path.parent))

    notes = []
    if files := [key for key in dict.fromkeys(unread) if key.endswith(("_path", "_file"))]:
        notes.append(f"Did not use the files that {path.name} names as {', '.join(files)}.")
    if "colmap_im_id" in unread:
        positions = np.concatenate([shot.camera.positions.numpy() for shot in shots])
        span = np.linalg.norm(positions[:, None] - positions, axis=-1).max()
        scale = f"COLMAP's poses have no scale of their own. Taken as metres, the cameras span {span:.2f} m."
        if len(shots) > 1 and not odd_rig and not _CAR_SPANS[0] < span < _CAR_SPANS[1]:
            raise ImplausibleError(f"{path}: {scale} Scale them by a distance that you know. {ODD_RIG}")
        notes.append(scale)
    return _named(shots), notes


def _named(shots: list[Shot]) -> list[Shot]:
    """After their files, or else their folders, or else their places."""
    stems = [shot.path.stem for shot in shots]
    folders = [shot.path.parent.name for shot in shots]
    places = [f"CAM_{number}" for number in range(len(shots))]
    names = next(names for names in (stems, folders, places) if len(set(names)) == len(shots))
    return [replace(shot, channel=name) for shot, name in zip(shots, names)]


def forward_first(shots: Sequence[Shot], notes: list[str]) -> tuple[list[Shot], CarAxes]:
    """Where nothing else shows the heading, the first camera of the list gives it."""
    poses = np.concatenate([shot.camera.camera_to_world.numpy() for shot in shots])
    names = [shot.channel for shot in shots]
    if not named_front(names) and named_front(folders := [shot.path.parent.name for shot in shots]):
        names = folders if len(set(folders)) > 1 else names
    axes = car_axes(names, poses)
    if axes.forward is None:
        return list(shots), axes
    leader = shots[most_forward(names, poses, axes.forward, axes.up)]
    if leader is not shots[0]:
        notes.append(f"{leader.channel} is taken to face forward.")
    return sorted(shots, key=lambda shot: shot is not leader), axes


def _shot(entry: fields.Entry, folder: Path) -> Shot:
    path = fields.with_extension(folder / fields.file_name(entry, "file_path", folder))
    if entry.get("w") is None or entry.get("h") is None:
        height, width = image_size(path)
    else:
        height = width = 0
    size = round(fields.number(entry, "h", height)), round(fields.number(entry, "w", width))
    pose = fields.matrix(entry, "transform_matrix", 4, "camera to world, OpenGL axes")
    remedy = "Give it here or at the top of the file, in pixels."
    fx, fy, cx, cy = (finite(fields.required(entry, key, remedy), key) for key in ("fl_x", "fl_y", "cx", "cy"))
    camera = Cameras([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], pose @ OPENGL_FLIP.numpy(), *size)
    mask = folder / fields.file_name(entry, "mask_path", folder) if entry.get("mask_path") else None
    return Shot(path.stem, path, camera, lens=_lens(entry), mask_path=mask)


def _lens(entry: fields.Entry) -> Lens | None:
    model = str(entry.get("camera_model") or "OPENCV")
    if model not in _MODELS:
        raise VggdError(f"The camera model {model!r} is not supported. {suggest(model.upper(), _MODELS)}")
    terms = {key: fields.number(entry, key, 0) for key in (*_DISTORTION, "k5", "k6")}
    listed = entry.get("distortion_params")
    if listed is not None:
        if not isinstance(listed, list) or len(listed) != len(_DISTORTION):
            raise VggdError(f"'distortion_params' must be six numbers: {', '.join(_DISTORTION)}.")
        for key, value in zip(_DISTORTION, listed):
            if terms[key] not in (0, finite(value, key)):
                raise VggdError(f"{key!r} and 'distortion_params' give different distortions. Remove one.")
            terms[key] = finite(value, key)
    k1, k2, k3, k4, p1, p2, k5, k6 = terms.values()
    if model == "OPENCV_FISHEYE" or entry.get("is_fisheye"):
        if p1 or p2 or k5 or k6:
            raise VggdError(
                "A fisheye's distortion is k1 to k4 alone. Remove the other terms, or undistort the images."
            )
        return Lens(True, (k1, k2, k3, k4))
    if model == "FULL_OPENCV" or k5 or k6:
        return Lens.from_opencv([k1, k2, p1, p2, k3, k4, k5, k6])
    return Lens(False, (k1, k2, k3, k4), (p1, p2)) if any(terms.values()) else None


class OneFrame:
    """One drive of one frame, and so no bins."""

    title = "a transforms.json"
    homes: ClassVar[tuple[str, ...]] = ("",)
    needs: ClassVar[tuple[str, ...]] = ("transforms.json",)
    has_lidar = False
    is_fit = False
    split_rule = "one frame has none"
    bin_source = "none"

    @classmethod
    def claims(cls, path: Path, config: DataConfig) -> bool:
        return find_listing(path, "transforms.json") is not None

    def __init__(self, path: Path, config: DataConfig) -> None:
        self.location = self.folder = find_listing(path, "transforms.json") or path
        if config.version is not None or config.splits is not None:
            raise VggdError(f"{self.folder} is one frame. Leave out the version and the splits.")
        self.root = self.folder.parent
        self.version: str | None = None
        self.labels: Mapping[str, Maps] = {}
        shots, self.notes = read_shots(self.folder, config.odd_rig)
        self.frame_notes = self.notes
        self.masks = find_masks(None, config.masks, [shot.channel for shot in shots])
        frame = self._frame(shots, config)
        self.channels = frame.names
        if not needs_up(frame.cameras):  # Such a rig is judged when it is used.
            with fields.within(str(self.folder)):
                check_rig(frame.cameras, odd_rig=config.odd_rig, names=frame.names, axes=frame.axes)

        self.fingerprint = digest(self.folder, stamp(self.folder))
        segment = DriveSegment(self.folder.stem, self.fingerprint, 0, 0)
        times = np.zeros(1, np.int64)
        positions = frame.cameras[0].positions.numpy()
        self.drives = {segment.name: Drive(segment.name, times, positions, [0], 0, segment, lambda _: replace(frame))}
        self.train = self.val = Split([], 0, [], [], lambda _: (frame, frame, frame))

    def _frame(self, shots: list[Shot], config: DataConfig) -> Frame:
        shots, axes = forward_first(shots, self.notes)
        names = [shot.channel for shot in shots]
        for name in config.cameras:
            if name not in names:
                raise VggdError(f"{self.folder} has no camera {name!r}. {suggest(name, names)}")
        chosen = [
            replace(shot, mask_path=self.masks.get(shot.channel) or shot.mask_path)
            for shot in shots
            if shot.channel in (config.cameras or names)
        ]
        heading = None if axes.forward is None else torch.tensor(axes.forward)
        if axes.forward is None and chosen[0].channel != shots[0].channel:
            heading = shots[0].camera.rotations[0, :, 2]
        vertical = None if needs_up([shot.camera for shot in shots]) else torch.tensor(axes.up)
        return Frame(chosen, heading=heading, vertical=vertical, odd_rig=config.odd_rig, axes="OpenGL")
