"""The few parameters beside the Gaussians: each knot's exposure and pose error, and each track's corrections.

They stay on the host.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry.exposure import Exposure
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.calibration import Calibration, small_motions
from vggd_ns.reconstruction.drive.observations import Observation
from vggd_ns.reconstruction.drive.refinement.adam import SparseAdam
from vggd_ns.reconstruction.drive.track import Track


@dataclass(frozen=True)
class PoseRates:
    """Learning rates, in radians, metres and log gain."""

    gain: float = 0.005
    camera_rotation: float = 1e-4
    camera_position: float = 1e-3
    shared: float = 0.1
    """The factor for what all knots of one camera share, which takes many more steps."""
    actor_heading: float = 1e-3
    actor_position: float = 0.01


class CameraParameters:
    """One row for each knot, and one more for each camera's mounting."""

    def __init__(self, calibration: Calibration, views: Sequence[Observation], rates: PoseRates) -> None:
        self._knots = knots = calibration.exposure.cameras
        self._knot_of = [int(calibration.exposure.weights_for(view.camera).argmax()) for view in views]
        channels = list(dict.fromkeys(view.channel for view in views))
        self._channel_of = torch.zeros(len(knots), dtype=torch.long)
        self._channel_of[self._knot_of] = torch.tensor([channels.index(view.channel) for view in views])
        values = torch.cat([calibration.pose_errors, calibration.exposure.gains.log()], dim=1)
        self._factor = rates.shared
        table = torch.cat([values, torch.zeros(len(channels), 9)])[..., None]
        self.adam = SparseAdam(table, [rates.camera_rotation] * 3 + [rates.camera_position] * 3 + [rates.gain] * 3)

    def rows(self, view: int) -> Tensor:
        knot = self._knot_of[view]
        return torch.tensor([knot, len(self._knots) + int(self._channel_of[knot])])

    def pose_error_and_gain(self, leaf: Float[Tensor, "2 9 1"]) -> tuple[Float[Tensor, "4 4"], Float[Tensor, "3"]]:
        """The inverse of the pose error, which takes points from the logged camera's frame to the true one's."""
        values = leaf[0, :, 0] + self._factor * leaf[1, :, 0]
        return small_motions(-values[:6]), values[6:].exp()

    def calibration(self) -> Calibration:
        own, shared = self.adam.values[..., 0].split([len(self._knots), len(self.adam.values) - len(self._knots)])
        values = own + self._factor * shared[self._channel_of]
        return Calibration(Exposure(self._knots, values[:, 6:].exp()), values[:, :6].contiguous())


class TrackParameters:
    """One row for each knot of each track. Node 0 is the background, which stays."""

    def __init__(self, actors: Sequence[Actor], views: Sequence[Observation], rates: PoseRates) -> None:
        times = torch.tensor([view.time for view in views], dtype=torch.float64)
        self._tracks = tracks = [Track(times[:1], torch.eye(4, dtype=torch.float64)[None]), *(a.track for a in actors)]
        to_camera = torch.cat([view.camera.world_to_camera for view in views])
        self.node_to_camera = (to_camera[:, None] @ torch.stack([t.poses_at(times) for t in tracks], dim=1)).float()
        self.present: Bool[Tensor, "view node"] = torch.tensor([[t.covers(v.time) for t in tracks] for v in views])

        sizes = torch.tensor([len(track.times) for track in tracks])
        before, after, self._shares = (torch.stack(part, dim=1) for part in zip(*(t.neighbours(times) for t in tracks)))
        self._knots = (sizes.cumsum(0) - sizes + torch.stack([before, torch.maximum(after, before + 1)], dim=1))[
            ..., 1:
        ]
        rotation = [rates.actor_heading / 4, rates.actor_heading / 4, rates.actor_heading]
        position = [rates.actor_position, rates.actor_position / 2, rates.actor_position / 4]
        self.adam = SparseAdam(torch.zeros(int(sizes.sum()), 6, 1), rotation + position)

    def rows(self, view: int) -> Tensor:
        return self._knots[view].flatten()

    def poses(self, view: int, leaf: Float[Tensor, "knot 6 1"]) -> Float[Tensor, "node 4 4"]:
        """From each node to the logged camera."""
        before, after = leaf[..., 0].chunk(2)
        corrections = before.lerp(after, self._shares[view, 1:, None].float())
        return self.node_to_camera[view] @ small_motions(F.pad(corrections, (0, 0, 1, 0)))

    def tracks(self) -> list[Track]:
        """The actors', corrected."""
        corrections = small_motions(self.adam.values[..., 0].double()).split([len(t.times) for t in self._tracks])
        return [replace(track, poses=track.poses @ motion) for track, motion in zip(self._tracks, corrections)][1:]
