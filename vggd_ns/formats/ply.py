"""PLY files: the layout that 3DGS viewers read, and plain coloured points."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from plyfile import PlyData, PlyElement, PlyParseError

from vggd_ns.formats.splats import Splats, origin_comment, origin_in
from vggd_ns.support.errors import VggdError

_MEANS = ["x", "y", "z"]
_NORMALS = ["nx", "ny", "nz"]
_HARMONICS = ["f_dc_0", "f_dc_1", "f_dc_2"]
_OPACITY = ["opacity"]
_SCALES = ["scale_0", "scale_1", "scale_2"]
_QUATS = ["rot_0", "rot_1", "rot_2", "rot_3"]


def _write(path: Path, rows: np.ndarray, comments: list[str]) -> None:
    PlyData([PlyElement.describe(rows, "vertex")], byte_order="<", comments=comments).write(str(path))


def write_ply(path: Path, splats: Splats) -> None:
    normals = np.zeros_like(splats.means)
    values = [splats.means, normals, splats.harmonics, splats.logit_opacities[:, None], splats.log_scales, splats.quats]
    names = _MEANS + _NORMALS + _HARMONICS + _OPACITY + _SCALES + _QUATS
    _write(path, unstructured_to_structured(np.hstack(values), names=names), [origin_comment(splats.origin)])


def write_points(path: Path, points: Float[np.ndarray, "point 3"], colors: UInt8[np.ndarray, "point 3"]) -> None:
    row = np.dtype([(name, "<f4") for name in _MEANS] + [(name, "u1") for name in ("red", "green", "blue")])
    _write(path, np.rec.fromarrays([*points.T, *colors.T], dtype=row), [])


def read_ply(path: Path) -> Splats:
    """Any 3DGS PLY. Of its harmonics, only the constant one is kept."""
    try:
        ply = PlyData.read(str(path))
        origin = origin_in(ply.comments)
    except (PlyParseError, ValueError, MemoryError) as error:
        raise VggdError(f"{path} is not a whole PLY file ({error}). Copy it again.") from None
    rows: Any = ply["vertex"].data if "vertex" in ply else np.zeros(0)
    groups = (_MEANS, _QUATS, _SCALES, _OPACITY, _HARMONICS)
    if absent := [name for names in groups for name in names if name not in (rows.dtype.names or ())]:
        raise VggdError(
            f"{path} holds no 3D Gaussians: it lacks {absent[0]}. Give an uncompressed 3DGS PLY, not points or a mesh."
        )
    means, quats, log_scales, logits, harmonics = (
        np.array(structured_to_unstructured(rows[names]), np.float32) for names in groups
    )
    return Splats(means, quats, log_scales, logits[:, 0], harmonics, origin)
