"""The road's surface in a drive's scene, and tracks that stand on it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Float64
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import rigid
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.reconstruction.ground import find_ground
from vggd_ns.support.transfers import upload_like

Vectors = Float64[Tensor, "place 3"]

EYE_HEIGHT = 1.5
"""Metres: a usual height of a car's cameras."""
_PATCH = 4.0
"""Metres around a place, within which the road is taken as a plane."""
_MAX_STEP = 1.5
"""Metres that the road may lie above or below the recorded car's."""
_MIN_OPACITY = 0.3
_KNOT_SPACING = 0.1
"""Seconds."""
_MAX_KNOTS = 2000
_SMOOTHING = 3.0
"""Knots, over which the planes' noise is averaged."""


def eye_poses(recording: Recording, places: Vectors) -> Float64[Tensor, "place 4 4"]:
    """The recorded car's pose nearest to each place, at about its cameras' height."""
    poses = recording.path.poses
    nearest = KDTree(poses[:, :3, 3].numpy()).query(places.numpy())[1]
    return poses[nearest] @ motion(up=EYE_HEIGHT if recording.on_road else 0)


def road_under(places: Vectors, backgrounds: Sequence[Gaussians], recording: Recording) -> tuple[Vectors, Vectors]:
    """The road's point and normal under or over each place. Where none shows, the recorded car's plane goes on."""
    eyes = eye_poses(recording, places)
    axes, ups = eyes[:, :3, :3], eyes[:, :3, 2]
    level = places - ups * ((places - eyes[:, :3, 3]) * ups).sum(1, keepdim=True)
    expected, reach = level - EYE_HEIGHT * ups, math.hypot(_PATCH, _MAX_STEP)

    points = torch.cat(
        [_opaque_within(part, expected.amin(0) - reach, expected.amax(0) + reach) for part in backgrounds]
    )
    patches = KDTree(points.numpy()).query_ball_point(expected.numpy(), reach)
    found, normals = expected.clone(), ups.clone()
    for number, patch in enumerate(patches):
        local = ((points[patch] - level[number]) @ axes[number]).float()
        if (ground := find_ground(local, local[:, 2] > -EYE_HEIGHT - _MAX_STEP)) is not None:
            found[number] = level[number] - ups[number] * ground.clearance / float(ground.normal[2])
            normals[number] = axes[number] @ ground.normal.double()
    return found, normals


def standing_on_road(track: Track, height: float, backgrounds: Sequence[Gaussians], recording: Recording) -> Track:
    """The same places and headings, with the bottom of a box of this height on the road, and tilted as the road is."""
    count = min(math.ceil(float(track.times[-1] - track.times[0]) / _KNOT_SPACING), _MAX_KNOTS)
    even = torch.linspace(float(track.times[0]), float(track.times[-1]), count + 1, dtype=torch.float64)
    places = track.poses_at(even)[:, :3, 3]
    points, normals = road_under(places, backgrounds, recording)
    ups = eye_poses(recording, places)[:, :3, 2]
    heights = ((points - places) * ups).sum(1, keepdim=True) + height / 2

    # Smooth the lift and the normal, and read them at the track's own knots too.
    times = torch.cat([even, track.times]).unique()
    lifts, normals = _smoothed(torch.cat([heights * ups, normals], dim=1), even, times).split(3, dim=1)
    poses, z = track.poses_at(times), F.normalize(normals, dim=1)
    y = F.normalize(torch.linalg.cross(z, poses[:, :3, 0]), dim=1)
    return Track(times, rigid(torch.stack([torch.linalg.cross(y, z), y, z], dim=2), poses[:, :3, 3] + lifts))


def _opaque_within(gaussians: Gaussians, low: Float64[Tensor, "3"], high: Float64[Tensor, "3"]) -> Vectors:
    means = gaussians.means
    low, high = upload_like(torch.stack([low, high]) - gaussians.origin, means)
    return (
        means[((means > low) & (means < high)).all(1) & (gaussians.opacities > _MIN_OPACITY)].cpu() + gaussians.origin
    )


def _smoothed(values: Float[Tensor, "knot value"], knots: Tensor, times: Tensor) -> Float64[Tensor, "time value"]:
    """The ends are continued by point reflection, which keeps a slope."""
    margin = math.ceil(4 * _SMOOTHING)
    padded = np.pad(values.numpy(), ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    smooth = gaussian_filter1d(padded, _SMOOTHING, axis=0)[margin:-margin]
    return torch.from_numpy(np.stack([np.interp(times.numpy(), knots.numpy(), column) for column in smooth.T], axis=1))
