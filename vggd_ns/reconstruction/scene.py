"""What a reconstruction gives to the code that uses it."""

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians, RigFrame


@dataclass(frozen=True, eq=False)
class Scene:
    """One frame's Gaussians, in its rig frame."""

    rig: RigFrame
    cameras: list[Cameras]
    """The input cameras in the rig frame, at the photos' own sizes."""
    gaussians: Gaussians

    @property
    def gains(self) -> Float[Tensor, "view 3"]:
        """Always ones, since `render` applies each camera's exposure."""
        return self.gaussians.colors.new_ones(len(self.cameras), 3)
