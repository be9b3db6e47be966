"""Refusing LiDAR that is in the wrong frame, before it is trusted.

It is a test of hypotheses. If undoing a common mistake of calibration makes the returns agree far better with the
network's depth, that mistake is named. A model that knows little of depth favours no hypothesis, and refuses nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry.lidar import MIN_DEPTH
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.geometry.plausibility import MAX_LENGTH
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.depth.evidence import Evidence
from vggd_ns.reconstruction.inputs import FrameInputs
from vggd_ns.reconstruction.maps import robust_line
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.support.errors import BadFileError
from vggd_ns.support.transfers import upload_like

Pose = Float[Tensor, "4 4"]

_MIRROR = torch.diag(torch.tensor([1.0, -1, 1, 1], dtype=torch.float64))
_SENSOR_HEIGHT = 1.7
"""Metres between a car's own frame and its LiDAR's, where neither is known."""


class MisalignedLidarError(BadFileError):
    """The returns disagree with the pictures."""


@dataclass(frozen=True)
class LidarCheck:
    """Errors are mean differences in log depth, after a robust affine fit. Sound frames have 0.1 to 0.26."""

    samples: int = 24_000
    """Returns that are tried, times the number of cameras."""
    least_returns: int = 100
    """In view. Fewer say nothing."""
    accept_error: float = 0.17
    accept_drive_error: float = 0.145
    """A frame with less is not suspected, and nor are several frames with less on average."""
    independent_distance: float = 10.0
    """Metres from which two frames show the network different things."""
    margin: float = 0.28
    """The share by which a correction must lower one frame's error. It shrinks with the root of independent frames."""
    scale_weight: float = 0.15
    """Of the log scale between the returns and the network, which is added to an error."""
    max_scale: float = 2.3
    """The factor by which the network's scale may be wrong."""
    feet_clearance: float = 4.2
    """Returns are in feet if they lie further than that, and put the road so many metres below the rig."""

    def __call__(self, frame: RgbdFrame, evidence: Evidence) -> RgbdFrame:
        if evidence.points is not None and not evidence.inputs.odd_rig:
            self.check([(frame, evidence)])
        return frame

    def check(self, frames: Sequence[tuple[RgbdFrame, Evidence]]) -> None:
        """Frames of one drive are judged together."""
        inputs = frames[0][1].inputs
        given = torch.cat([self._scores(*pair, [torch.eye(4)]) for pair in frames]).nanmean(0)
        error, count, scale, clearance = given.tolist()
        if scale > self.max_scale and clearance > self.feet_clearance and error < 2 * self.accept_error:
            raise _refusal(inputs, f"are in feet: they lie {scale:.1f} times as far as the pictures show")
        error = error + self.scale_weight * abs(math.log(scale)) if count >= self.least_returns else 1.0
        places = torch.stack([frame.rig.rig_to_world[:3, 3] for frame, _ in frames])
        span = float((places - places[:, None]).norm(dim=2).max())
        independent = min(len(frames), 1 + int(span / self.independent_distance))
        if not error > (self.accept_error if independent == 1 else self.accept_drive_error):
            return

        scores = torch.stack(
            [self._scores(*pair, [pose for _, pose in _corrections(pair[1].inputs)]) for pair in frames]
        )
        errors, counts, scales, _ = scores.nanmean(0).T
        plausible = (counts >= max(count / 4, self.least_returns)) & (scales.log().abs() < math.log(self.max_scale))
        errors = (errors + self.scale_weight * scales.log().abs()).where(plausible & errors.isfinite(), torch.inf)
        if errors.min() < (1 - self.margin / math.sqrt(independent)) * error and errors.min() < 2 * self.accept_error:
            raise _refusal(inputs, _corrections(inputs)[int(errors.argmin())][0])

    def _scores(self, frame: RgbdFrame, evidence: Evidence, poses: Sequence[Pose]) -> Float[Tensor, "pose 4"]:
        """For the returns moved by each pose: their error, their number in view, their scale, and the rig's height."""
        assert evidence.points is not None
        points = evidence.points[:: len(evidence.points) * len(frame) // self.samples + 1]
        matrices = upload_like(torch.stack(list(poses)), points)
        moved = torch.baddbmm(matrices[:, :3, 3:], matrices[:, :3, :3], points.T.expand(len(poses), -1, -1)).mT
        projection = Projection.of(moved[None], frame.cameras)
        disparity = projection.sample(frame.disparity * frame.valid, "nearest")

        # Each return counts in one of the cameras that see it.
        in_view, view = (projection.inside & (projection.depth > MIN_DEPTH) & (disparity > 0)).max(0, keepdim=True)
        measured, predicted = (
            values.gather(0, view).where(in_view, 1)[0].log() for values in (projection.depth, 1 / disparity)
        )
        counted = in_view[0].float()

        # An affine fit, since networks compress the range of depths.
        gradient, intercept = robust_line(measured, predicted, counted, noise=0.05)
        residuals = ((predicted - gradient * measured - intercept).abs() / gradient.clamp(0, 1)).clamp(max=1)
        counts = counted.sum(1, keepdim=True)
        errors = (residuals * counted).sum(1, keepdim=True) / counts
        scales = ((measured - predicted).sum(1, keepdim=True) / counts).exp()
        clearances = -moved[..., 2].kthvalue(len(points) // 10 + 1, keepdim=True).values
        return torch.cat([errors, counts, scales, clearances], dim=1).cpu()


def _corrections(inputs: FrameInputs) -> list[tuple[str, Pose]]:
    """Common mistakes, each with the motion in the rig frame that undoes it."""
    sweep, rig = inputs.sweep, inputs.rig.rig_to_world
    to_rig, stated = invert(rig), rig if sweep is None else sweep.lidar_to_world
    on_car = (stated[:3, 3] - rig[:3, 3]).norm() < MAX_LENGTH
    sensor = stated if on_car else rig
    car = None if sweep is None else sweep.ego_to_world
    car = rig @ motion(up=-_SENSOR_HEIGHT) if car is None else car

    turns = [motion(yaw=degrees) for degrees in (0, 90, 180, 270)]
    in_sensor = [
        *(("are mirrored", turn @ _MIRROR) for turn in turns),
        *((f"are turned by about {degrees} degrees", motion(yaw=-degrees)) for degrees in range(45, 360, 45)),
        *(("have a camera's axes, with y down and z forward", turn @ FACING_FORWARD) for turn in turns[::3]),
        ("lie too high: they may be in the car's frame, under the LiDAR's pose", motion(up=-_SENSOR_HEIGHT)),
        ("lie too low: they may be in the LiDAR's frame, under the car's pose", motion(up=_SENSOR_HEIGHT)),
    ]
    in_world = [
        ("are in the car's frame, under the LiDAR's pose", car @ invert(sensor)),
        ("are in the world already, and were posed twice", invert(sensor)),
        ("have the inverse of their pose", invert(stated @ stated)),
        *(("have no pose: they lie around the world's origin", rig @ turn) for turn in turns[::3]),
    ]
    in_world += [(cause, sensor @ change @ invert(sensor)) for cause, change in in_sensor]
    return [(cause, to_rig @ change @ rig) for cause, change in in_world]


def _refusal(inputs: FrameInputs, cause: str) -> MisalignedLidarError:
    source = "The LiDAR's returns" if inputs.sweep is None else f"The LiDAR's returns in {inputs.sweep.path}"
    return MisalignedLidarError(
        f"{source} disagree with the pictures. Most likely they {cause}. Mend the LiDAR's calibration "
        "(lidar_to_world), or pass --no-lidar (Python: lidar=False). If they are right, pass --odd-rig (odd_rig=True)."
    )
