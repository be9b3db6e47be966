"""Which data a run reads, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass
class DataConfig:
    data: Path | None = None
    """The dataset's folder or file, or `sample`. NAME is also looked for as data/NAME, and `nuscenes` in
    NUSCENES_ROOT."""
    version: str | None = None
    """The folder of tables, such as v1.0-mini. Needed only if there are several."""
    resolution: tuple[int, int] | None = None
    """Height and width to work at. By default they follow the images' shape."""
    default_pixels: int = 224 * 400
    """The area of the default resolution."""
    bin_length: float = 3.2
    """Metres from a bin's start to its end, at least."""
    depth_reference: Literal["auto", "lidar", "metric3d", "none"] = "auto"
    """What supervises depth. `auto` is LiDAR where the data has it, and else Metric3D-v2's labels."""
    labels: Path | None = None
    """The --output of `vggd label`, if it was given one."""
    masks: Path | None = None
    """A folder of CHANNEL.png files, black on the car's body. By default the dataset's own `masks` folder."""
    find_masks: bool = True
    """Find the car's body in cameras that have no mask. Training and the benchmark never do."""
    splits: Path | None = None
    """A splits.json to use instead of the dataset's own split."""
    workers: int = 4
    """Threads that read bins ahead."""
    cameras: tuple[str, ...] = ()
    """The cameras to use, by name. By default all."""
    odd_rig: bool = False
    """Take the calibration as it is, though no ordinary vehicle would have it."""
    lone_scene: Literal["hold-out", "both"] = "hold-out"
    """A dataset of one scene holds out the last fifth of its path, or is both train and val."""
    rig_axes: Literal["car", "cameras"] = "car"
    """Where the network's up and forward come from: all that is known of the car, or the cameras' mean up and the first
    camera, as in runs of releases up to 0.2.0."""
    lidar_topic: str | None = None
    """In a ROS bag: the PointCloud2 topic. By default the one with the most points."""
    pose_source: str | None = None
    """In a ROS bag: an Odometry topic, or the tf frame that is the world. By default tf's root."""


@dataclass
class AugmentationConfig:
    """The paper uses none."""

    mirror: bool = False
    """Mirror half of the bins, cameras and all."""
    color: float = 0.0
    """The strength of random changes of exposure, tint and contrast, alike in all of a bin's views."""
    zoom: float = 1.0
    """Zoom into half of the bins by up to this factor, with true intrinsics."""
