"""A scene's illumination, by which an actor's colours carry over from one drive to another."""

from collections.abc import Sequence

import torch

from vggd_ns.geometry import Gaussians
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.editing.road import EYE_HEIGHT, eye_poses

_SAMPLES = 20_000
_ROAD_REACH = 8.0
"""Metres from the recorded car."""


def illumination(backgrounds: Sequence[Gaussians], recording: Recording) -> tuple[float, float, float]:
    """The street's mean brightness, in the colour of its road: asphalt is grey, where trees and walls are not."""
    stride = sum(map(len, backgrounds)) // _SAMPLES + 1
    sample = Gaussians.cat([background[::stride] for background in backgrounds]).to("cpu")
    places = sample.means + sample.origin
    eyes = eye_poses(recording, places)
    offsets = places - eyes[:, :3, 3]
    is_road = (offsets.norm(dim=1) < _ROAD_REACH) & ((offsets * eyes[:, :3, 2]).sum(1) < -2 / 3 * EYE_HEIGHT)

    def mean_color(weights: torch.Tensor) -> torch.Tensor:
        return (weights @ sample.colors + 1e-3) / (weights.sum() + 1e-3)

    road = mean_color(sample.opacities * is_road)
    red, green, blue = (mean_color(sample.opacities).mean() * road / road.mean()).tolist()
    return red, green, blue
