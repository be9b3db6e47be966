"""3D Gaussians."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.formats.ply import encode_ply
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic

MIN_ALPHA = 1 / 255
"""Renderers skip whatever is fainter than this."""

Part = Literal["all", "pixel", "volume"]

_SH_DC = 0.28209479177387814


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Activated float32 values, named as in gsplat. Means are relative to `origin`."""

    means: Float[Tensor, "gaussian 3"]
    quats: Float[Tensor, "gaussian 4"]
    scales: Float[Tensor, "gaussian 3"]
    opacities: Float[Tensor, " gaussian"]
    colors: Float[Tensor, "gaussian 3"]
    origin: Float[Tensor, "3"] = field(default_factory=lambda: torch.zeros(3, dtype=torch.float64))
    """Float64. Zero unless the cameras are over 10 km from the world's origin."""

    def __post_init__(self) -> None:
        n, shapes = len(self.means), [tuple(tensor.shape) for tensor in self.tensors]
        if shapes != [(n, 3), (n, 4), (n, 3), (n,), (n, 3)]:
            raise VggdError(f"Gaussians need the shapes (N, 3), (N, 4), (N, 3), (N,), (N, 3), not {shapes}.")

    @staticmethod
    def cat(parts: Sequence["Gaussians"]) -> "Gaussians":
        origin = parts[0].origin
        if len(parts) == 1:
            return parts[0]
        aligned = [
            part
            if part.origin.equal(origin)
            else replace(part, means=part.means + (part.origin - origin).to(part.means))
            for part in parts
        ]
        means, quats, scales, opacities, colors = (torch.cat(group) for group in zip(*(p.tensors for p in aligned)))
        return Gaussians(means, quats, scales, opacities, colors, origin)

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        return self.means, self.quats, self.scales, self.opacities, self.colors

    @property
    def device(self) -> torch.device:
        return self.means.device

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, index: slice | Tensor) -> "Gaussians":
        return self.map(lambda tensor: tensor[index])

    def map(self, function: Callable[[Tensor], Tensor]) -> "Gaussians":
        means, quats, scales, opacities, colors = map(function, self.tensors)
        return Gaussians(means, quats, scales, opacities, colors, self.origin)

    def to(self, device: torch.device | str) -> "Gaussians":
        return self.map(lambda tensor: tensor.to(device))

    def can_show(self) -> Bool[Tensor, " gaussian"]:
        total = self.means.sum(-1) + self.quats.sum(-1) + self.scales.sum(-1)
        return (self.opacities >= MIN_ALPHA) & total.isfinite()

    def unactivated(self) -> "Gaussians":
        """The values as 3DGS stores them: log scales, logit opacities, colours as the constant harmonic."""
        return replace(
            self,
            quats=torch.nn.functional.normalize(self.quats, dim=-1),
            scales=self.scales.abs().clamp(min=1e-12).log(),
            opacities=self.opacities.logit(eps=1e-6),
            colors=(self.colors - 0.5) / _SH_DC,
        )

    def save_ply(self, path: str | Path) -> None:
        """Write a standard 3DGS PLY, without the Gaussians that cannot show."""
        stored = self[self.can_show()].unactivated().map(lambda tensor: tensor.detach().float().cpu())
        with atomic(Path(path)) as temporary:
            temporary.write_bytes(encode_ply(*stored.tensors, origin=self.origin.tolist()))


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """What the network makes of one frame, in the rig frame."""

    depth: Float[Tensor, "view height width"]
    """The geometry path's depth."""
    pixel: Gaussians
    """One for each pixel, by view, row and column. A masked pixel's has no opacity."""
    volume: Gaussians | None
    shell: Gaussians | None
    features: Float[Tensor, "view channel height width"]
    """The neck's, without gradient."""

    def gaussians(self, part: Part = "all") -> Gaussians:
        parts = {"all": [self.pixel, self.volume, self.shell], "pixel": [self.pixel], "volume": [self.volume]}[part]
        return Gaussians.cat([own for own in parts if own is not None] or [self.pixel[:0]])

    def map(self, function: Callable[[Tensor], Tensor]) -> "Reconstruction":
        volume, shell = (None if part is None else part.map(function) for part in (self.volume, self.shell))
        return Reconstruction(function(self.depth), self.pixel.map(function), volume, shell, self.features)
