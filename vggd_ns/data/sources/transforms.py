"""One frame from nerfstudio's transforms.json."""

import difflib
import math
from pathlib import Path
from typing import Any

import numpy as np

from vggd_ns.data.frames import Frame
from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.images import open_image
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import OPENGL_FLIP
from vggd_ns.geometry.rig import MAX_CAMERAS
from vggd_ns.support.errors import VggdError, suggest
from vggd_ns.support.files import read_json

_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
_KEYS = (
    *("frames", "file_path", "mask_path", "transform_matrix", "camera_model", "distortion_params"),
    *("fl_x", "fl_y", "cx", "cy", "w", "h", *_DISTORTION),
)
_OTHERS_KEYS = (
    "ply_file_path",
    "depth_file_path",
    "applied_transform",
    "camera_angle_x",
    "camera_angle_y",
    "camera_id",
)


def read_transforms(path: Path) -> Frame:
    """Every entry of `frames` is one camera. Values in an entry override those at the top."""
    content = read_json(path)
    entries = content.get("frames")
    try:
        _check_spelling(content)
        if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
            raise VggdError('It needs "frames": a list with one object for each camera.')
        if len(entries) > MAX_CAMERAS:
            raise VggdError(f"It lists {len(entries)} images; the limit is {MAX_CAMERAS}. Keep those of one moment.")
    except VggdError as error:
        raise VggdError(f"{path}: {error}") from None
    shots = []
    for number, entry in enumerate(entries):
        try:
            _check_spelling(entry)
            shots.append(
                _shot(content | {key: value for key, value in entry.items() if value is not None}, path.parent)
            )
        except VggdError as error:
            raise VggdError(f"{path}, frames[{number}]: {str(error).replace('Camera 0', 'The camera')}") from None
    return Frame(shots)


def _check_spelling(entry: dict[str, Any]) -> None:
    """Other tools add keys of their own, so only one that is nearly ours is an error."""
    for key in sorted(entry.keys() - {*_KEYS, *_OTHERS_KEYS}):
        if close := difflib.get_close_matches(key.lower(), [known for known in _KEYS if known not in entry], 1, 0.78):
            raise VggdError(f"The key {key!r} is unknown. Did you mean {close[0]!r}?")


def _number(entry: dict[str, Any], key: str, default: float | None = None) -> float:
    value = default if entry.get(key) is None else entry[key]
    if value is None:
        raise VggdError(f"{key!r} is missing. Give it here or at the top of the file, in pixels.")
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise VggdError(f"{key!r} must be a finite number, not {value!r}.")


def _file(entry: dict[str, Any], key: str, folder: Path) -> Path:
    if not isinstance(entry.get(key), str):
        raise VggdError(f"{key!r} must be a path, relative to this file.")
    return folder / entry[key].replace("\\", "/")


def _shot(entry: dict[str, Any], folder: Path) -> Shot:
    path = _file(entry, "file_path", folder)
    if "w" not in entry or "h" not in entry:
        with open_image(path) as image:
            entry = {"w": image.width, "h": image.height} | entry
    try:
        pose = np.array(entry["transform_matrix"], dtype=float)
        pose = np.vstack([pose, [0, 0, 0, 1]]) if pose.shape == (3, 4) else pose.reshape(4, 4)
    except (KeyError, TypeError, ValueError):
        raise VggdError("'transform_matrix' must be four rows of four numbers: camera to world, OpenGL axes.") from None
    fx, fy, cx, cy = (_number(entry, key) for key in ("fl_x", "fl_y", "cx", "cy"))
    height, width = (round(_number(entry, key)) for key in "hw")
    camera = Cameras([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], pose @ OPENGL_FLIP.numpy(), height, width)
    mask = _file(entry, "mask_path", folder) if entry.get("mask_path") else None
    return Shot(path.stem, path, camera, lens=_lens(entry), mask_path=mask)


def _lens(entry: dict[str, Any]) -> Lens | None:
    model = str(entry.get("camera_model") or "OPENCV")
    if model not in _MODELS:
        raise VggdError(f"The camera model {model!r} is not supported. {suggest(model.upper(), _MODELS)}")
    if _number(entry, "k5", 0) or _number(entry, "k6", 0):
        raise VggdError("k5 and k6 are not supported. Undistort the images first.")
    listed = entry.get("distortion_params")
    if listed is not None:
        if not isinstance(listed, list) or len(listed) != len(_DISTORTION):
            raise VggdError(f"'distortion_params' must be six numbers: {', '.join(_DISTORTION)}.")
        entry = dict(zip(_DISTORTION, listed))
    values, fisheye = tuple(_number(entry, key, 0) for key in _DISTORTION), model == "OPENCV_FISHEYE"
    return Lens(fisheye, values[:4], values[4:]) if fisheye or any(values) else None
