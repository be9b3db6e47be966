"""Novel views through a lens with distortion: pinhole pictures are drawn, and resampled along the lens's rays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64, Shaped
from torch import Tensor

from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import rigid
from vggd_ns.reconstruction.ibr.renderer import NovelView
from vggd_ns.reconstruction.ibr.skyline import SkylineInpainting
from vggd_ns.support.transfers import upload

_FACES = torch.tensor(
    [
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
        [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
        [[-1, 0, 0], [0, 1, 0], [0, 0, -1]],
    ],
    dtype=torch.float32,
)
"""The rotations of a cube map's faces, the front one first."""
_WIDEST_PINHOLE = 1.75
"""A tangent: 60 degrees to each side. A lens that takes in more is drawn as a cube map."""
_MARGIN = 3
"""Pixels around a face, for its filters."""


@dataclass(frozen=True, eq=False)
class _Face:
    camera: Cameras
    """In the axes of the lens's camera."""
    pixels: Int64[Tensor, " pixel"]
    """Those of the photo that it gives."""
    grid: Float[Tensor, "1 pixel 2"]
    depth_scale: Float[Tensor, " pixel"]
    """From depth along the face's axis to depth along the lens's."""


@dataclass(frozen=True, eq=False)
class LensWarp:
    """From the pictures of `cameras` to the photo that a lens takes."""

    camera: Cameras
    faces: Sequence[_Face]
    covered: Bool[Tensor, "height width"]
    """False where the lens puts no ray."""

    @staticmethod
    def of(camera: Cameras, lens: Lens) -> "LensWarp":
        return LensWarp(camera, *_faces(lens, tuple(camera.intrinsics.flatten().tolist()), camera.size))

    @property
    def cameras(self) -> list[Cameras]:
        return [face.camera.transformed(self.camera.camera_to_world[0]) for face in self.faces]

    def gather(
        self, maps: Sequence[Shaped[Tensor, "*channel row column"]], mode: str = "nearest"
    ) -> Float[Tensor, "*channel height width"]:
        """From one map for each of `cameras`. 0 where the photo is not `covered`."""
        device = maps[0].device
        photo = torch.zeros(*maps[0].shape[:-2], self.covered.numel(), device=device)
        for face, values in zip(self.faces, maps, strict=True):
            grid = upload(face.grid, device)
            photo[..., upload(face.pixels, device)] = Projection(grid, grid[..., 0]).sample(values[None], mode)[0]
        return photo.unflatten(-1, self.camera.size)

    def depth(self, maps: Sequence[Float[Tensor, "row column"]]) -> Float[Tensor, "height width"]:
        """Along the lens's axis, and so negative more than 90 degrees from it."""
        scales = torch.zeros(self.covered.numel())
        for face in self.faces:
            scales[face.pixels] = face.depth_scale
        return self.gather(maps) * upload(scales.view(self.camera.size), maps[0].device)


def through_lens(
    draw: Callable[[Cameras], NovelView], camera: Cameras, lens: Lens | None, inpainting: SkylineInpainting
) -> NovelView:
    """`draw` may be called for several pinhole cameras, and should give them one exposure. The world's z is up."""
    if lens is None:
        return draw(camera)
    warp = LensWarp.of(camera, lens)
    views = [draw(face) for face in warp.cameras]
    rgb = warp.gather([view.rgb for view in views], "bicubic").clamp(0, 1)
    unseen = warp.gather([~view.unseen for view in views]) == 0
    if len(views) > 1:  # A face may have seen nothing, so holes are filled across the faces.
        rays = warp.gather([upload(face.rays()[0], rgb.device).permute(2, 0, 1) for face in warp.cameras])
        depth = warp.gather([view.depth for view in views])
        rgb = inpainting(rgb, ~unseen, depth, rays) * upload(warp.covered, rgb.device)
    damaged = (warp.gather([view.flagged for view in views]) > 0) & ~unseen
    return NovelView(rgb, warp.depth([view.depth for view in views]), unseen, damaged)


@lru_cache(maxsize=16)
def _faces(
    lens: Lens, intrinsics: tuple[float, ...], size: tuple[int, int]
) -> tuple[list[_Face], Bool[Tensor, "height width"]]:
    camera = Cameras(torch.tensor(intrinsics, dtype=torch.float64).view(3, 3), torch.eye(4), *size)
    rays = torch.from_numpy(lens.directions(camera)).view(-1, 3)
    covered = rays[:, 0].isfinite()
    is_narrow = bool((rays[covered, :2].abs() <= _WIDEST_PINHOLE * rays[covered, 2:]).all())
    rotations = _FACES[:1] if is_narrow else _FACES
    nearest = (rays @ rotations[:, :, 2].T).argmax(1)
    faces = []
    for number, rotation in enumerate(rotations):
        pixels = (covered & (nearest == number)).nonzero()[:, 0]
        if len(pixels):
            faces.append(_face(camera, rotation, pixels, rays[pixels]))
    return faces, covered.view(size)


def _face(
    camera: Cameras, rotation: Float[Tensor, "3 3"], pixels: Int64[Tensor, " pixel"], rays: Float[Tensor, "pixel 3"]
) -> _Face:
    """A pinhole with the lens's focal length, cropped to the rays."""
    local = rays @ rotation
    places = local[:, :2] / local[:, 2:] * camera.focal.float() + camera.principal_point.float()
    first = places.amin(0).floor() - _MARGIN
    sides = places.amax(0).ceil() + _MARGIN - first
    pinhole = camera.with_(
        intrinsics=camera.intrinsics - F.pad(first[:, None], (2, 0, 0, 1)),
        camera_to_world=rigid(rotation.double(), torch.zeros(3, dtype=torch.float64))[None],
        height=int(sides[1]),
        width=int(sides[0]),
    )
    return _Face(pinhole, pixels, (2 * (places - first) / sides - 1)[None], rays[:, 2] / local[:, 2])
