"""Fusion: the selected pixels of all keyframes become surfels of the background or of an actor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.actor import FLOOR, Actor
from vggd_ns.reconstruction.drive.fusion.infinity import InfinityTest, at_infinity
from vggd_ns.reconstruction.drive.fusion.keyviews import BoxSegmentation, KeyView
from vggd_ns.reconstruction.drive.fusion.selection import ViewSelection
from vggd_ns.reconstruction.drive.fusion.sky import SkyMap
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.view import NO_ACTOR
from vggd_ns.reconstruction.frame.quadtree import Quadtree, threshold_for
from vggd_ns.reconstruction.frame.surfels import from_tangents, surfels
from vggd_ns.reconstruction.maps import dilate, resize_mask
from vggd_ns.support.transfers import upload_like

_SHADOW_CELL = 0.25
"""Metres between the Gaussians of a shadow."""


@dataclass(frozen=True, eq=False)
class Fused:
    background: Node
    sky: Node
    actors: list[Actor]
    disparities: list[Float[Tensor, "row column"]]
    """Each view's, at a small size."""
    moved: list[Bool[Tensor, "row column"]]
    """For each view, where it shows something that moved and has no box."""


@dataclass(frozen=True)
class Fusion:
    segmentation: BoxSegmentation = BoxSegmentation()
    infinity: InfinityTest = InfinityTest()
    selection: ViewSelection = ViewSelection()
    density: float = 0.45
    """Gaussians for each selected pixel."""
    max_gaussians: int = 900_000
    scale: float = 0.6
    """Of a Gaussian, in the sides of its quadtree's cell."""
    opacity: float = 0.8
    skyline_contrast: float = 0.06
    """A far pixel whose colour differs by this from the sky's behind it is of the skyline."""
    shadow_opacity: float = 0.3
    """Of the black layer under a moving actor, which refinement then shapes."""

    def __call__(self, views: Sequence[KeyView], actors: Sequence[Actor], has_boxes: bool) -> Fused:
        views = self.infinity(views, self.selection.pixels)
        coarse = [view.downsampled(self.selection.pixels) for view in views]
        sky = SkyMap.of([view.rgbd for view in coarse])
        selected, moved = self.selection(coarse, actors, has_boxes)
        trees = [self._quadtree(view, dilate(mask, 1), sky) for view, mask in zip(views, selected)]
        pixels = int(torch.stack([tree.wanted[0].sum() for tree in trees]).sum())
        threshold = threshold_for(trees, min(round(self.density * pixels), self.max_gaussians))

        parts: dict[int, list[Gaussians]] = {NO_ACTOR: []} | {number: [] for number in range(len(actors))}
        for view, tree in zip(views, trees):
            gaussians, owners = self._surfels(view, tree, threshold)
            for owner in {NO_ACTOR, *owners.unique().tolist()}:
                part = gaussians[owners == owner]
                parts[owner].append(
                    part if owner == NO_ACTOR else part.transformed(invert(actors[owner].pose(view.time)))
                )
        background = Gaussians.cat(parts[NO_ACTOR])
        filled = [self._filled(actor, parts[number]).to(background.device) for number, actor in enumerate(actors)]
        return Fused(Node.of(background), sky.dome(), filled, [view.rgbd.disparity[0] for view in coarse], list(moved))

    def _quadtree(self, view: KeyView, selected: Bool[Tensor, "row column"], sky: SkyMap) -> Quadtree:
        rgbd, (photo,) = view.rgbd, view.rgbd.photos
        contrast = (rgbd.radiance[0] - sky.towards(rgbd.cameras.to(selected.device).rays()[0])).abs().amax(0)
        is_solid = dilate(~at_infinity(rgbd.disparity[0]) | (contrast > self.skyline_contrast), 1)
        size = photo.camera.size
        return Quadtree.of(
            photo.colors_at(size), photo.valid_at(size) & resize_mask(selected, size) & resize_mask(is_solid, size)
        )

    def _surfels(self, view: KeyView, tree: Quadtree, threshold: float) -> tuple[Gaussians, Int64[Tensor, " gaussian"]]:
        """With each one's actor."""
        rgbd, (photo,) = view.rgbd, view.rgbd.photos
        centres, sides = tree.leaves(threshold)
        photo_size, map_size = upload_like(torch.tensor([photo.camera.size[::-1], rgbd.size[::-1]]), centres)
        cells, zoom = Projection((2 * centres / photo_size - 1)[None], sides[None]), map_size / photo_size
        colors = cells.sample(photo.pixels[None])[0].T / (255 * rgbd.gains)
        first = torch.zeros(1, dtype=torch.long, device=centres.device)
        gaussians = surfels(rgbd, first, centres * zoom, self.scale * sides[:, None] * zoom, colors)
        gaussians = replace(gaussians, opacities=torch.full_like(sides, self.opacity))
        return gaussians, cells.sample(view.owners[None], "nearest")[0].long()

    def _filled(self, actor: Actor, parts: list[Gaussians]) -> Actor:
        if not parts:
            return actor
        return actor.with_node(Node.of(Gaussians.cat([*parts, self._shadow(actor).to(parts[0].device)])))

    def _shadow(self, actor: Actor) -> Gaussians:
        length, width, height = actor.size
        along, across = (
            torch.linspace(-side / 2, side / 2, round(side / _SHADOW_CELL) + 1) for side in (length, width)
        )
        means = torch.cartesian_prod(along, across, torch.tensor([(FLOOR - height) / 2]))
        x, y, _ = (self.scale * _SHADOW_CELL * torch.eye(3))[:, None].expand(3, len(means), 3)
        layer = from_tangents(means, x, y, torch.zeros_like(means))
        return replace(layer, opacities=torch.full_like(layer.opacities, self.shadow_opacity))
