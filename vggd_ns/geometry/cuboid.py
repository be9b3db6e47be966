"""The box around the car that the volume head completes."""

from dataclasses import dataclass

from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.support.transfers import constant


@dataclass
class Cuboid:
    """A box in the rig frame."""

    low: tuple[float, float, float] = (-50.0, -50.0, -3.0)
    """The least x (forward), y (left) and z (up), in metres."""
    high: tuple[float, float, float] = (50.0, 50.0, 12.0)
    """The greatest x, y and z, in metres."""

    def inside(self, points: Float[Tensor, "*batch 3"]) -> Bool[Tensor, "*batch"]:
        """Faces count as inside."""
        low, high = constant((self.low, self.high), points)
        return ((points >= low) & (points <= high)).all(dim=-1)
