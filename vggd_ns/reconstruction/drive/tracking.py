"""From each frame's boxes to smooth tracks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float64
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.records import Box
from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.rotations import matrix_to_quaternion, quaternion_to_matrix, rigid
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.reconstruction.motion import MotionMasks

_WINDOW = 8
"""Boxes on each side of a knot that its line is fitted to."""
_FACING = 8.0
"""How sharply the camera that faces a box is preferred, as a factor of the cosine."""


@dataclass(frozen=True)
class _Sighting:
    time: float
    box: Box
    key: bool


@dataclass(frozen=True)
class Tracking:
    knot_spacing: float = 0.2
    """Seconds."""
    smoothing: float = 0.15
    """Seconds over which the boxes' jitter is averaged."""
    overhang: float = 0.15
    """Seconds by which a track goes on past its boxes, so that every camera of its last frame shows it."""
    min_speed: float = 0.5
    """Metres a second. On a short drive, an object that is faster moves, though it does not get far."""

    def __call__(self, frames: Sequence[Frame], motion: MotionMasks) -> dict[str, Actor]:
        """Every boxed object, as yet without Gaussians."""
        sightings: dict[str, list[_Sighting]] = defaultdict(list)
        lag = _sweep_lag(frames)
        for frame in frames:
            boxes = frame.read_boxes()
            for box, time in zip(boxes, _scan_times(frame, boxes, lag)):
                sightings[box.track].append(_Sighting(time, box, frame.key))
        empty, actors = Node.of(Gaussians.empty()), {}
        for name, seen in sightings.items():
            size = tuple(torch.tensor([sighting.box.size for sighting in seen]).median(0).values.tolist())
            travel = min(motion.min_travel, max(self.min_speed * (seen[-1].time - seen[0].time), motion.min_shift))
            moves = replace(motion, min_travel=travel).moving_tracks(sighting.box for sighting in seen)
            track = self._moving(seen) if moves else _parked(seen)
            actors[name] = Actor(empty.gaussians, empty.guessed, empty.intensity, seen[0].box.category, size, track)
        return actors

    def _moving(self, seen: list[_Sighting]) -> Track:
        """Local linear regression of the positions and quaternions."""
        first, last = seen[0].time - self.overhang, seen[-1].time + self.overhang
        knots = torch.linspace(first, last, max(round((last - first) / self.knot_spacing), 1) + 1, dtype=torch.float64)
        seen = sorted(_without_held_ends(seen), key=lambda sighting: sighting.time)
        times, rows = torch.tensor([sighting.time for sighting in seen], dtype=torch.float64), _rows(seen)

        window = torch.searchsorted(times, knots)[:, None] + torch.arange(-_WINDOW, _WINDOW)
        exists, window = (window >= 0) & (window < len(times)), window.clamp(0, len(times) - 1)
        offsets = times[window] - knots[:, None]
        second_nearest = offsets.abs().masked_fill(~exists, torch.inf).kthvalue(2, keepdim=True).values
        weights = F.normalize(exists * (-0.5 * (offsets / second_nearest.clamp(min=self.smoothing)) ** 2).exp(), p=1)
        mean_offset = (weights * offsets).sum(1, keepdim=True)
        centred = offsets - mean_offset
        slopes = weights * centred / ((weights * centred**2).sum(1, keepdim=True) + 1e-6)
        return Track(knots, _poses(((weights - mean_offset * slopes)[..., None] * rows[window]).sum(1)))


def _sweep_lag(frames: Sequence[Frame]) -> float:
    """Seconds from a frame's first photo to its sweep's timestamp."""
    lags = [frame.sweep.timestamp / 1e6 - frame.time for frame in frames if frame.sweep is not None]
    return float(torch.tensor(lags).median()) if lags else 0.0


def facing_times(frame: Frame, directions: Float64[Tensor, "direction 3"]) -> Float64[Tensor, " direction"]:
    """When the cameras that face each way in the world fired."""
    axes = torch.cat([shot.camera.rotations[:, :, 2] for shot in frame.shots])
    delays = axes.new_tensor([(shot.timestamp - frame.shots[0].timestamp) / 1e6 for shot in frame.shots])
    return frame.time + (_FACING * F.normalize(directions) @ axes.T).softmax(1) @ delays


def _scan_times(frame: Frame, boxes: Sequence[Box], sweep_lag: float) -> list[float]:
    """A box is drawn around LiDAR returns, and the beam passes them as the camera that faces them fires.

    Datasets stamp all of a sweep's boxes with one time, up to 100 ms off, which is a metre in traffic.
    """
    if not boxes:
        return []
    middle = torch.cat([shot.camera.positions for shot in frame.shots]).mean(0)
    facing = facing_times(frame, torch.stack([box.box_to_world[:3, 3] for box in boxes]) - middle)
    # Between key frames, boxes are interpolated as if they held at their sweeps' timestamps.
    return (facing - (0 if frame.key else sweep_lag)).tolist()


def _without_held_ends(seen: list[_Sighting]) -> list[_Sighting]:
    """Around a track's first and last key frames, its box is repeated where it cannot be interpolated."""
    annotated = [sighting.box.box_to_world for sighting in seen if sighting.key]
    ends = annotated[:1] + annotated[-1:]
    kept = [s for s in seen if s.key or not any(s.box.box_to_world[:2].equal(end[:2]) for end in ends)]
    return kept if len(kept) > 1 else seen


def _parked(seen: list[_Sighting]) -> Track:
    return Track(torch.tensor([seen[0].time], dtype=torch.float64), _poses(_rows(seen).median(0, keepdim=True).values))


def _rows(seen: list[_Sighting]) -> Float64[Tensor, "box 7"]:
    """Positions and quaternions. Each quaternion has the sign that is nearer to the one before."""
    poses = torch.stack([sighting.box.box_to_world for sighting in seen]).double()
    quats = matrix_to_quaternion(poses[:, :3, :3])
    flips = torch.where((quats[1:] * quats[:-1]).sum(1) < 0, -1.0, 1.0).cumprod(0)
    return torch.cat([poses[:, :3, 3], quats * F.pad(flips, (1, 0), value=1.0)[:, None]], dim=1)


def _poses(rows: Float64[Tensor, "box 7"]) -> Float64[Tensor, "box 4 4"]:
    return rigid(quaternion_to_matrix(rows[:, 3:]), rows[:, :3])
