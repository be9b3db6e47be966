"""Point cloud files: bare rows, .npy, .pcd and .ply."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from jaxtyping import Float
from plyfile import PlyData, PlyParseError

from vggd_ns.support.errors import BadFileError

Points = Float[np.ndarray, "point 3"]

_WIDTHS = range(3, 17)
_FEWEST_VALUES, _MOST_VALUES = 600, 12_000
"""How many values it takes to tell the width of a row, and how many are looked at."""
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
    except (ValueError, LookupError, TypeError, EOFError, PlyParseError) as error:
        raise BadFileError(f"Cannot read the LiDAR file {path}: {error}. {_BROKEN}") from None


def read_points(path: Path, columns: int | None = 5) -> Points:
    """`columns` is the layout's usual width of a bare row. It is trusted only where the file is too short to tell."""
    with reading_cloud(path):
        content = path.read_bytes()
        if not content:
            raise ValueError("it is empty")
        if content.startswith(b"\x93NUMPY"):
            points = _from_array(np.load(io.BytesIO(content)))
        elif path.suffix.lower() == ".pcd":
            points = _from_pcd(content)
        elif path.suffix.lower() == ".ply":
            points = _from_array(PlyData.read(path)["vertex"].data)
        elif path.suffix.lower() in (".bin", ""):
            points = _from_rows(content, columns)
        else:
            raise _UnsupportedError("it is not a .npy, .bin, .pcd or .ply file. Convert it to one.")
    return points[np.isfinite(points).all(1)]


def _from_array(values: np.ndarray) -> Points:
    if values.dtype.names:
        if not {"x", "y", "z"} <= set(values.dtype.names):
            raise _UnsupportedError(f"its fields are {', '.join(values.dtype.names)}. Name three of them x, y and z.")
        values = np.stack([values[axis].ravel() for axis in "xyz"], axis=1)
    if values.ndim == 2 and values.shape[0] in _WIDTHS and values.shape[1] > _WIDTHS[-1]:
        values = values.T
    if values.ndim < 2 or values.shape[-1] not in _WIDTHS or values.dtype.kind not in "fiu":
        raise _UnsupportedError(f"it holds {values.dtype} of the shape {values.shape}. Save rows that begin x, y, z.")
    return values.reshape(-1, values.shape[-1])[:, :3].astype(np.float64 if values.itemsize > 4 else np.float32)


def _from_rows(content: bytes, columns: int | None) -> Points:
    """Nothing in the file says how wide a row is, or of which type. The values do."""
    for kind in (np.dtype("<f4"), np.dtype("<f8")):
        values = np.frombuffer(content, kind, len(content) // kind.itemsize)
        width = _row_width(values) if len(values) >= _FEWEST_VALUES else columns or _only_width(len(values))
        if width is None:
            continue
        points = values[: len(values) // width * width].reshape(-1, width)[:, :3]
        if not _could_be_metres(points):
            continue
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


def _from_pcd(content: bytes) -> Points:
    head, _, rest = content.partition(b"\nDATA ")
    encoding, _, body = rest.partition(b"\n")
    header = {words[0]: words[1:] for words in map(str.split, head.decode().splitlines()) if words}
    counts = header.get("COUNT", ["1"] * len(header["FIELDS"]))
    formats = [f"({n},)<{kind.lower()}{size}" for kind, size, n in zip(header["TYPE"], header["SIZE"], counts)]
    row = np.dtype([(f"f{number}", layout) for number, layout in enumerate(formats)])
    axes = [f"f{header['FIELDS'].index(axis)}" for axis in "xyz"]
    count = int(header["POINTS"][0])
    if encoding.strip() == b"binary_compressed":  # One field after the other, not one point after the other.
        fields = _inflated(body[8 : 8 + int.from_bytes(body[:4], "little")])
        places = dict(row.fields or {})
        return np.hstack([np.frombuffer(fields, row[axis], count, count * places[axis][1]) for axis in axes])
    if encoding.strip() == b"ascii":
        rows = np.loadtxt(io.BytesIO(body), [(name, "f8", row[name].shape) for name in row.names or ()], ndmin=1)
    else:
        rows = np.frombuffer(body, row, count)
    if len(rows) != count:
        raise ValueError(f"it holds {len(rows)} of its {count} points")
    return np.hstack([rows[axis] for axis in axes])


def _inflated(packed: bytes) -> bytearray:
    """LZF: runs of literal bytes, and copies of earlier output."""
    output = bytearray()
    stream = io.BytesIO(packed)
    while control := stream.read(1):
        length, high = divmod(control[0], 32)
        if not length:
            output += stream.read(high + 1)
            continue
        length += 2 + (stream.read(1)[0] if length == 7 else 0)
        distance = 256 * high + stream.read(1)[0] + 1
        earlier = output[len(output) - distance : len(output) - distance + length]
        output += (earlier * (length // distance + 1))[:length]
    return output
