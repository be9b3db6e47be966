"""Spending a budget of Gaussians where the photos have detail: a quadtree whose worst cells split first."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.reconstruction.maps import Maps, resize

LEVELS = 3
"""The largest cell has a side of two to this power."""
_NOISE = (1 / 255) ** 2
"""A cell whose mean squared error is under this never splits."""


@dataclass(frozen=True, eq=False)
class Quadtree:
    """One photo's. The lists go by level, from single pixels up."""

    wanted: list[Bool[Tensor, "row column"]]
    errors: list[Maps]
    """The squared error of drawing each cell with one Gaussian. A cell's is at least its children's."""

    @staticmethod
    def of(colors: Float[Tensor, "3 height width"], wanted: Bool[Tensor, "height width"]) -> "Quadtree":
        error = torch.zeros_like(colors[0])
        tree = Quadtree([wanted], [error])
        for level in range(LEVELS):
            coarse = halved(colors)
            doubled = resize(coarse, tuple(2 * side for side in coarse.shape[1:]))
            lost = (colors - doubled[:, : colors.shape[1], : colors.shape[2]]).square().mean(0)
            error = 4 * halved((error + 4**level * (lost - _NOISE).relu()) * tree.wanted[-1])
            tree.wanted.append(halved(tree.wanted[-1].float()) > 0)
            tree.errors.append(error)
            colors = coarse
        return tree

    def leaves(self, threshold: float) -> tuple[Float[Tensor, "cell 2"], Float[Tensor, " cell"]]:
        """The centres (x, y) and sides of the cells that are left when all with a larger error split."""
        centres, sides = [], []
        reached = torch.ones_like(self.wanted[-1])
        for level in reversed(range(LEVELS + 1)):
            rows, columns = self.wanted[level].shape
            reached = reached[:rows, :columns] & self.wanted[level]
            split = reached & (self.errors[level] > threshold)
            cells = (reached & ~split).nonzero()
            centres.append((cells.flip(1) + 0.5) * 2**level)
            sides.append(torch.full_like(centres[-1][:, 0], 2**level))
            if level:
                reached = split.repeat_interleave(2, 0).repeat_interleave(2, 1)
        return torch.cat(centres), torch.cat(sides)


def halved(maps: Maps) -> Maps:
    """The means of 2 x 2 cells. An odd last row or column stands for itself."""
    for axis in (-2, -1):
        if maps.shape[axis] % 2:
            maps = torch.cat([maps, maps.narrow(axis, -1, 1)], axis)
        maps = torch.add(*maps.unflatten(axis, (-1, 2)).unbind(axis))
    return maps / 4


def threshold_for(trees: Sequence[Quadtree], budget: int) -> float:
    """The least error at which cells may split, if all trees together are to have no more leaves than `budget`."""
    roots = torch.stack([tree.wanted[-1].sum() for tree in trees]).sum()
    splits = max(budget - int(roots), 0) // 3
    errors = torch.cat([error.flatten() for tree in trees for error in tree.errors[1:]])
    errors = errors[errors > 0]
    return 0.0 if len(errors) <= splits else float(errors.kthvalue(len(errors) - splits).values)
