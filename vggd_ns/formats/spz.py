"""Niantic's SPZ. Its axes are right, up and back, where a PLY's are right, down and forward."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float32

from vggd_ns.formats.splats import Splats, origin_comment, origin_in
from vggd_ns.support.errors import VggdError

_POSITION_BITS = 23
"""Beside the sign."""
_FRACTION_BITS = (11, 16)
"""The fewest that keep a scene sharp, and the most that are of use."""
_POSITION_SHARE = 0.25
"""The largest step of a position, as a share of the Gaussian's middle scale."""
_QUAT_UNIT = math.sqrt(0.5) / 511
_QUAT_STEP = 32
"""In those units, for a Gaussian whose length is e times its thickness. It is finer for longer ones."""
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_HEADER = 10
_GZIP_FLAGS = 3
_HAS_COMMENT = 0x10


def _other_axes(splats: Splats) -> Splats:
    """Half a turn about x, which undoes itself."""
    flip = np.array([1, -1, -1], np.float32)
    return replace(splats, means=splats.means * flip, quats=splats.quats * np.append(np.float32(1), flip))


def _fraction_bits(splats: Splats) -> int:
    reach = float(np.abs(splats.means).max(initial=1)) + 1
    return min(_POSITION_BITS - math.ceil(math.log2(reach)), _FRACTION_BITS[1])


def _rounded_means(splats: Splats) -> Float32[np.ndarray, "gaussian 3"]:
    """Bits that are far finer than a Gaussian become zeros, which compress."""
    middle = np.median(splats.log_scales, axis=1, keepdims=True)
    steps = np.exp2(np.floor((middle + math.log(_POSITION_SHARE)) / math.log(2)).clip(-24, 0))
    return np.round(splats.means / steps) * steps


def _rounded_quats(splats: Splats) -> Float32[np.ndarray, "gaussian 4"]:
    """The same for the three smaller parts, which are what SPZ stores. A sphere needs no rotation."""
    length = np.ptp(splats.log_scales, axis=1, keepdims=True)
    steps = _QUAT_UNIT * np.exp2(np.round(math.log2(_QUAT_STEP) - (length - 1) / math.log(2)).clip(0, 6))
    largest = np.arange(4) == np.abs(splats.quats).argmax(1, keepdims=True)
    quats = splats.quats * np.sign(splats.quats[largest])[:, None]
    smaller = np.where(largest, 0, np.round(quats / steps) * steps)
    quats = smaller + largest * np.sqrt((1 - np.square(smaller).sum(1, keepdims=True)).clip(0))
    return np.where(length < 0.03, np.array([1, 0, 0, 0]), quats).astype(np.float32)


def write_spz(path: Path, splats: Splats) -> None:
    """Version 3. A scene that 24 bits cannot hold sharply is centred. An origin goes into gzip's comment."""
    import gsply  # It imports numba, which takes a second.

    if _fraction_bits(splats) < _FRACTION_BITS[0]:
        middle = np.median(splats.means, axis=0).round()
        splats = replace(splats, means=splats.means - middle, origin=splats.origin + middle)
    if (bits := _fraction_bits(splats)) < 1:
        raise VggdError("The scene is thousands of kilometres wide, which SPZ cannot hold. Save it as a PLY.")
    turned = _other_axes(splats)
    data = gsply.GSData.from_arrays(
        means=_rounded_means(turned),
        scales=turned.log_scales,
        quats=_rounded_quats(turned),
        opacities=turned.logit_opacities,
        sh0=turned.harmonics,
        format="ply",
    )
    gsply.write_spz(path, data, version=3, fractional_bits=bits)
    if splats.origin.any():
        content = bytearray(path.read_bytes())
        content[_GZIP_FLAGS] |= _HAS_COMMENT
        content[_GZIP_HEADER:_GZIP_HEADER] = origin_comment(splats.origin).encode() + b"\0"
        path.write_bytes(content)


def read_spz(path: Path) -> Splats:
    """Versions 2 to 4. Of its harmonics, only the constant one is read."""
    import gsply

    with path.open("rb") as file:
        head = file.read(256)
    commented = head.startswith(_GZIP_MAGIC) and head[_GZIP_FLAGS : _GZIP_FLAGS + 1] == bytes([_HAS_COMMENT])
    comment = head[_GZIP_HEADER:].partition(b"\0")[0].decode("latin-1") if commented else ""
    threads = torch.get_num_threads()
    try:
        data = gsply.read_spz(path)
        origin = origin_in([comment])
    except ValueError as error:
        raise VggdError(f"{path} cannot be read as SPZ ({error}). Copy it again.") from None
    finally:
        torch.set_num_threads(threads)  # gsply starts numba's OpenMP, which resets the count that torch shares.
    return _other_axes(Splats(data.means, data.quats, data.scales, data.opacities.reshape(-1), data.sh0, origin))
