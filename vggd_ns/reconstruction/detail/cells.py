"""Spending a budget of Gaussians where the photos have detail: a quadtree whose worst cells split first."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.reconstruction.detail.maps import Map, Maps, scaled

LEVELS = 3
"""The largest cell has a side of two to this power."""
_NOISE = (1 / 255) ** 2
"""A cell whose mean squared error is under this never splits."""


@dataclass(frozen=True, eq=False)
class Quadtree:
    """One photo's. The lists go by level, from single pixels up."""

    wanted: list[Bool[Tensor, "row column"]]
    errors: list[Map]
    """The squared error of drawing each cell with one Gaussian. A cell's is at least its children's."""

    @staticmethod
    def of(colors: Float[Tensor, "3 height width"], wanted: Bool[Tensor, "height width"], edges: Map) -> "Quadtree":
        """`edges` is an error to add to each pixel, where depth and not colour asks for small cells."""
        tree = Quadtree([wanted], [torch.zeros_like(edges)])
        error = edges
        for level in range(LEVELS):
            coarse = halved(colors)
            doubled = scaled(coarse, tuple(2 * side for side in coarse.shape[1:]))
            lost = (colors - doubled[:, : colors.shape[1], : colors.shape[2]]).square().mean(0)
            error = 4 * halved((error + 4**level * (lost - _NOISE).relu()) * tree.wanted[-1])
            tree.wanted.append(halved(tree.wanted[-1].float()) > 0)
            tree.errors.append(error)
            colors = coarse
        return tree

    def leaves(self, threshold: float) -> tuple[Float[Tensor, "cell 2"], Float[Tensor, " cell"]]:
        """The middles (x, y) and sides of the cells that are left when all with a larger error split."""
        middles, sides = [], []
        reached = torch.ones_like(self.wanted[-1])
        for level in reversed(range(LEVELS + 1)):
            rows, columns = self.wanted[level].shape
            reached = reached[:rows, :columns] & self.wanted[level]
            split = reached & (self.errors[level] > threshold)
            cells = (reached & ~split).nonzero()
            middles.append((cells.flip(1) + 0.5) * 2**level)
            sides.append(torch.full_like(middles[-1][:, 0], 2**level))
            if level:
                reached = split.repeat_interleave(2, 0).repeat_interleave(2, 1)
        return torch.cat(middles), torch.cat(sides)


def halved(maps: Maps) -> Maps:
    planes = maps.reshape(1, -1, *maps.shape[-2:])
    planes = F.avg_pool2d(planes, 2, ceil_mode=True)
    return planes.view(*maps.shape[:-2], *planes.shape[-2:])


def threshold_for(trees: Sequence[Quadtree], budget: int) -> float:
    """The least error at which cells may split, if all trees together are to have no more leaves than `budget`."""
    splits = max(budget - sum(int(tree.wanted[-1].sum()) for tree in trees), 0) // 3
    errors = torch.cat([error[error > 0] for tree in trees for error in tree.errors[1:]])
    return 0.0 if len(errors) <= splits else float(errors.kthvalue(len(errors) - splits).values)
