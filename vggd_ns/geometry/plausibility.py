"""Whether calibration can be a vehicle's. Wrong axes, units or sizes would otherwise give a wrong scene in silence."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.geometry.rig import MAX_CAMERAS, Direction, unit
from vggd_ns.support.errors import VggdError

Vector = Float[np.ndarray, "3"]
Poses = Float[np.ndarray, "pose 4 4"]

ODD_RIG = "If it truly is so, pass --odd-rig (ns-train: --pipeline.datamanager.odd-rig True; Python: odd_rig=True)."
MAX_LENGTH = 30.0
MAX_WIDTH = 4.5
"""Metres, across a vehicle and from its lowest camera to its highest. A lorry with its mirrors is 3.3 m wide."""
MAX_SPEED = 90.0
"""Metres a second."""
_MAX_REVERSING_SPEED = 6.0
_SMALLEST_RIG = (2e-4, 0.025)
"""Metres across. Cameras cut from one panorama share a point, and separate ones do not fit in less than the second."""
_FEWEST_RETURNS = 200


class ImplausibleError(VggdError):
    """Calibration that no ordinary vehicle has."""


def _refusal(fault: str, remedy: str) -> ImplausibleError:
    return ImplausibleError(f"{fault} {remedy} {ODD_RIG}")


def _pose_remedy(axes: str) -> str:
    other = "OpenCV" if axes == "OpenGL" else "OpenGL"
    return (
        f"Poses must be camera-to-world (not their inverses), in metres, with {axes} axes (from {other}'s, negate the "
        "y and z columns). Quaternions must be wxyz, not xyzw."
    )


def _poses(cameras: Sequence[Cameras]) -> Poses:
    return np.concatenate([group.camera_to_world.cpu().numpy() for group in cameras])


def _ups_cancel(poses: Poses) -> bool:
    return bool(np.linalg.norm(poses[:, :3, 1].mean(0)) < 0.1)


def needs_up(cameras: Sequence[Cameras]) -> bool:
    """Whether the cameras all look one way and share no up, as if at the road. Only the user's `up` can judge them."""
    poses = _poses(cameras)
    return _ups_cancel(poses) and bool(np.linalg.norm(poses[:, :3, 2].mean(0)) > 0.95)


def rig_up(poses: Poses, course: Vector | None = None, prior: float = 0.1) -> Vector:
    """The direction at right angles to the images' rows, which pitch does not move, and to the way that the car drives.

    Where those leave it open, the cameras' mean up decides, which has the weight `prior`.
    """
    level = poses[:, :3, 0]
    mean_up = -poses[:, :3, 1].mean(0)
    along = 0 if course is None else np.outer(course, course)
    _, directions = np.linalg.eigh(level.T @ level / len(level) + along - prior * np.outer(mean_up, mean_up))
    return directions[:, 0] if directions[:, 0] @ mean_up >= 0 else -directions[:, 0]


def check_rig(
    cameras: Sequence[Cameras],
    *,
    up: Direction | None = None,
    forward: Direction | None = None,
    odd_rig: bool = False,
    names: Sequence[str] | None = None,
    axes: str = "OpenCV",
) -> None:
    """Refuse cameras that do not stand upright, face outward, fit on a vehicle and hold their principal points.

    `up` and `forward` are the vehicle's, where they are known. `axes` names the convention that the user was to follow.
    """
    singles = [group[number] for group in cameras for number in range(len(group))]
    if not 1 <= len(singles) <= MAX_CAMERAS:
        raise VggdError(f"Got {len(singles)} cameras. Give 1 to {MAX_CAMERAS}, all of one moment.")
    if odd_rig:
        return
    labels = [f"Camera {name}" for name in names or range(len(singles))]
    for label, camera in zip(labels, singles):
        _check_intrinsics(label, camera)

    poses = _poses(singles)
    if up is None and _ups_cancel(poses):
        raise _refusal(
            "The cameras' up directions cancel out.",
            f"{_pose_remedy(axes)} For cameras that all look down, pass `up`, the world's up direction.",
        )
    vertical = rig_up(poses) if up is None else unit(up, "up").numpy()
    heading = None if forward is None else unit(forward, "forward").numpy()
    fault = _tilt(poses, vertical, labels) or _size(poses, vertical, heading) or _inward(poses, vertical)
    if fault:
        raise _refusal(fault, _pose_remedy(axes))


def _check_intrinsics(label: str, camera: Cameras) -> None:
    centre = camera.principal_point[0].cpu().numpy()
    sides = np.array([camera.width, camera.height])
    shares = centre / sides
    outside = shares.min() < 0 or shares.max() > 1
    # A crop moves the principal point any way. Another size moves it along the diagonal, and a turn swaps x and y.
    rescaled = (shares.max() < 0.29 or shares.min() > 0.72) and shares.max() < 1.2 * shares.min()
    turned = np.abs(shares - 0.5).min() > 0.11 and np.abs(centre[::-1] / sides - 0.5).max() < 0.05
    if outside or rescaled or turned:
        raise _refusal(
            f"{label} has its principal point at ({centre[0]:.0f}, {centre[1]:.0f}), in an image {camera.width} wide "
            f"and {camera.height} high, so its intrinsics seem to be of another size of image.",
            "Resize or turn fx, fy, cx and cy as the image was.",
        )
    focal = float(camera.focal.min())
    if focal < 0.04 * sides.max():
        raise _refusal(
            f"{label} has a focal length of {focal:g} for an image {camera.width} wide.",
            "Give the intrinsics in pixels, not millimetres.",
        )


def _tilt(poses: Poses, up: Vector, labels: Sequence[str]) -> str | None:
    """Any pitch down to the road is sound."""
    for label, (right, down, ahead) in zip(labels, up @ poses[:, :3, :3]):
        if down > 0.3:
            return f"{label} hangs upside down."
        if abs(right) > 0.7:
            return f"{label} lies on its side."
        if ahead > 0.85:
            return f"{label} looks at the sky."
    return None


def _level_axes(up: Vector, count: int) -> Float[np.ndarray, "direction 3"]:
    """Horizontal directions, evenly spread over half a turn."""
    first, second = np.linalg.svd(up[None])[2][1:]
    angles = np.linspace(0, np.pi, count, endpoint=False)[:, None]
    return np.cos(angles) * first + np.sin(angles) * second


def _size(poses: Poses, up: Vector, forward: Vector | None) -> str | None:
    positions = poses[:, :3, 3]
    spans = np.ptp(positions @ _level_axes(up, 180).T, axis=0)
    length = spans.max()
    width = spans.min() if forward is None else np.ptp(positions @ np.cross(up, forward))
    height = np.ptp(positions @ up)
    # Where up is a guess from pitched cameras, some of the length passes for height.
    too_large = length > MAX_LENGTH or width > MAX_WIDTH or height > max(MAX_WIDTH, 2 * length)
    too_small = _SMALLEST_RIG[0] < max(length, height) < _SMALLEST_RIG[1]
    if too_large or too_small:
        return (
            f"The cameras span {length:.3g} m by {width:.3g} m, and {height:.3g} m in height, which is no rig on a "
            "vehicle: the poses have another unit or an arbitrary scale, or are not of one moment."
        )
    return None


def _inward(poses: Poses, up: Vector) -> str | None:
    """Cameras on mirrors look back along the body, so a rig is refused only if it looks outward along neither axis."""
    level = _level_axes(up, 2)
    offsets = (poses[:, :3, 3] - poses[:, :3, 3].mean(0)) @ level.T
    gazes = poses[:, :3, 2] @ level.T
    _, body_axes = np.linalg.eigh(offsets.T @ offsets)
    offsets = offsets @ body_axes
    gazes = gazes @ body_axes
    spread = np.abs(offsets).mean(0)
    outward = (offsets * gazes).mean(0) / spread.clip(min=0.15)
    if outward.min() < -0.45 and outward.max() < 0.02:
        return "The cameras face inward, at each other."
    return None


def check_mountings(cameras: Sequence[Cameras], ego_to_world: Float[Tensor, "4 4"]) -> None:
    """Refuse cameras that are not on the car whose pose this is."""
    places = (np.linalg.inv(ego_to_world.numpy()) @ _poses(cameras))[:, :3, 3]
    outside = (np.abs(places) > [MAX_LENGTH, MAX_WIDTH, MAX_WIDTH]).any(1)
    if outside.any():
        x, y, z = places[outside][0]
        raise _refusal(
            f"A camera is mounted {x:.3g} m ahead of the car's origin, {y:.3g} m to its left and {z:.3g} m above it.",
            "Give the cameras' and the car's poses in metres, and in one world.",
        )


def check_points(
    points: Float[Tensor, "point 3"], cameras: Sequence[Cameras], *, up: Direction | None = None, odd_rig: bool = False
) -> None:
    """Refuse LiDAR returns, in the cameras' world, that do not lie about the rig and land in its images."""
    if odd_rig or len(points) < _FEWEST_RETURNS:
        return
    sample = points[:: len(points) // 5000 + 1].detach().cpu().double()
    sample = sample[sample.isfinite().all(1)]
    offsets = sample.numpy() - _poses(cameras)[:, :3, 3].mean(0)
    ranges = np.linalg.norm(offsets, axis=1)
    remedy = (
        "Check the LiDAR's calibration: points must be in metres, and in the cameras' world once their pose is "
        "applied. Quaternions must be wxyz, not xyzw."
    )
    if not len(ranges):
        raise _refusal("The LiDAR's returns are not finite.", remedy)
    # Some LiDARs report each beam that met nothing as a return at their own place.
    if np.median(ranges) > 200 or ranges.max() < 2:
        raise _refusal(f"The LiDAR's returns lie a median {np.median(ranges):.3g} m from the cameras.", remedy)

    seen = torch.zeros(len(sample), dtype=torch.bool)
    for group in cameras:
        pixels, depth = group.to("cpu").project(sample)
        inside = (pixels >= 0) & (pixels < torch.tensor([group.width, group.height]))
        seen |= (inside.all(-1) & (depth > 0)).any(0)
    if not seen.any():
        raise _refusal("None of the LiDAR's returns lands in an image.", remedy)

    if up is not None:
        heights = offsets[ranges < 15] @ unit(up, "up").numpy()
        layers, _ = np.histogram(heights, bins=20, range=(-5, 5))
        if layers[11:].max() > max(5 * layers[:10].max(), 0.15 * len(offsets)):
            raise _refusal("The LiDAR's returns put the road above the cameras.", remedy)


def travel(seconds: Float[np.ndarray, " pose"], poses: Poses, shortest: float = 0.3) -> Float[np.ndarray, "step 3"]:
    """The velocities of a moving body in its own axes. Steps span `shortest` seconds, so that jitter is no motion."""
    if len(seconds) < 2:
        return np.empty((0, 3))
    stride = int(np.clip(shortest / max(np.median(np.diff(seconds)), 1e-6), 1, len(seconds) - 1))
    steps = poses[stride:, :3, 3] - poses[:-stride, :3, 3]
    durations = seconds[stride:] - seconds[:-stride]
    local_steps = np.einsum("nij,ni->nj", poses[:-stride, :3, :3] + poses[stride:, :3, :3], steps) / 2
    velocities = local_steps / durations[:, None].clip(min=1e-6)
    moving = (np.linalg.norm(velocities, axis=1) > 1) & (durations < 2)
    return velocities[moving] if moving.mean() > 0.05 else velocities[:0]


def check_speed(velocities: Float[np.ndarray, "step 3"]) -> None:
    speed = np.median(np.linalg.norm(velocities, axis=1)) if len(velocities) else 0
    if speed > MAX_SPEED:
        raise _refusal(
            f"The car moves at {speed:.3g} m a second.", f"Check the unit of its timestamps. {_pose_remedy('OpenCV')}"
        )


def check_car_travel(velocities: Float[np.ndarray, "step 3"]) -> None:
    """Refuse a car, with x forward, that does not move along its own axis."""
    if not len(velocities):
        return
    remedy = "The car's poses must be car-to-world, with x forward and z up. Quaternions must be wxyz, not xyzw."
    along = velocities[:, 0]
    askew = np.degrees(np.arctan2(np.linalg.norm(velocities[:, 1:], axis=1).sum(), np.abs(along).sum()))
    if askew > 25:
        raise _refusal(f"The car moves {askew:.0f} degrees off its own axis.", remedy)
    if np.median(along) < -_MAX_REVERSING_SPEED:
        raise _refusal(f"The car drives backward at {-np.median(along):.0f} m a second.", remedy)


def check_rig_travel(poses: Poses, heading: Vector) -> None:
    """With no pose of the car, cameras must look where they go, or else stand upright in a world whose z is up."""
    up = rig_up(poses)
    level_gazes = poses[:, :3, 2] - np.outer(poses[:, :3, 2] @ up, up)
    facing = level_gazes @ heading > 0.5 * np.linalg.norm(level_gazes, axis=1)
    upright = _tilt(poses, np.array([0.0, 0, 1]), [""] * len(poses)) is None
    if not facing.any() and not (upright and abs(heading[2]) < 0.5):
        raise _refusal(
            "No camera looks the way that the car moves, and the cameras do not stand upright along the world's z.",
            _pose_remedy("OpenCV"),
        )


def check_way_up(cameras: Sequence[Cameras]) -> None:
    """For a transforms.json, whose world has z up. Cameras that all look one way show wrong axes by this alone."""
    poses = _poses(cameras)
    if rig_up(poses)[2] < -0.99 and np.linalg.norm(poses[:, :3, 2].mean(0)) > 0.7:
        raise _refusal(
            "The cameras hang upside down in a world whose z is up.",
            f"{_pose_remedy('OpenGL')} If this world's z points down, pass --up 0 0 -1.",
        )
