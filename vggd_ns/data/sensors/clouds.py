"""Point cloud files: bare rows, .npy, .pcd and .ply."""

import io
import statistics
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from plyfile import PlyData, PlyParseError

from vggd_ns.support.errors import BadFileError
from vggd_ns.support.files import stamp

Points = Float[np.ndarray, "point 3"]
Returns = Float[np.ndarray, "point column"]
"""x, y and z; then the intensity, if the file has one; then whatever else its rows hold."""
T = TypeVar("T")

INTENSITY_FIELDS = ("intensity", "reflectivity", "i")

_WIDTHS = range(3, 17)
_FEWEST_VALUES, _MOST_VALUES = 600, 12_000
"""How many values it takes to tell the width of a row, and how many are looked at."""
_BARE_SUFFIXES = (".bin", "")
_SHORTEST_SWEEP = 0.5
"""As a share of the median length of the sweeps around it."""
_BROKEN = "Copy or download it again."


class _UnsupportedError(ValueError):
    """A whole file that holds something else."""


@contextmanager
def reading_cloud(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check the path." if error.strerror else _BROKEN
        raise BadFileError(f"Cannot read the LiDAR file {path}: {error.strerror or error}. {remedy}") from None
    except _UnsupportedError as error:
        raise BadFileError(f"Cannot read the LiDAR file {path}: {error}") from None
    except (ValueError, LookupError, TypeError, EOFError, RuntimeError, struct.error, PlyParseError) as error:
        cause = " ".join(str(error).split())[:200]
        raise BadFileError(f"Cannot read the LiDAR file {path}: {cause}. {_BROKEN}") from None


def around(files: Sequence[T], number: int) -> list[T]:
    """The neighbours of one of a sensor's files, which are in time order."""
    return [*files[max(number - 3, 0) : number], *files[number + 1 : number + 4]]


def check_length(path: Path, neighbours: Sequence[Path]) -> None:
    """Bare rows have no header, so only their neighbours show that they were cut at the end of a row."""
    if path.suffix.lower() not in _BARE_SUFFIXES:
        return
    lengths = [length for other in neighbours for length in stamp(other)[:1]]
    for length in stamp(path)[:1]:
        if lengths and length < _SHORTEST_SWEEP * (usual := statistics.median_low(lengths)):
            raise BadFileError(
                f"The LiDAR file {path} seems cut short: it has {length:,} bytes, and the sweeps around it {usual:,}. "
                "Copy or download it again, or delete it to use its frame without LiDAR."
            )


def intensity_of(returns: Returns) -> Float[np.ndarray, " point"] | None:
    """On nuScenes' scale of 0 to 255, which files that count from 0 to 1 are brought to."""
    if returns.shape[1] < 4:
        return None
    intensity = np.nan_to_num(returns[:, 3].astype(np.float32), posinf=0, neginf=0)
    return intensity * 255 if intensity.max(initial=0) <= 1 else intensity


def finite_returns(returns: Returns) -> Returns:
    return returns[np.isfinite(returns[:, :3]).all(1)]


def transformed_returns(old_to_new: Float[np.ndarray, "4 4"], returns: Returns) -> Returns:
    points = np.einsum("ij,nj->ni", old_to_new[:3, :3], returns[:, :3]) + old_to_new[:3, 3]
    return np.hstack([points, returns[:, 3:]])


def read_returns(path: Path, columns: int | None = None, usual_columns: int | None = 5) -> Returns:
    """Those at a finite place. `columns` is the width of a bare row, if the layout or the user gives it.

    Otherwise the values show the width, and a file that is too short for that has `usual_columns`.
    """
    with reading_cloud(path):
        content = path.read_bytes()
        if not content:
            raise ValueError("it is empty")
        if content.startswith(b"\x93NUMPY"):
            points = _from_array(np.load(io.BytesIO(content)))
        elif path.suffix.lower() == ".pcd":
            points = _from_pcd(path)
        elif path.suffix.lower() == ".ply":
            points = _from_array(PlyData.read(path)["vertex"].data)
        elif path.suffix.lower() in _BARE_SUFFIXES:
            points = _from_rows(content, columns, usual_columns)
        else:
            raise _UnsupportedError("it is not a .npy, .bin, .pcd or .ply file. Convert it to one.")
    return finite_returns(points)


def _from_array(values: np.ndarray) -> Returns:
    if values.dtype.names:
        if not {"x", "y", "z"} <= set(values.dtype.names):
            raise _UnsupportedError(f"its fields are {', '.join(values.dtype.names)}. Name three of them x, y and z.")
        intensity = [name for name in INTENSITY_FIELDS if name in values.dtype.names][:1]
        values = np.stack([values[name].ravel() for name in (*"xyz", *intensity)], axis=1)
    elif values.ndim == 2 and values.shape[0] in _WIDTHS and values.shape[1] > _WIDTHS[-1]:
        values = values.T
    if values.ndim < 2 or values.shape[-1] not in _WIDTHS or values.dtype.kind not in "fiu":
        raise _UnsupportedError(f"it holds {values.dtype} of the shape {values.shape}. Save rows that begin x, y, z.")
    return values.reshape(-1, values.shape[-1]).astype(np.float64 if values.itemsize > 4 else np.float32)


def _from_rows(content: bytes, columns: int | None, usual_columns: int | None) -> Returns:
    """Nothing in the file says how wide a row is, or of which type."""
    for kind in (np.dtype("<f4"), np.dtype("<f8")):
        values = np.frombuffer(content, kind, len(content) // kind.itemsize)
        can_tell = len(values) >= _FEWEST_VALUES
        shown = _row_width(values) if can_tell else None
        width = columns or (shown if can_tell else usual_columns or _only_width(len(values)))
        if width is None:
            continue
        points = values[: len(values) // width * width].reshape(-1, width)
        if not _could_be_metres(points[:, :3]):
            continue
        # Values that repeat after a multiple or a divisor of the width are no contradiction: dual returns do that.
        if shown is not None and shown % width and width % shown:
            raise _UnsupportedError(
                f"its rows should have {width} columns, but its values repeat after {shown}. Save it with {width}."
            )
        if len(content) % (width * kind.itemsize):
            raise ValueError(f"it ends within a row of {width} {kind.name}")
        return points
    raise _UnsupportedError(
        "it is not rows of float32 or float64 that begin x, y, z, or it is too short to tell how many columns they "
        "have. Save it as .npy or .pcd, which say so."
    )


def _only_width(count: int) -> int | None:
    fitting = [width for width in (3, 4, 5) if count % width == 0]
    return fitting[0] if len(fitting) == 1 else None


def _row_width(values: Float[np.ndarray, " value"]) -> int | None:
    """Cut at the true width, columns differ in their sizes and signs. Cut at another, each is a mixture of all."""
    start = max(len(values) - _MOST_VALUES, 0) // 2
    for part in (values[start : start + _MOST_VALUES], values):
        with np.errstate(invalid="ignore"):
            part = np.nan_to_num(part.astype(np.float64)).clip(-1e3, 1e3)
        traits = np.stack([np.log1p(np.abs(part)), np.sign(part)])
        total = traits.var(axis=1).sum()
        explained = []
        for width in _WIDTHS:
            rows = traits[:, : len(part) // width * width].reshape(2, -1, width)
            by_chance = 3 * total * width / len(part)
            explained.append(rows.mean(axis=1).var(axis=1).sum() - by_chance)
        if max(explained) > 0.01 * total:
            return _WIDTHS[int(np.argmax(np.array(explained) > 0.9 * max(explained)))]
    return None


def _could_be_metres(points: Points) -> bool:
    """Half of a float64, or an integer, read as a float32 is zero or has a wild exponent."""
    with np.errstate(invalid="ignore"):
        sizes = np.abs(points[:: len(points) // 2000 + 1])
        wild = np.isfinite(sizes) & ((sizes > 1e9) | ((sizes > 0) & (sizes < 1e-18)))
    halves = len(sizes) > 20 and not sizes[:, ::2].any() and sizes[:, 1].any()
    return not wild.size or (bool(wild.mean() < 0.05) and not halves)


def _from_pcd(path: Path) -> Returns:
    from pypcd4 import PointCloud  # It imports pydantic, which is slow.

    cloud = PointCloud.from_path(path)
    if cloud.pc_data.size != cloud.metadata.points:
        raise ValueError(f"it holds {cloud.pc_data.size} of its {cloud.metadata.points} points")
    return _from_array(cloud.pc_data)
