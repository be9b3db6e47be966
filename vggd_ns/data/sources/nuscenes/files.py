"""Reading sample_data.json, which has a row for each sensor file."""

from array import array
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float64, Int64, Shaped

from vggd_ns.data.recordings.streams import Listings
from vggd_ns.data.sources.nuscenes.rows import read_batches


class _File(msgspec.Struct, gc=False):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    timestamp: float
    is_key_frame: bool
    filename: str
    height: int | None = None
    width: int | None = None
    blank: bool = False
    """A replay's stand-in for a sensor that the car lacks."""


@dataclass(frozen=True)
class Files:
    calibration: Int64[np.ndarray, " row"]
    sample: Int64[np.ndarray, " row"]
    is_key_frame: Int64[np.ndarray, " row"]
    size: Int64[np.ndarray, "row 2"]
    timestamp: Float64[np.ndarray, " row"]
    filename: Shaped[np.ndarray, " row"]
    present: Bool[np.ndarray, " row"]
    ego_pose_token: pa.ChunkedArray
    notes: list[str]


def read_files(
    folder: Path, calibration_of: dict[str, int], is_used: list[bool], sample_of: dict[str, int], listings: Listings
) -> Files:
    """The rows of the calibrations that are used. Each batch becomes columns while it is in the CPU's cache."""
    used = {token for token, number in calibration_of.items() if is_used[number]}
    calibrations, samples, keys, heights, widths = (array("q") for _ in range(5))
    times = array("d")
    filenames, present, tokens = [np.empty(0, bytes)], [np.empty(0, bool)], []
    notes: list[str] = []
    orphans = 0
    for batch in read_batches(folder, "sample_data", _File, notes):
        known = [
            row for row in batch if row.calibrated_sensor_token in calibration_of and row.sample_token in sample_of
        ]
        orphans += len(batch) - len(known)
        rows = [row for row in known if row.calibrated_sensor_token in used and not row.blank]
        calibrations.fromlist([calibration_of[row.calibrated_sensor_token] for row in rows])
        samples.fromlist([sample_of[row.sample_token] for row in rows])
        keys.fromlist([row.is_key_frame for row in rows])
        heights.fromlist([row.height or 0 for row in rows])
        widths.fromlist([row.width or 0 for row in rows])
        times.fromlist([row.timestamp for row in rows])
        names = [row.filename.replace("\\", "/") for row in rows]
        filenames.append(np.array([name.encode() for name in names], bytes))
        present.append(listings.present(names))
        tokens.append(pa.array([row.ego_pose_token for row in rows], pa.string()))
    if orphans:
        notes.append(f"Left out {orphans:,} rows of sample_data.json: their sample or calibration is not listed.")
    return Files(
        calibration=np.asarray(calibrations),
        sample=np.asarray(samples),
        is_key_frame=np.asarray(keys),
        size=np.stack([heights, widths], axis=1),
        timestamp=np.asarray(times),
        filename=np.concatenate(filenames),
        present=np.concatenate(present),
        ego_pose_token=pa.chunked_array(tokens, pa.string()),
        notes=notes,
    )
