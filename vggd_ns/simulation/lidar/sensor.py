"""A LiDAR's beams: presets, and tables of angles."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float64, Int64

from vggd_ns.support.errors import VggdError, suggest

_MAX_RAYS = 4_000_000
_PRESETS: dict[str, dict[str, Any]] = {
    "hdl32e": {"elevations": np.linspace(-30.67, 10.67, 32), "columns": 1084, "max_range": 100, "period": 0.05},
    "hdl64e": {
        "elevations": [*np.linspace(-24.33, -8.83, 32), *np.linspace(-8.33, 2, 32)],
        "columns": 2083,
        "max_range": 120,
    },
    "pandar64": {
        "elevations": [
            *(-24.897, -18.889, -13.93, -12.974, -12.006, -11.032, -9.885, -9.06, -8.059, -7.063),
            *np.linspace(-6.061, 2.028, 49),
            *(3.04, 5.057, 8.059, 11.032, 14.882),
        ],
    },
}
"""Nominal angles. Each real sensor has its own, which its calibration gives."""
_DATASETS = {"nuscenes": "hdl32e", "kitti": "hdl64e", "pandaset": "pandar64"}


@dataclass(frozen=True, eq=False)
class Lidar:
    """It spins clockwise, and faces the car's front at a sweep's time."""

    elevations: Sequence[float]
    """Degrees up, for each beam. A return's ring is its beam's place here."""
    azimuths: Sequence[float] | None = None
    """Degrees to the left of each column, for each beam. With one column, they give any pattern of rays."""
    columns: int = 1800
    """Firings in a turn."""
    period: float = 0.1
    """Seconds of a turn. At 0, all beams fire at once."""
    min_range: float = 1.0
    max_range: float = 200.0
    to_ego: Any = None
    """Its 4 x 4 pose on the car. By default the recorded LiDAR's, or else 1.8 m above the road."""

    def __post_init__(self) -> None:
        elevations = np.asarray(self.elevations, float)
        if elevations.ndim != 1 or not len(elevations) or not (np.abs(elevations) < 90).all():
            raise VggdError("A LiDAR's `elevations` must be a list of degrees, between -90 and 90.")
        azimuths = elevations if self.azimuths is None else np.asarray(self.azimuths, float)
        if azimuths.shape != elevations.shape or not np.isfinite(azimuths).all():
            raise VggdError(f"Give a finite azimuth for each of the LiDAR's {len(elevations)} beams, or none.")
        if self.columns % 1 or not 1 <= self.columns * len(elevations) <= _MAX_RAYS:
            raise VggdError(f"`columns` must be a whole number that gives 1 to {_MAX_RAYS:,} rays, not {self.columns}.")
        if not (0 <= self.period <= 1 and 0 <= self.min_range < self.max_range < math.inf):
            raise VggdError("A LiDAR needs a `period` of 0 to 1 s, and a `min_range` from 0 to below `max_range`.")

    @staticmethod
    def preset(name: str, **changes: Any) -> "Lidar":
        """`hdl32e` or `nuscenes`, `hdl64e` or `kitti`, `pandar64` or `pandaset`."""
        sensor = _DATASETS.get(name.lower(), name.lower())
        if sensor not in _PRESETS:
            raise VggdError(f"There is no LiDAR preset {name!r}. {suggest(name, [*_PRESETS, *_DATASETS])}")
        return Lidar(**(_PRESETS[sensor] | changes))

    @staticmethod
    def from_table(path: str | Path, **changes: Any) -> "Lidar":
        """A CSV file with a row for each beam, and the columns `elevation` and perhaps `azimuth`, in degrees."""
        remedy = "Give a CSV file with the header `elevation` or `elevation,azimuth`, and degrees below it."
        try:
            header, *rows = filter(None, csv.reader(Path(path).read_text("utf-8-sig").splitlines()))
            names = [name.strip().lower() for name in header]
            if "elevation" not in names:
                raise ValueError("it has no column `elevation`")
            wanted = [name for name in ("elevation", "azimuth") if name in names]
            lidar = Lidar(*[[float(row[names.index(name)]) for row in rows] for name in wanted])  # pyright: ignore
        except (OSError, ValueError, IndexError, csv.Error) as error:
            raise VggdError(f"Cannot read the beams of {path}: {str(error).rstrip('.')}. {remedy}") from None
        return replace(lidar, **changes)

    def rays(self) -> tuple[Float64[np.ndarray, "ray 3"], Int64[np.ndarray, " ray"]]:
        """Unit directions in the sensor's frame, column by column, and their rings."""
        offsets = np.zeros(len(self.elevations)) if self.azimuths is None else np.radians(self.azimuths)
        azimuth = offsets - np.linspace(0, 2 * np.pi, int(self.columns), endpoint=False)[:, None]
        elevation = np.broadcast_to(np.radians(self.elevations), azimuth.shape)
        parts = [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
        return np.stack(parts, axis=-1).reshape(-1, 3), np.arange(azimuth.size) % len(offsets)

    def __repr__(self) -> str:
        return f"Lidar({len(self.elevations)} beams, {self.columns} columns, up to {self.max_range:g} m)"
