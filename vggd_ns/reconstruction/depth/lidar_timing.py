"""Finding LiDAR that is out of step with the pictures, by photo-consistency along a drive.

A sweep that was taken a frame late, under this frame's pose, lies one step too far back. The network's depth is too
coarse to tell, but a return in its right place has the same brightness in this frame's photo and in a later one's.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.frames import Drive
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.resizing import rig_aspect
from vggd_ns.geometry.sizes import size_for
from vggd_ns.support.errors import BadFileError

_OFFSETS = (-1, 0, 1)


@dataclass(frozen=True)
class LidarTiming:
    frames: int = 6
    """Spread over the part of the drive in which the car moves."""
    least_step: float = 0.25
    """Metres from frame to frame. Below it, a frame's delay changes little."""
    baseline: float = 1.5
    """Metres between the two photos."""
    pixels: int = 40_000
    returns: int = 8000
    max_cost: float = 0.1
    """A greater difference in brightness costs no more, since the return may be occluded."""
    margin: float = 0.04
    """The share by which an offset must lower one frame's cost. It shrinks with the root of the frames' number."""

    def note(self, drive: Drive) -> str | None:
        """What to tell the user, if the sweeps are out of step."""
        steps = np.linalg.norm(np.diff(drive.positions, axis=0), axis=1)
        odometer = np.concatenate([[0], steps.cumsum()])
        later = odometer.searchsorted(odometer[:-1] + self.baseline)
        moving = np.flatnonzero((steps >= self.least_step) & (later < len(drive)))
        costs = []
        for number in moving[:: len(moving) // self.frames + 1].tolist():
            with suppress(BadFileError):
                costs += self._costs(drive, number, int(later[number]))
        if len(costs) < 2:
            return None
        mean = torch.stack(costs).mean(0)
        if mean.min() > 1 - self.margin / len(costs) ** 0.5:
            return None
        return (
            f"The LiDAR of {drive.name} seems to be a frame {'late' if _OFFSETS[int(mean.argmin())] > 0 else 'early'}: "
            f"its returns fit the pictures better when moved by one frame's travel, {np.median(steps[moving]):.1f} m. "
            "Check that each sweep has the pose of its own time, or pass --no-lidar."
        )

    def _costs(self, drive: Drive, number: int, later: int) -> list[Float[Tensor, " offset"]]:
        """Against the cost of no offset. Nothing, for a frame that cannot tell."""
        frame = drive[number]
        if frame.points is None:
            return []
        step = torch.from_numpy(drive.positions[number + 1] - drive.positions[number])
        points = frame.points[:: len(frame.points) // self.returns + 1]
        moved = torch.stack([points + offset * step for offset in _OFFSETS])[None]
        size = size_for(rig_aspect(frame.cameras), self.pixels)
        brightness, usable = [], []
        for views in (frame.read(size), drive[later].read(size)):
            projection = Projection.of(moved, views.cameras)
            brightness.append(projection.sample(views.images.mean(1)))
            usable.append((projection.inside & (projection.sample(views.valid(), "nearest") > 0)).all(1))
        differences = (brightness[0] - brightness[1]).transpose(0, 1)[:, usable[0] & usable[1]]
        if not differences.numel():
            return []
        costs = (differences - differences.median(1, keepdim=True).values).abs().clamp(max=self.max_cost).mean(1)
        return [costs / costs[1]] if costs[1] > 0 else []
