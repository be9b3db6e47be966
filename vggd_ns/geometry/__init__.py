"""Records and pure functions. docs/api.md gives the conventions."""

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.geometry.cuboid import Cuboid
from vggd_ns.geometry.gaussians import Gaussians, Reconstruction
from vggd_ns.geometry.rig import RigFrame
from vggd_ns.geometry.views import Bin, Views

__all__ = ["Bin", "Cameras", "Cuboid", "Gaussians", "Reconstruction", "RigFrame", "Views"]
