"""PLY files: the layout that 3DGS viewers read, and plain coloured points."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from plyfile import PlyData, PlyElement, PlyParseError

from vggd_ns.formats.splats import SH_DC, Splats, origin_comment, origin_in
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError

_MEANS = ["x", "y", "z"]
_NORMALS = ["nx", "ny", "nz"]
_HARMONICS = ["f_dc_0", "f_dc_1", "f_dc_2"]
_COLORS = ["red", "green", "blue"]
_OPACITY = ["opacity"]
_SCALES = ["scale_0", "scale_1", "scale_2"]
_QUATS = ["rot_0", "rot_1", "rot_2", "rot_3"]
_SURFEL_THICKNESS = 1e-3
"""Of a 2DGS surfel, as a share of its shorter scale."""
_LOG_LIMIT = 20.0
_FEWEST_TO_TELL = 20
"""Logits of fewer Gaussians may all lie within 0..1 by chance."""


def _write(path: Path, rows: np.ndarray, comments: list[str]) -> None:
    PlyData([PlyElement.describe(rows, "vertex")], byte_order="<", comments=comments).write(str(path))


def write_ply(path: Path, splats: Splats) -> None:
    normals = np.zeros_like(splats.means)
    values = [splats.means, normals, splats.harmonics, splats.logit_opacities[:, None], splats.log_scales, splats.quats]
    names = _MEANS + _NORMALS + _HARMONICS + _OPACITY + _SCALES + _QUATS
    comments = [origin_comment(splats.origin)] if splats.origin.any() else []
    _write(path, unstructured_to_structured(np.hstack(values), names=names), comments)


def write_points(path: Path, points: Float[np.ndarray, "point 3"], colors: UInt8[np.ndarray, "point 3"]) -> None:
    row = np.dtype([(name, "<f4") for name in _MEANS] + [(name, "u1") for name in _COLORS])
    _write(path, np.rec.fromarrays([*points.T, *colors.T], dtype=row), [])


def read_ply(path: Path) -> Splats:
    """A 3DGS or 2DGS PLY, with harmonics or with RGB. Of its harmonics, only the constant one is read."""
    try:
        ply = PlyData.read(str(path))
        origin = origin_in(ply.comments)
    except (PlyParseError, ValueError, MemoryError) as error:
        raise VggdError(f"{path} is not a whole PLY file ({error}). Copy it again.") from None
    rows: Any = ply["vertex"].data if "vertex" in ply else np.zeros(0)
    names = rows.dtype.names or ()
    has_rgb = _HARMONICS[0] not in names and _COLORS[0] in names
    groups = (
        _MEANS,
        _QUATS,
        _SCALES if _SCALES[2] in names else _SCALES[:2],
        _OPACITY,
        _COLORS if has_rgb else _HARMONICS,
    )
    if absent := [name for group in groups for name in group if name not in names]:
        raise VggdError(
            f"{path} holds no 3D Gaussians: it lacks {absent[0]}. Give an uncompressed 3DGS PLY, not points or a mesh."
        )
    means, quats, scales, opacities, colors = (
        np.array(structured_to_unstructured(rows[group]), np.float32) for group in groups
    )
    log_scales, logits = _unactivated(path, scales, opacities[:, 0])
    if log_scales.shape[1] == 2:
        log_scales = np.hstack([log_scales, log_scales.min(1, keepdims=True) + math.log(_SURFEL_THICKNESS)])
    if has_rgb:
        full_scale = np.iinfo(kind).max if (kind := rows.dtype[_COLORS[0]]).kind == "u" else 1
        colors = (colors / (255 if full_scale == 1 and (colors > 16).any() else full_scale) - 0.5) / SH_DC
    return _finite(path, Splats(means, quats, log_scales, logits, colors, origin))


def _unactivated(
    path: Path, scales: Float[np.ndarray, "gaussian axis"], opacities: Float[np.ndarray, " gaussian"]
) -> tuple[Float[np.ndarray, "gaussian axis"], Float[np.ndarray, " gaussian"]]:
    """Logarithms and logits, as the format has them. Some feed-forward models write metres, or opacities, instead.

    As logarithms, scales that are all positive would make every Gaussian over a metre across on every axis. As logits,
    opacities that all lie within 0..1 would all be between 0.5 and 0.73.
    """
    if len(scales) < _FEWEST_TO_TELL:
        return scales, opacities
    # Metres differ by a large factor between Gaussians, or are small. The logarithms of large Gaussians do neither.
    low, middle, high = np.nanquantile(scales, [0.05, 0.5, 0.95])
    in_metres = not (scales < 0).any() and 0 < middle < 1 and (high > 3 * low or middle < 0.15)
    in_unit_range = not ((opacities < 0) | (opacities > 1)).any()
    # One opacity for all, such as 0.6, shows nothing by itself.
    activated = in_unit_range and (in_metres or np.nanmax(opacities) - np.nanmin(opacities) > 0.5)
    if in_metres or activated:
        found = ["scales in metres, not logarithms"] * bool(in_metres) + ["opacities in 0..1, not logits"] * bool(
            activated
        )
        say(f"{path} holds {', and '.join(found)}, as their range shows. They are read as they are.")
    with np.errstate(divide="ignore"):
        if in_metres:
            scales = np.log(scales)
        if activated:
            opacities = np.log(opacities) - np.log1p(-opacities)
    return scales, opacities


def _finite(path: Path, splats: Splats) -> Splats:
    """An infinite logit is an opacity of 0 or 1, and a logarithm of minus infinity is a flat Gaussian."""
    splats = replace(
        splats,
        log_scales=np.where(np.isneginf(splats.log_scales), np.float32(-_LOG_LIMIT), splats.log_scales),
        logit_opacities=splats.logit_opacities.clip(-_LOG_LIMIT, _LOG_LIMIT),
    )
    sound = np.isfinite(np.column_stack(splats.arrays)).all(1) & splats.quats.any(1)
    sound &= (splats.log_scales < np.log(np.finfo(np.float32).max) / 2).all(1)
    if sound.all():
        return splats
    if not sound.any():
        raise VggdError(f"Every Gaussian in {path} has a value that is not finite, or no rotation. Export it again.")
    say(f"Left out {int((~sound).sum()):,} of {len(sound):,} Gaussians in {path}: a value is not finite.")
    return splats[sound]
