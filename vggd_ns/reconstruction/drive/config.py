"""Every setting of a drive's reconstruction."""

from dataclasses import dataclass

from vggd_ns.reconstruction.drive.fusion.fuse import Fusion
from vggd_ns.reconstruction.drive.ground_inpainting import GroundInpainting
from vggd_ns.reconstruction.drive.planning import Planning
from vggd_ns.reconstruction.drive.refinement.round import Refinement
from vggd_ns.reconstruction.drive.tracking import Tracking
from vggd_ns.reconstruction.lidar.surfels import LidarSurfels


@dataclass(frozen=True)
class Effort:
    """How much work a device is given."""

    steps_per_frame: int
    steps_per_image: int
    """The default length is the sum of both."""
    pixels: int
    """Larger photos are reduced to this."""


@dataclass(frozen=True)
class DriveConfig:
    planning: Planning = Planning()
    tracking: Tracking = Tracking()
    fusion: Fusion = Fusion()
    refinement: Refinement = Refinement()
    ground: GroundInpainting = GroundInpainting()
    surfels: LidarSurfels = LidarSurfels()
    cpu: Effort = Effort(steps_per_frame=70, steps_per_image=5, pixels=500_000)
    gpu: Effort = Effort(steps_per_frame=70, steps_per_image=5, pixels=2_500_000)
