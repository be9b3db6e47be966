"""Gaussians on a grid around the car, which complete what no pixel shows."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Cuboid, Gaussians, Views
from vggd_ns.network.heads.base import Head
from vggd_ns.network.heads.composer import RAW, Composer
from vggd_ns.network.heads.deformable import ImageAttention, PlaneAttention
from vggd_ns.network.heads.lookup import CUES, look_up
from vggd_ns.network.heads.triplane import PLANES, Grid, Plane
from vggd_ns.network.heads.visibility import VisibilityCache, VisibleCells
from vggd_ns.network.layers import Maps, OutputLayer, Softplus, pluecker_rays
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.network.parts import Kinds
from vggd_ns.support.errors import VggdError


@dataclass
class VolumeHeadConfig:
    cuboid: Cuboid = field(default_factory=Cuboid)
    grid: tuple[int, int, int] = (192, 192, 16)
    """Voxels along x, y and z."""
    width: int = 128
    """Channels of the three planes."""
    heads: int = 8
    """Attention heads."""
    layers: int = 3
    """Each attends among the planes; all but the last also attend to the images."""
    plane_anchors: int = 16
    """Points along a cell's pillar at which it reads the other planes."""
    image_anchors: tuple[int, int, int] = (8, 16, 16)
    """Points along a pillar at which the top, side and front planes read the images."""
    image_stride: int = 4
    """The planes read the neck's features pooled over this many pixels."""
    gaussians_per_voxel: int = 3
    """Gaussians decoded from each voxel."""
    dropout: float = 0.1
    """In every layer."""
    lookup: bool = False
    """Also give each voxel the colour, features and depth seen towards it. A small head learns much sooner so."""
    kind: str = "triplane"
    """triplane, or your own class as module:name."""


class _Layer(nn.Module):
    def __init__(self, config: VolumeHeadConfig, grid: Grid, reads_images: bool, memory: MemoryConfig) -> None:
        super().__init__()
        width = config.width
        self.among_planes = PlaneAttention(grid, width, config.heads, config.plane_anchors, memory)
        self.into_images = ImageAttention(width, config.heads, config.image_anchors, memory) if reads_images else None
        self.dropout = nn.Dropout(config.dropout)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), self.dropout, nn.Linear(2 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 + reads_images))

    def _add(self, norm: int, planes: list[Plane], changes: list[Plane]) -> list[Plane]:
        return [self.norms[norm](plane + self.dropout(change)) for plane, change in zip(planes, changes)]

    def forward(
        self, planes: list[Plane], codes: list[Plane], images: Tensor, visible: list[VisibleCells]
    ) -> list[Plane]:
        planes = self._add(0, planes, self.among_planes([plane + code for plane, code in zip(planes, codes)]))
        if self.into_images is not None:
            planes = self._add(1, planes, self.into_images(planes, images, visible))
        return self._add(-1, planes, [self.mlp(plane) for plane in planes])


class VolumeHead(Head):
    config: VolumeHeadConfig

    def __init__(self, config: VolumeHeadConfig, channels: int, memory: MemoryConfig, composer: Composer) -> None:
        super().__init__(config, channels, memory, composer)
        self.grid = Grid(config.cuboid, config.grid)
        width = config.width
        if width % config.heads or min(config.grid) < 1 or min(self.grid.voxel_size) <= 0:
            raise VggdError(
                "The volume head needs a width that its heads divide, and a cuboid and grid with room in them."
            )
        self.visibility = VisibilityCache(self.grid, config.image_anchors, config.image_stride)
        self.seeds = nn.ModuleList(nn.Conv2d(channels, width, 3, padding=1) for _ in PLANES)
        self.cells = nn.ParameterList(0.02 * torch.randn(*self.grid.shape(plane), width) for plane in range(3))
        code_widths = (width * 3 // 8, width * 3 // 8, width - 2 * (width * 3 // 8))
        self.codes = nn.ParameterList(0.1 * torch.randn(shape) for shape in zip(config.grid, code_widths))
        self.embed = nn.Linear(channels + 6, width)
        self.layers = nn.ModuleList(
            _Layer(config, self.grid, number < config.layers - 1, memory) for number in range(config.layers)
        )
        self.lookup = nn.Linear(channels + CUES, width) if config.lookup else None
        self.decoder = nn.Sequential(
            nn.Linear(width, 2 * width),
            Softplus(),
            nn.Linear(2 * width, width),
            OutputLayer(width, RAW * config.gaussians_per_voxel),
        )

    def forward(
        self,
        features: Maps,
        depth: Float[Tensor, "view height width"],
        views: Views,
        visible: list[VisibleCells] | None = None,
    ) -> Gaussians:
        """With the `visible` cells given, there is no host sync, and every shape is static."""
        if visible is None:
            visible = self.visibility.get(views.cameras, depth.device, padded=False)
        planes = self._planes(features, depth.detach(), views, visible)
        top, side, front = (plane.to(features.dtype) for plane in planes)
        centres = self.grid.centres(depth.device)
        colors = torch.full_like(centres, 0.5)
        extras = []
        if self.lookup is not None:
            found = look_up(centres.flatten(0, 2), views, depth, features, blur=2 * self.config.image_stride)
            colors = found.colors.view_as(centres)
            extras.append(self.lookup(found.features).unflatten(0, self.config.grid))

        def decode(top: Plane, side: Plane, *extras: Tensor) -> Tensor:
            voxels = top[:, :, None] + side[:, None] + front
            for extra in extras:
                voxels = voxels + extra
            return self.decoder(voxels)

        slabs = self.memory.voxels_at_once // math.prod(self.config.grid[1:])
        raw = self.memory.in_pieces(decode, top, side, *extras, size=slabs).unflatten(-1, (-1, RAW))
        return self.composer.voxels(raw, centres, self.grid.voxel_size, colors)

    def _planes(
        self, features: Maps, depth: Float[Tensor, "view height width"], views: Views, visible: list[VisibleCells]
    ) -> list[Plane]:
        points = views.cameras.unproject(depth.masked_fill(~views.valid(), torch.inf)).flatten(0, 2)
        seeded = self.grid.scatter(points, features.permute(0, 2, 3, 1).flatten(0, 2))
        # The batch axis comes first, so that its stride says channels-last. torch.compile's backward pass needs that.
        planes = [
            cells + seed(plane[None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(0)
            for cells, seed, plane in zip(self.cells, self.seeds, seeded)
        ]
        small = self.visibility.pooled(views.cameras)
        pooled = F.adaptive_avg_pool2d(features, small.size).permute(0, 2, 3, 1)
        images = self.embed(torch.cat([pooled, pluecker_rays(small)], dim=-1))
        codes = self._position_codes()
        for layer in self.layers:  # A GPU has room for their activations, and recomputing it is slow.
            arguments = (planes, codes, images, visible)
            planes = layer(*arguments) if features.is_cuda else self.memory.run(layer, *arguments)
        return planes

    def _position_codes(self) -> list[Plane]:
        """Each axis owns some of the channels; a plane has zeros in those of the axis that it lacks."""
        axes = torch.block_diag(*self.codes).split(list(self.config.grid))
        return [axes[row][:, None] + axes[column] for row, column in PLANES]


VOLUME_KINDS = Kinds("volume head", Head, {"triplane": VolumeHead})
