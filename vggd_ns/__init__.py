"""VGGD: one frame of a car's cameras to 3D Gaussians in one forward pass.

The names load on first use, because every nerfstudio command imports this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vggd_ns.data.drives import open_drives
    from vggd_ns.geometry import Cameras, Gaussians
    from vggd_ns.reconstruction.drive.actor import Actor
    from vggd_ns.reconstruction.drive.scene import DriveScene
    from vggd_ns.reconstruction.reconstructor import Reconstructor
    from vggd_ns.rendering import render
    from vggd_ns.simulation.edits import Edits
    from vggd_ns.simulation.lidar.sensor import Lidar
    from vggd_ns.simulation.simulator import Simulator
    from vggd_ns.simulation.trajectory import Trajectory
    from vggd_ns.support.errors import VggdError

__all__ = [
    "Actor",
    "Cameras",
    "DriveScene",
    "Edits",
    "Gaussians",
    "Lidar",
    "Reconstructor",
    "Simulator",
    "Trajectory",
    "VggdError",
    "open_drives",
    "render",
]

_MODULES = {
    "Actor": "reconstruction.drive.actor",
    "Cameras": "geometry",
    "DriveScene": "reconstruction.drive.scene",
    "Edits": "simulation.edits",
    "Gaussians": "geometry",
    "Lidar": "simulation.lidar.sensor",
    "Reconstructor": "reconstruction.reconstructor",
    "Simulator": "simulation.simulator",
    "Trajectory": "simulation.trajectory",
    "VggdError": "support.errors",
    "open_drives": "data.drives",
    "render": "rendering",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
