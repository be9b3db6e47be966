"""LiDAR surfels: discs through the accumulated returns, whose opacities come from the rays that ended or passed there.

Gaussians that were fitted to photos give ranges to some decimetres. So beams meet these in their place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Float64, Int64
from scipy.spatial import KDTree
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.geometry import Gaussians
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.lidar.sweeps import RecordedRays
from vggd_ns.reconstruction.lidar.wedges import Target, Wedge, for_each_wedge

Samples = Float[Tensor, "sample 5"]
"""x, y, z, the cell's side and intensity."""

_BITS = 20
"""Of each coordinate of a cell."""


@dataclass(frozen=True)
class LidarSurfels:
    sweeps: int = 48
    returns: int = 40_000
    """The most of a stretch's sweeps, and of a sweep's returns, that are read."""
    carving_returns: int = 10_000
    """The most of a sweep's rays that are cast."""
    cell: float = 0.2
    actor_cell: float = 0.1
    """Metres: the finest spacing."""
    angle: float = 0.012
    """Radians: the spacing further away."""
    share: float = 0.16
    max_growth: float = 2.0
    """For the file's size, the spacing grows by up to this factor, until surfels are that share of the Gaussians."""
    box_margin: float = 0.3
    neighbours: int = 8
    """Of a surfel, which give its plane."""
    scale: float = 0.5
    """In the distance to its fourth neighbour, and at most `max_scale` cells."""
    max_scale: float = 0.8
    thickness: float = 0.05
    """In its scale."""
    fill_range: float = 80.0
    fill_gap: float = 2.0
    """Opaque Gaussians within that many metres of the path fill in, where no surfel lies within so many cells."""
    fill_cells: float = 2.0
    """Their spacing, in cells."""
    tolerance: float = 0.3
    spreads: float = 4.0
    """A ray ended at a surfel if its return is within these metres and so many of the surfel's spread along it."""
    opacity_power: float = 2.0
    """Opacity is the share of rays that ended at it, to this power, since several surfels overlap."""
    min_opacity: float = 0.1

    def __call__(
        self, background: Node, actors: Sequence[Actor], frames: Sequence[Frame]
    ) -> tuple[Node | None, list[Actor]]:
        """All in the world. The background's surfels, or None without LiDAR, and the actors with theirs."""
        swept = [frame for frame in frames if frame.sweep is not None]
        chosen = np.unique(np.linspace(0, len(swept) - 1, min(self.sweeps, len(swept))).round().astype(int))
        sweeps = list(filter(None, (RecordedRays.of(swept[number], self.returns) for number in chosen)))
        if not sweeps:
            return None, list(actors)
        *on_actors, static = map(torch.cat, zip(*(sweep.by_node(actors, self.box_margin) for sweep in sweeps)))
        origin = background.gaussians.origin
        static[:, :3] -= origin
        path = KDTree(torch.stack([sweep.pose[:3, 3] - origin for sweep in sweeps]).numpy())

        samples = []
        for actor, returns in zip(actors, on_actors):
            body = _opaque(actor.select(actor.is_body))
            nearest = float(returns[:, 3].min()) if len(returns) else self.fill_range
            samples.append(self._samples(returns, body, torch.full_like(body.opacities, nearest), self.actor_cell))
        seen = _opaque(background)
        ranges = torch.from_numpy(path.query(seen.means.numpy(), distance_upper_bound=self.fill_range)[0]).float()
        samples.append(self._samples(static, seen[ranges.isfinite()], ranges[ranges.isfinite()], self.cell))

        budget = self.share * sum(len(node.gaussians) for node in (background, *actors))
        nodes = list(map(self._discs, self._within_budget(samples, budget)))
        nodes[-1] = replace(nodes[-1], gaussians=replace(nodes[-1].gaussians, origin=origin))
        targets = list(map(Target, nodes, [*(actor.track for actor in actors), None]))
        *carved, street = map(self._with_opacities, nodes, self._ray_counts(targets, sweeps))
        return street, [replace(actor, surfels=node) for actor, node in zip(actors, carved)]

    def _samples(self, returns: Float64[Tensor, "_ 5"], fill: Gaussians, ranges: Tensor, cell: float) -> Samples:
        """From rows of x, y, z, range and intensity, and from the Gaussians, at these ranges, that lie between them."""
        returns = returns.float()
        returns[:, 3] = (self.angle * returns[:, 3]).clamp(min=cell)
        samples = _thinned(returns, cell)

        sides = torch.maximum(self.angle * ranges, fill.scales.median(1).values / self.max_scale).clamp(min=cell)
        extra = _thinned(torch.column_stack([fill.means, self.fill_cells * sides, torch.zeros_like(sides)]), cell)
        if len(samples):
            gaps, nearest = map(torch.from_numpy, KDTree(samples[:, :3].numpy()).query(extra[:, :3].numpy(), eps=0.2))
            extra[:, 4] = samples[nearest, 4]
            extra = extra[gaps > self.fill_gap * torch.maximum(extra[:, 3], samples[nearest, 3])]
        return torch.cat([samples, extra])

    def _within_budget(self, samples: list[Samples], budget: float) -> list[Samples]:
        """All cells grow alike, up to `max_growth` times."""
        coarser, growth = samples, 1.0
        while sum(map(len, coarser)) > budget and (growth := 1.1 * growth) <= self.max_growth:
            coarser = [
                _thinned(part * torch.tensor([1, 1, 1, growth, 1]), growth * self.actor_cell) for part in samples
            ]
        return coarser

    def _discs(self, samples: Samples) -> Node:
        """Each lies in the plane of its neighbours, by principal components."""
        if len(samples) <= self.neighbours:
            return Node.of(Gaussians.empty())
        means = samples[:, :3].contiguous()
        gaps, rows = map(torch.from_numpy, KDTree(means.numpy()).query(means.numpy(), self.neighbours + 1))
        around = means[rows] - means[rows].mean(1, keepdim=True)
        x, y, z = torch.linalg.eigh(around.mT @ around).eigenvectors[:, :, 0].unbind(1)
        # The shortest turn from z to the normal, which stores in fewer bytes than any other.
        quats = torch.stack([1 + z.abs(), -y * (2 * (z > 0) - 1), x * (2 * (z > 0) - 1), torch.zeros_like(z)], dim=1)
        size = torch.minimum(self.scale * gaps[:, 4].float(), self.max_scale * samples[:, 3]).clamp(min=1e-3)
        scales = size[:, None] * torch.tensor([1, 1, self.thickness])
        quats = torch.nn.functional.normalize(quats, dim=1)
        gaussians = Gaussians(means, quats, scales, torch.ones_like(size), torch.zeros_like(means))
        return replace(Node.of(gaussians), intensity=samples[:, 4].contiguous())

    def _ray_counts(self, targets: Sequence[Target], sweeps: Sequence[RecordedRays]) -> list[np.ndarray]:
        """Free-space carving: for each surfel, the rays that ended at it, and those that went on through it."""
        counts = [np.zeros((2, len(target.intensity))) for target in targets]
        for sweep in sweeps:
            sweep = replace(sweep, points=sweep.points[: self.carving_returns])
            ranges = sweep.ranges.numpy()

            def tally(wedge: Wedge, ranges: np.ndarray = ranges) -> list[tuple[int, np.ndarray, np.ndarray]]:
                found = []
                for number, crossings in wedge.crossings(0, ranges.max() + 1):
                    rays, distances, spreads, weights, surfels = crossings.T
                    beyond = ranges[wedge.rows[rays.astype(int)]] - distances
                    tolerance = self.tolerance + self.spreads * spreads
                    outcomes = np.stack([np.abs(beyond) <= tolerance, beyond > tolerance])
                    found.append((number, surfels.astype(int), weights * outcomes))
                return found

            for found in for_each_wedge(tally, *sweep.as_cast(), targets):
                for number, surfels, weights in found:
                    for total, added in zip(counts[number], weights):
                        np.add.at(total, surfels, added)
        return counts

    def _with_opacities(self, node: Node, counts: Float[np.ndarray, "2 surfel"]) -> Node:
        """A surfel that no ray came to is opaque."""
        ended, passed = torch.from_numpy(counts).float()
        opacities = 0.95 * (1 - passed / (ended + passed + 0.3)) ** self.opacity_power
        return replace(node, gaussians=replace(node.gaussians, opacities=opacities)).select(
            opacities > self.min_opacity
        )


def _opaque(node: Node) -> Gaussians:
    return node.gaussians[node.gaussians.opacities > 0.5].to("cpu")


def _thinned(samples: Samples, finest: float) -> Samples:
    """The mean of each cell, whose sides are powers of two times the finest, and none where a finer one lies."""
    levels = (samples[:, 3] / finest).log2().round()
    kept = [samples[:0]]
    for level in levels.unique().tolist():
        own = samples[levels == level]
        keys, members = _keys(own, finest * 2**level).unique(return_inverse=True)
        means = own.new_zeros(len(keys), 5).index_add_(0, members, own) / members.bincount()[:, None]
        kept.append(means[~torch.isin(keys, _keys(torch.cat(kept), finest * 2**level))])
    return torch.cat(kept)


def _keys(samples: Samples, side: float) -> Int64[Tensor, " sample"]:
    x, y, z = ((samples[:, :3] / side).floor().long() & (2**_BITS - 1)).unbind(1)
    return (x << 2 * _BITS) | (y << _BITS) | z
