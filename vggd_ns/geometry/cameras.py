"""Pinhole cameras."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry.rotations import invert
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload, upload_like

MAX_SIDE = 16_384


class Cameras:
    """Pinhole cameras that share an image size.

    Poses are camera-to-world, in metres, with OpenCV axes (x right, y down, z forward). Intrinsics are in pixels, with
    pixel centres at +0.5. Both are held in float64, so that map coordinates lose nothing. Tensors, arrays and nested
    lists are accepted, and one 3 x 3 matrix may serve all views.
    """

    intrinsics: Float[Tensor, "view 3 3"]
    camera_to_world: Float[Tensor, "view 4 4"]
    height: int
    width: int

    def __init__(self, intrinsics: Any, camera_to_world: Any, height: int, width: int) -> None:
        if not all(1 <= side <= MAX_SIDE and side == int(side) for side in (height, width)):
            raise VggdError(f"Image sides must be whole numbers from 1 to {MAX_SIDE}, not {height} x {width}.")
        self.height, self.width = int(height), int(width)
        self.camera_to_world = _matrices(camera_to_world, 4, "camera_to_world")
        intrinsics = _matrices(intrinsics, 3, "intrinsics").to(self.device)
        if len(intrinsics) not in (1, len(self)):
            raise VggdError(f"Got {len(intrinsics)} intrinsics for {len(self)} poses. Give one for each.")
        self.intrinsics = intrinsics.expand(len(self), 3, 3).contiguous()
        self._check()
        # Poses read from text are rounded. Times a map coordinate, that rounding would be metres.
        left, _, right = torch.linalg.svd(self.rotations)
        self.camera_to_world[:, :3, :3] = left @ right

    def _check(self) -> None:
        def refuse(bad: Tensor, problem: str) -> None:
            if bad.any():
                raise VggdError(f"Camera {int(bad.nonzero()[0, 0])} {problem}")

        pose, matrix = self.camera_to_world, self.intrinsics
        refuse(~pose.isfinite(), "has NaN or infinity in its pose. Drop the frame or mend the pose.")
        refuse(~matrix.isfinite(), "has NaN or infinity in its intrinsics. Mend the calibration.")
        refuse(
            (pose[:, 3] - pose.new_tensor([0, 0, 0, 1])).abs() > 1e-4,
            "has a pose whose last row is not 0 0 0 1. If the matrix is transposed, transpose it back.",
        )
        refuse(
            torch.linalg.det(self.rotations) < 0,
            "has a pose that is a reflection. To go from OpenGL to OpenCV axes, negate both the y and z columns.",
        )
        refuse(
            (self.rotations.mT @ self.rotations - torch.eye(3, device=self.device)).abs() > 1e-2,
            "has a pose that is scaled or sheared. Give a rotation, and a translation in metres.",
        )
        refuse(
            ((matrix[:, 2] - matrix.new_tensor([0, 0, 1])).abs() > 1e-6).any(-1)
            | (matrix[:, 0, 1].abs() + matrix[:, 1, 0].abs() > 1e-3 * matrix[:, 0, 0].abs()),
            "has intrinsics that are not [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]. Are they transposed, or skewed?",
        )
        refuse(self.focal <= 0, "has a focal length that is not positive. Give fx and fy in pixels.")
        if min(self.height, self.width) > 8:
            refuse(
                (self.principal_point.abs() <= 1).all(-1) & (self.focal < 10).all(-1),
                "has normalised intrinsics. Give pixels: multiply fx and cx by the width, fy and cy by the height.",
            )

    def with_(self, **changes: Any) -> "Cameras":
        """A copy with some fields replaced, unchecked: checks would be host syncs."""
        cameras = object.__new__(Cameras)  # torch.compile cannot trace `copy.copy` in torch 2.11.
        for name in ("intrinsics", "camera_to_world", "height", "width"):
            setattr(cameras, name, getattr(self, name))
        for name, value in changes.items():
            setattr(cameras, name, value)
        return cameras

    @staticmethod
    def cat(parts: Sequence["Cameras"]) -> "Cameras":
        if len({part.size for part in parts}) != 1:
            raise VggdError("Only cameras of one image size can be joined. Resize them first.")
        return parts[0].with_(
            intrinsics=torch.cat([part.intrinsics for part in parts]),
            camera_to_world=torch.cat([part.camera_to_world for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.camera_to_world)

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> "Cameras":
        if isinstance(index, list) and index:
            index = upload(torch.tensor(index), self.device)
        return self.with_(
            intrinsics=self.intrinsics[index].reshape(-1, 3, 3),
            camera_to_world=self.camera_to_world[index].reshape(-1, 4, 4),
        )

    def __repr__(self) -> str:
        return f"Cameras({len(self)} views of {self.height} x {self.width})"

    @property
    def device(self) -> torch.device:
        return self.camera_to_world.device

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def positions(self) -> Float[Tensor, "view 3"]:
        return self.camera_to_world[:, :3, 3]

    @property
    def rotations(self) -> Float[Tensor, "view 3 3"]:
        return self.camera_to_world[:, :3, :3]

    @property
    def focal(self) -> Float[Tensor, "view 2"]:
        return self.intrinsics.diagonal(dim1=1, dim2=2)[:, :2]

    @property
    def principal_point(self) -> Float[Tensor, "view 2"]:
        return self.intrinsics[:, :2, 2]

    @property
    def world_to_camera(self) -> Float[Tensor, "view 4 4"]:
        return invert(self.camera_to_world)

    def to(self, device: torch.device | str) -> "Cameras":
        return self.with_(
            intrinsics=upload(self.intrinsics, device), camera_to_world=upload(self.camera_to_world, device)
        )

    def resized(self, height: int, width: int) -> "Cameras":
        intrinsics = self.intrinsics.clone()
        intrinsics[:, 0] *= width / self.width
        intrinsics[:, 1] *= height / self.height
        return self.with_(intrinsics=intrinsics, height=height, width=width)

    def transformed(self, old_to_new: Float[Tensor, "4 4"]) -> "Cameras":
        """The same cameras, in another world frame."""
        return self.with_(camera_to_world=upload_like(old_to_new, self.camera_to_world) @ self.camera_to_world)

    def shifted(self, offset: Float[Tensor, "3"]) -> "Cameras":
        pose = self.camera_to_world.clone()
        pose[:, :3, 3] += upload_like(offset, pose)
        return self.with_(camera_to_world=pose)

    def rays(self) -> Float[Tensor, "view height width 3"]:
        """World directions through the pixel centres, scaled to a camera z of 1."""
        focal, centre, axes = self.focal.float(), self.principal_point.float(), self.rotations.float()
        x = (torch.arange(self.width, device=self.device) + 0.5 - centre[:, :1]) / focal[:, :1]
        y = (torch.arange(self.height, device=self.device) + 0.5 - centre[:, 1:]) / focal[:, 1:]
        right, down, forward = axes[:, None, None].unbind(-1)
        return x[:, None, :, None] * right + (y[:, :, None, None] * down + forward)

    def unproject(self, depth: Float[Tensor, "view height width"]) -> Float[Tensor, "view height width 3"]:
        cameras = self.to(depth.device)
        return cameras.positions.to(depth)[:, None, None] + depth[..., None] * cameras.rays()

    def project(
        self, points: Float[Tensor, "point 3"], nearest: float = 1e-5
    ) -> tuple[Float[Tensor, "view point 2"], Float[Tensor, "view point"]]:
        """Pixel positions (x, y) and camera z. Points nearer than `nearest` are placed as if at that depth."""
        cameras = self.to(points.device)
        with torch.autocast(points.device.type, enabled=False):
            local = (points - cameras.positions.to(points)[:, None]) @ cameras.rotations.to(points)
        on_plane = local[..., :2] / local[..., 2:].clamp(min=nearest)
        pixels = on_plane * cameras.focal.to(points)[:, None] + cameras.principal_point.to(points)[:, None]
        return pixels, local[..., 2]


def _matrices(values: Any, side: int, name: str) -> Float[Tensor, "view side side"]:
    if isinstance(values, Tensor):
        matrices = values.detach().to(torch.float64, copy=True)
    else:
        matrices = torch.from_numpy(np.array(values, dtype=np.float64))
    if matrices.ndim not in (2, 3) or matrices.shape[-2:] != (side, side) or not len(matrices):
        raise VggdError(f"{name} must have the shape (view, {side}, {side}), not {tuple(matrices.shape)}.")
    return matrices.reshape(-1, side, side)
