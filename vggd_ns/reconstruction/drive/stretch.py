"""The static scene along one part of the path. Where two stretches meet, their pictures cross-fade."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import rigid
from vggd_ns.reconstruction.drive.calibration import Calibration
from vggd_ns.reconstruction.drive.node import Node

SKY_DISTANCE = 4000.0
"""Metres from the camera to the sky's dome, which moves with it."""
FADE = 3.0
"""Metres of path over which one stretch gives way to the next."""
_TURN = 5.0
"""The metres that count as much as a radian of turn, so that the way back is told from the way there."""
_REVISIT = 10.0
"""Seconds. Each second further from a stretch counts as a metre, so that a street shows as it was on this visit."""


@dataclass(frozen=True, eq=False)
class Stretch:
    background: Node
    sky: Node
    """Around the origin, in the world's axes."""
    calibration: Calibration
    views: Cameras
    """The recorded ones that it is shown for. It was also fitted to some before and after them."""
    span: tuple[float, float]
    """Their first and last times."""
    surfels: Node | None = None
    """What a LiDAR's beams meet, on the host. None where it was recorded without one."""

    def to(self, device: torch.device | str) -> "Stretch":
        return replace(self, background=self.background.to(device), sky=self.sky.to(device))

    def transformed(self, old_to_new: Float64[Tensor, "4 4"]) -> "Stretch":
        turn = rigid(old_to_new[:3, :3], torch.zeros(3, dtype=torch.float64))
        background, sky = self.background.transformed(old_to_new), self.sky.transformed(turn)
        calibration = self.calibration.transformed(old_to_new)
        surfels = self.surfels and self.surfels.transformed(old_to_new)
        return Stretch(background, sky, calibration, self.views.transformed(old_to_new), self.span, surfels)

    def distance(self, camera: Cameras, time: float) -> float:
        """In metres, to the most similar of its views."""
        turns = _TURN * (self.views.rotations[:, :, 2] - camera.rotations[:, :, 2])
        nearest = torch.cat([self.views.positions - camera.positions, turns], dim=1).norm(dim=1).min()
        return float(nearest) + max(self.span[0] - _REVISIT - time, time - self.span[1] - _REVISIT, 0)


def blend(stretches: Sequence[Stretch], camera: Cameras, time: float) -> list[tuple[Stretch, float]]:
    """The stretches that show for one camera, with weights that add up to 1. The heaviest comes first."""
    distances = [stretch.distance(camera, time) for stretch in stretches] if len(stretches) > 1 else [0.0]
    nearest = min(distances)
    weights = [max(1 - (distance - nearest) / FADE, 0) for distance in distances]
    shown = [(stretch, weight / sum(weights)) for stretch, weight in zip(stretches, weights) if weight > 0]
    return sorted(shown, key=lambda pair: -pair[1])
