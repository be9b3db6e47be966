"""What every layout boils down to: files with poses, in frames, in bins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras

NUSCENES_CAMERAS = ("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT")
"""In the benchmark's order."""


@dataclass(frozen=True, eq=False)
class Shot:
    """One image file."""

    channel: str
    path: Path
    camera: Cameras
    """In the dataset's world, at the file's own size."""
    timestamp: int = 0
    """Microseconds."""
    lens: Lens | None = None
    mask_path: Path | None = None


@dataclass(frozen=True, eq=False)
class Sweep:
    """One LiDAR file."""

    path: Path
    lidar_to_world: Float[Tensor, "4 4"]


@dataclass(frozen=True, eq=False)
class Frame:
    """One image for each camera, the forward one first."""

    shots: list[Shot]
    sweep: Sweep | None = None


@dataclass(frozen=True, eq=False)
class Split:
    scenes: list[str]
    """Those with a usable frame."""
    frame_count: int | None
    """None where the layout lists only bins."""
    bin_names: Sequence[str]
    bin_scenes: Sequence[str]
    frames_of: Callable[[int], tuple[Frame, Frame, Frame]]
    """A bin's start, centre and end."""
