"""Quaternions, always wxyz."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.support.transfers import upload_like


def quaternion_to_matrix(quaternions: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch 3 3"]:
    w, x, y, z = F.normalize(quaternions, dim=-1).unbind(-1)
    rows = (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )
    return torch.stack([torch.stack(row, dim=-1) for row in rows], dim=-2)


def matrix_to_quaternion(matrices: Float[Tensor, "*batch 3 3"]) -> Float[Tensor, "*batch 4"]:
    """Each row of 4 q q^T is a multiple of q; the row with the largest diagonal entry is the best conditioned."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = matrices.flatten(-2).unbind(-1)
    rows = (
        (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    )
    best, largest = torch.stack(rows[0]), rows[0][0]
    for number in (1, 2, 3):  # On a CPU this is several times as fast as argmax and gather.
        best = torch.where(rows[number][number] > largest, torch.stack(rows[number]), best)
        largest = torch.maximum(largest, rows[number][number])
    return (best * best.square().sum(0).rsqrt()).movedim(0, -1).contiguous()


def rotate_quaternions(
    rotation: Float[Tensor, "*batch 3 3"], quaternions: Float[Tensor, "*batch gaussian 4"]
) -> Float[Tensor, "*batch gaussian 4"]:
    """Apply `rotation` after each quaternion's own."""
    w, x, y, z = upload_like(matrix_to_quaternion(rotation), quaternions).unbind(-1)
    rows = ((w, x, y, z), (-x, w, z, -y), (-y, -z, w, x), (-z, y, -x, w))
    return quaternions @ torch.stack([torch.stack(row, dim=-1) for row in rows], dim=-2)


def rigid(rotation: Float[Tensor, "*batch 3 3"], translation: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 4 4"]:
    pose = rotation.new_zeros(*rotation.shape[:-2], 4, 4)
    pose[..., :3, :3] = rotation
    pose[..., :3, 3] = translation
    pose[..., 3, 3].fill_(1)
    return pose


def invert(pose: Float[Tensor, "*batch 4 4"]) -> Float[Tensor, "*batch 4 4"]:
    rotation = pose[..., :3, :3].mT
    return rigid(rotation, -(rotation @ pose[..., :3, 3:]).squeeze(-1))


def transformed_points(pose: Float[Tensor, "4 4"], points: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
    return points @ pose[:3, :3].T + pose[:3, 3]
