"""What every layout boils down to: files with poses, in frames, in bins."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.sensors.clouds import Points, read_points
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
    ego_to_world: Float[Tensor, "4 4"] | None = None
    """The car's pose at this image's time."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """One LiDAR file."""

    path: Path
    lidar_to_world: Float[Tensor, "4 4"]
    timestamp: int = 0
    """Microseconds."""
    ego_to_world: Float[Tensor, "4 4"] | None = None
    read: Callable[[Path], Points] = read_points

    def points(self) -> Points:
        """In the LiDAR's own frame."""
        return self.read(self.path)


@dataclass(frozen=True, eq=False)
class Box:
    """An annotated object."""

    track: str
    """The same for one object through its drive."""
    category: str
    box_to_world: Float[Tensor, "4 4"]
    """From the box's middle, with x along its length and z up."""
    size: tuple[float, float, float]
    """Length, width and height, in metres."""
