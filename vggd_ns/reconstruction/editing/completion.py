"""The parts of an actor that no camera saw: from its other side, or else from a plain car's shape."""

from dataclasses import dataclass, replace

import torch
from scipy.spatial import KDTree

from vggd_ns.geometry import Gaussians
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.frame.surfels import GAPLESS_SCALE, from_tangents

Size = tuple[float, float, float]

_BODY = ((-0.45, -0.4, -0.38), (0.45, 0.4, 0.05))
_CABIN = ((-0.25, -0.33, 0.05), (0.12, 0.33, 0.36))
"""Two boxes that lie within most cars: their lowest and highest corners, in shares of the length, width and height."""
_GLASS = 0.4
"""The cabin's colour, as a share of the body's."""


@dataclass(frozen=True)
class Completion:
    gap: float = 0.15
    """Metres. A mirrored Gaussian is kept where the actor has none this near, nor within two of its own scales."""
    min_opacity: float = 0.2
    """Fainter Gaussians close no gap."""
    min_length: float = 2.5
    """Metres. A shorter actor is no car."""
    cell: float = 0.1
    """Metres between the Gaussians of the plain shape."""

    def __call__(self, seen: Node, size: Size) -> Node:
        """What is added counts as guessed."""
        gaussians = seen.gaussians
        means = gaussians.means * gaussians.means.new_tensor([1, -1, 1])
        quats = gaussians.quats * gaussians.quats.new_tensor([1, -1, 1, -1])
        mirror = Node(replace(gaussians, means=means, quats=quats), torch.ones_like(seen.guessed), seen.intensity)
        whole = self._filled(seen, mirror.select(~seen.guessed))
        return self._filled(whole, self._plain_car(seen, size)) if size[0] > self.min_length and len(means) else whole

    def _filled(self, node: Node, extra: Node) -> Node:
        solid = node.gaussians.means[node.gaussians.opacities > self.min_opacity]
        means, scales = extra.gaussians.means, extra.gaussians.scales
        gaps = torch.from_numpy(KDTree(solid.cpu().numpy()).query(means.cpu().numpy())[0]).to(means)
        return Node.cat([node, extra.select(gaps > (2 * scales.median(1).values).clamp(min=self.gap))])

    def _plain_car(self, seen: Node, size: Size) -> Node:
        """In the median colour and intensity of what was seen."""
        color, faces = seen.gaussians.colors.median(0).values.cpu(), []
        for corners, shade in ((_BODY, 1.0), (_CABIN, _GLASS)):
            low, high = torch.tensor(corners) * torch.tensor(size)
            steps = [torch.linspace(a, b, round((b - a) / self.cell) + 2) for a, b in zip(low.tolist(), high.tolist())]
            for axis in range(3):
                means = torch.cartesian_prod(*(line[[0, -1]] if n == axis else line for n, line in enumerate(steps)))
                tangents = (GAPLESS_SCALE * self.cell * torch.eye(3))[:, None].expand(3, len(means), 3)
                faces.append(
                    from_tangents(means, tangents[axis - 1], tangents[axis - 2], (shade * color).expand_as(means))
                )
        shape = Node.of(Gaussians.cat(faces).to(seen.gaussians.device), guessed=True)
        return replace(shape, intensity=shape.intensity + seen.intensity.median())
