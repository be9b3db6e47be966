"""Every setting of what follows the network. Results record it."""

from dataclasses import dataclass

from vggd_ns.reconstruction.depth.stages import DepthStages
from vggd_ns.reconstruction.drive.config import DriveConfig
from vggd_ns.reconstruction.frame.detail import Detail
from vggd_ns.reconstruction.ibr.renderer import ImageBasedRenderer
from vggd_ns.reconstruction.ibr.skyline import SkylineInpainting
from vggd_ns.reconstruction.neighbours import NeighbourConfig


@dataclass(frozen=True)
class ReconstructionConfig:
    depth_model: str | None = None
    """An external model, whose depth takes the network's place."""
    depth: DepthStages = DepthStages()
    """From the network's depth to an RGB-D frame."""
    detail: Detail = Detail()
    """From that to a frame's Gaussians."""
    neighbours: NeighbourConfig = NeighbourConfig()
    renderer: ImageBasedRenderer = ImageBasedRenderer()
    """From several RGB-D frames to a novel view."""
    skyline: SkylineInpainting = SkylineInpainting()
    """For what a fisheye takes in beyond the recorded views."""
    drive: DriveConfig = DriveConfig()
    """From a drive's RGB-D frames to its scene."""
