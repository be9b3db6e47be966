"""The frame that the network works in, so that no dataset's axes matter."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.geometry.rotations import invert, rigid
from vggd_ns.support.errors import VggdError

Direction = Sequence[float] | Tensor

MAX_CAMERAS = 12


@dataclass(frozen=True, eq=False)
class RigFrame:
    """Origin at the input cameras' mean position, z up, x forward."""

    rig_to_world: Float[Tensor, "4 4"]

    @staticmethod
    def of(cameras: Cameras, up: Direction | None = None, forward: Direction | None = None) -> "RigFrame":
        """By default up is the cameras' mean up, and forward the first camera's heading."""
        rotations = cameras.rotations.cpu()
        z = -rotations[:, :, 1].mean(0) if up is None else unit(up, "up")
        if z.norm() < 0.1:
            raise VggdError("The cameras' up directions cancel out. Pass `up`, the world's up direction.")
        z = z / z.norm()
        x = rotations[0, :, 2] if forward is None else unit(forward, "forward")
        x = x - (x @ z) * z
        if x.norm() < 0.1:
            raise VggdError("Forward is parallel to up. Put a forward-facing camera first, or pass `forward`.")
        x = x / x.norm()
        return RigFrame(rigid(torch.stack([x, torch.linalg.cross(z, x), z], dim=1), cameras.positions.cpu().mean(0)))

    def from_world(self, cameras: Cameras) -> Cameras:
        return cameras.transformed(invert(self.rig_to_world))


def unit(direction: Direction, name: str) -> Float[Tensor, "3"]:
    vector = torch.as_tensor(direction, dtype=torch.float64).cpu()
    if vector.shape != (3,) or not 0 < vector.norm() < torch.inf:
        raise VggdError(f"`{name}` must be three finite numbers, not all zero; got {vector.tolist()}.")
    return vector / vector.norm()
