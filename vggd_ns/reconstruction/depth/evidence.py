"""What the depth stages know of a frame besides its pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Views
from vggd_ns.geometry.lidar import visible_returns
from vggd_ns.reconstruction.inputs import FrameInputs

_MIN_RETURNS = 100


@dataclass(frozen=True, eq=False)
class Evidence:
    """In the rig frame, at the frame's size and on its device."""

    inputs: FrameInputs
    cameras: Cameras
    device: torch.device

    @cached_property
    def points(self) -> Float[Tensor, "point 3"] | None:
        return self.inputs.points_in_rig(self.device)

    @cached_property
    def returns(self) -> tuple[Float[Tensor, "view height width"], Float[Tensor, "view height width 3"]]:
        """The depth of the LiDAR return that each pixel sees, or 0, and the return itself."""
        assert self.points is not None
        depth, indices = visible_returns(self.points, self.cameras)
        return depth, self.points[indices]

    @cached_property
    def has_lidar_scale(self) -> bool:
        """Whether enough returns are in view to give the depth its scale."""
        return self.points is not None and int(self.returns[0].count_nonzero()) >= _MIN_RETURNS

    @cached_property
    def stereo_neighbours(self) -> Sequence[Views]:
        """With their cameras on the host."""
        neighbours = map(self.inputs.in_rig, self.inputs.stereo_neighbours)
        return [views.map(lambda maps: maps.to(self.device), views.cameras) for views in neighbours]
