"""Many poses at once, as datasets store them."""

import numpy as np
import torch
from jaxtyping import Bool, Float

from vggd_ns.data.timing import MAX_PAUSE, Times
from vggd_ns.geometry.rotations import matrix_to_quaternion, quaternion_to_matrix, rigid

Poses = Float[np.ndarray, "*record 4 4"]
Rows = Float[np.ndarray, "record 7"]
"""A translation and a wxyz quaternion."""

_REACH = 150_000
"""Microseconds that a path is carried on past its ends."""


def matrices(rows: Rows) -> Poses:
    """NaN for a quaternion that is not of length 1."""
    translations, quaternions = torch.from_numpy(np.array(rows, float).reshape(-1, 7)).split((3, 4), dim=1)
    poses = rigid(quaternion_to_matrix(quaternions), translations).numpy()
    poses[~(np.abs(np.linalg.norm(quaternions.numpy(), axis=1) - 1) < 0.1)] = np.nan
    return poses


def is_known(poses: Poses) -> Bool[np.ndarray, " record"]:
    return np.isfinite(np.einsum("nij->n", poses))


def as_rows(poses: Poses) -> Rows:
    return np.hstack([poses[:, :3, 3], matrix_to_quaternion(torch.from_numpy(poses[:, :3, :3])).numpy()])


def shift(x: float = 0, y: float = 0, z: float = 0) -> Poses:
    pose = np.eye(4)
    pose[:3, 3] = x, y, z
    return pose


def turns(axis: str, radians: Float[np.ndarray, " record"] | float) -> Poses:
    """Rotations about x, y or z."""
    angles = np.atleast_1d(radians)
    rows = np.zeros((len(angles), 7))
    rows[:, 3] = np.cos(angles / 2)
    rows[:, 4 + "xyz".index(axis)] = np.sin(angles / 2)
    return matrices(rows)


def blended(before: Rows, after: Rows, shares: Float[np.ndarray, " record"]) -> Rows:
    """Poses that lie these shares of the way from one to the other."""
    after = after.copy()
    after[(before[:, 3:] * after[:, 3:]).sum(1) < 0, 3:] *= -1
    rows = before + shares[:, None] * (after - before)
    with np.errstate(invalid="ignore"):
        rows[:, 3:] /= np.linalg.norm(rows[:, 3:], axis=1, keepdims=True)
    return rows


def interpolated(times: Times, rows: Rows, wanted: Times) -> Poses:
    """A path at other times. NaN well past its ends, and within a pause."""
    if not len(times):
        return np.full((len(wanted), 4, 4), np.nan)
    after = np.searchsorted(times, wanted).clip(1, len(times) - 1)
    before = (after - 1).clip(min=0)
    spans = times[after] - times[before]
    found = blended(rows[before], rows[after], (wanted - times[before]) / spans.clip(min=1))
    near = np.minimum(np.abs(wanted - times[before]), np.abs(wanted - times[after])) <= _REACH
    between = (times[before] <= wanted) & (wanted <= times[after]) & (spans <= MAX_PAUSE)
    found[~(near | between)] = np.nan
    return matrices(found)
