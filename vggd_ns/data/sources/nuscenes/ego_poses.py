"""Reading ego_pose.json. Arrow parses it without the GIL, so another table can be read meanwhile."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.json
from jaxtyping import Float64

from vggd_ns.data.sources.nuscenes.rows import Pose, cut_after_rows, read_batches

_BLOCK = 1 << 25
"""Bytes. Each block must wait for the GIL a few times."""
_LENGTHS = {"translation": 3, "rotation": 4}
_ROW = pa.struct({"token": pa.string(), **dict.fromkeys(_LENGTHS, pa.list_(pa.float64()))})


@dataclass(frozen=True)
class EgoPoses:
    tokens: pa.ChunkedArray
    values: Float64[np.ndarray, "pose 7"]
    """A translation and a quaternion for each token, and then a row of NaN."""
    notes: list[str]

    def of(self, tokens: pa.ChunkedArray) -> Float64[np.ndarray, "token 7"]:
        """NaN for a token that the table lacks."""
        found = pyarrow.compute.index_in(tokens, self.tokens)  # pyright: ignore[reportAttributeAccessIssue]
        return self.values[found.fill_null(-1).to_numpy()]


def read_ego_poses(folder: Path) -> EgoPoses:
    """A table with anything irregular is read again by rows, which names the fault or leaves the row out."""
    notes: list[str] = []
    try:
        parts = list(_by_columns(folder / "ego_pose.json"))
    except (OSError, ValueError):
        parts = [
            (pa.array([row.token for row in rows], pa.string()), [row.translation + row.rotation for row in rows])
            for rows in read_batches(folder, "ego_pose", Pose, notes)
        ]
    tokens = pa.chunked_array([tokens for tokens, _ in parts], pa.string())
    blocks = [np.reshape(values, (-1, 7)) for _, values in parts]
    return EgoPoses(tokens, np.concatenate([*blocks, np.full((1, 7), np.nan)]), notes)


def _by_columns(path: Path) -> Iterator[tuple[pa.Array, Float64[np.ndarray, "pose 7"]]]:
    options = pyarrow.json.ParseOptions(pa.schema({"rows": pa.list_(_ROW)}), True, "ignore")
    for block in cut_after_rows(path, _BLOCK):
        text = pa.BufferReader(b"".join([b'{"rows":', block, b"}"]))
        table = pyarrow.json.read_json(text, pyarrow.json.ReadOptions(False, text.size()), options)
        tokens, *vectors = table["rows"].chunk(0).flatten().flatten()
        parts = []
        for lists, length in zip(vectors, _LENGTHS.values()):
            if (np.diff(lists.offsets) != length).any():
                raise ValueError("A pose is missing, or of another length.")
            parts.append(lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, length))
        values = np.hstack(parts)
        if tokens.null_count or not np.isfinite(values).all():
            raise ValueError("A value is missing.")
        yield tokens, values
