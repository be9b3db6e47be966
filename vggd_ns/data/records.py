"""What every layout boils down to: files with poses, in frames, in bins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.data.sensors.clouds import Points, Returns, check_length, read_returns
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras

NUSCENES_CAMERAS = ("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT")
"""In the benchmark's order."""


def raised(poses: Float[Tensor, "*batch 4 4"], metres: float) -> Float[Tensor, "*batch 4 4"]:
    """Along the world's z."""
    poses = poses.clone()
    poses[..., 2, 3] += metres
    return poses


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
    find_body: Callable[[], Bool[np.ndarray, "row column"] | None] | None = None
    """Where there is no mask file: gives the car's body as the drive shows it, at any size, or None."""
    lift: float = 0.0
    """Metres by which both poses lie above the dataset's own, where those have no height."""

    def lifted(self, metres: float) -> "Shot":
        camera = self.camera.with_(camera_to_world=raised(self.camera.camera_to_world, metres))
        car = None if self.ego_to_world is None else raised(self.ego_to_world, metres)
        return replace(self, camera=camera, ego_to_world=car, lift=self.lift + metres)


@dataclass(frozen=True, eq=False)
class Sweep:
    """One LiDAR file."""

    path: Path
    lidar_to_world: Float[Tensor, "4 4"]
    timestamp: int = 0
    """Microseconds."""
    ego_to_world: Float[Tensor, "4 4"] | None = None
    read: Callable[[Path], Returns] = read_returns
    neighbours: Sequence[Path] = ()
    """The files recorded just before and after it."""
    on_car: bool = True
    """False where its pose is no sensor's, as for points that are stored in the world."""
    lift: float = 0.0
    """As a shot's."""

    def lifted(self, metres: float) -> "Sweep":
        car = None if self.ego_to_world is None else raised(self.ego_to_world, metres)
        pose = raised(self.lidar_to_world, metres)
        return replace(self, lidar_to_world=pose, ego_to_world=car, lift=self.lift + metres)

    def returns(self) -> Returns:
        """In the LiDAR's own frame. Raises BadFileError for a damaged file."""
        check_length(self.path, self.neighbours)
        return self.read(self.path)

    def points(self) -> Points:
        return self.returns()[:, :3]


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
