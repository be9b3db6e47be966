"""3D Gaussians."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.formats.page import Viewpoint, write_page
from vggd_ns.formats.ply import read_ply, write_ply
from vggd_ns.formats.splats import SH_DC, Splats
from vggd_ns.formats.spz import read_spz, write_spz
from vggd_ns.geometry.cameras import Cameras
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.paths import FACING_FORWARD
from vggd_ns.geometry.rotations import invert, rigid, rotate_quaternions, transformed_points
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic
from vggd_ns.support.transfers import upload_like

MIN_ALPHA = 1 / 255
"""Renderers skip whatever is fainter than this."""
FAR_FROM_ORIGIN = 10_000.0
"""Metres beyond which float32 means would be coarser than a millimetre."""

Part = Literal["all", "pixel", "volume"]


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
    viewpoints: tuple[tuple[str, Cameras], ...] = ()
    """The named cameras of `seen_by`."""
    exposure: Exposure | None = None
    """The gains that `render` applies to `colors`, so that each recorded camera gets its own photo back."""

    def __post_init__(self) -> None:
        n = len(self.means)
        shapes = [tuple(tensor.shape) for tensor in self.tensors]
        if shapes != [(n, 3), (n, 4), (n, 3), (n,), (n, 3)]:
            raise VggdError(f"Gaussians need the shapes (N, 3), (N, 4), (N, 3), (N,), (N, 3), not {shapes}.")

    @staticmethod
    def empty() -> "Gaussians":
        return Gaussians(torch.zeros(0, 3), torch.zeros(0, 4), torch.zeros(0, 3), torch.zeros(0), torch.zeros(0, 3))

    @staticmethod
    def cat(parts: Sequence["Gaussians"]) -> "Gaussians":
        origin = parts[0].origin
        if len(parts) == 1:
            return parts[0]
        if any(part.exposure is not parts[0].exposure for part in parts):
            parts = [part.baked() for part in parts]
        aligned = [
            part
            if part.origin.equal(origin)
            else replace(part, means=part.means + (part.origin - origin).to(part.means))
            for part in parts
        ]
        means, quats, scales, opacities, colors = (torch.cat(group) for group in zip(*(p.tensors for p in aligned)))
        return Gaussians(means, quats, scales, opacities, colors, origin, parts[0].viewpoints, parts[0].exposure)

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        return self.means, self.quats, self.scales, self.opacities, self.colors

    @property
    def device(self) -> torch.device:
        return self.means.device

    def __len__(self) -> int:
        return len(self.means)

    def __repr__(self) -> str:
        around = f", around {tuple(self.origin.tolist())}" if self.origin.any() else ""
        return f"Gaussians({len(self):,} on {self.device}{around})"

    def __getitem__(self, index: slice | Tensor) -> "Gaussians":
        return self.map(lambda tensor: tensor[index])

    def map(self, function: Callable[[Tensor], Tensor]) -> "Gaussians":
        means, quats, scales, opacities, colors = map(function, self.tensors)
        return Gaussians(means, quats, scales, opacities, colors, self.origin, self.viewpoints, self.exposure)

    def to(self, device: torch.device | str) -> "Gaussians":
        return self.map(lambda tensor: tensor.to(device))

    def can_show(self) -> Bool[Tensor, " gaussian"]:
        total = self.means.sum(-1) + self.quats.sum(-1) + self.scales.sum(-1)
        return (self.opacities >= MIN_ALPHA) & total.isfinite()

    def unactivated(self) -> "Gaussians":
        """The values as 3DGS stores them: log scales, logit opacities, colours as the constant harmonic."""
        return replace(
            self,
            quats=F.normalize(self.quats, dim=-1),
            scales=self.scales.abs().clamp(min=1e-12).log(),
            opacities=self.opacities.logit(eps=1e-6),
            colors=(self.colors - 0.5) / SH_DC,
        )

    def seen_by(self, cameras: Cameras | Sequence[Cameras], names: Sequence[str] | None = None) -> "Gaussians":
        """The same Gaussians, with the cameras at which their page opens. Both are in one world."""
        groups = [cameras] if isinstance(cameras, Cameras) else cameras
        singles = [group[view] for group in groups for view in range(len(group))]
        names = [f"Camera {view + 1}" for view in range(len(singles))] if names is None else names
        if len(names) != len(singles):
            raise VggdError(f"Got {len(names)} names for {len(singles)} cameras. Give one for each.")
        return replace(self, viewpoints=tuple(zip(map(str, names), singles)))

    def transformed(self, old_to_new: Float[Tensor, "4 4"]) -> "Gaussians":
        """The same Gaussians after a rigid motion, with their cameras."""
        pose = torch.as_tensor(old_to_new, dtype=torch.float64).cpu()
        rotation, position = pose[:3, :3], transformed_points(pose, self.origin.cpu())
        origin = position.round() if position.norm() > FAR_FROM_ORIGIN else torch.zeros_like(position)
        means = self.means.double()
        means = transformed_points(upload_like(rigid(rotation, position - origin), means), means)
        return replace(
            self,
            means=means.float(),
            quats=rotate_quaternions(rotation, self.quats),
            origin=origin,
            viewpoints=tuple((name, camera.transformed(pose)) for name, camera in self.viewpoints),
            exposure=self.exposure and self.exposure.transformed(pose),
        )

    def in_viewer_axes(self) -> "Gaussians":
        """From x forward and z up, as in a rig frame, to the axes that viewers assume of a PLY: y down, z forward."""
        return self.transformed(invert(FACING_FORWARD))

    def baked(self) -> "Gaussians":
        """For renderers that know no exposure: each Gaussian takes that of the cameras that look its way."""
        if self.exposure is None:
            return self
        offsets = self.means - upload_like(self.exposure.cameras.positions.mean(0) - self.origin, self.means)
        return replace(self, colors=self.colors * self.exposure.gains_towards(offsets), exposure=None)

    def save(
        self,
        path: str | Path,
        cameras: Cameras | Sequence[Cameras] | None = None,
        names: Sequence[str] | None = None,
        title: str | None = None,
    ) -> None:
        """Write a .ply, .spz or .html file, without the Gaussians that cannot show.

        A page has a button for each of `cameras`, by default those that the Gaussians were reconstructed from.
        Its `title` is by default the file's name.
        """
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in (".ply", ".spz", ".html"):
            raise VggdError(f"Cannot tell what to write to {path}. End its name in .ply, .spz or .html.")
        with atomic(path) as temporary:
            if suffix == ".html":
                seen = self if cameras is None else self.seen_by(cameras, names)
                splats = (seen if seen.viewpoints else seen.baked()).splats()
                write_page(temporary, splats, seen._page_viewpoints(), title or path.stem)
            else:
                (write_ply if suffix == ".ply" else write_spz)(temporary, self.baked().splats())

    def save_ply(self, path: str | Path) -> None:
        """Write a standard 3DGS PLY, whatever the name ends in."""
        with atomic(Path(path)) as temporary:
            write_ply(temporary, self.baked().splats())

    @staticmethod
    def load(path: str | Path) -> "Gaussians":
        """Read a .ply or .spz file, onto the CPU. Colours that change with the view are left out."""
        path = Path(path)
        read = {".ply": read_ply, ".spz": read_spz}.get(path.suffix.lower())
        if read is None:
            raise VggdError(f"Cannot load {path}. Give a .ply or .spz file.")
        try:
            splats = read(path)
        except OSError as error:
            raise VggdError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
        means, quats, log_scales, logits, harmonics = map(torch.from_numpy, splats.arrays)
        colors = (0.5 + SH_DC * harmonics).relu()
        origin = torch.from_numpy(splats.origin)
        return Gaussians(means, F.normalize(quats, dim=-1), log_scales.exp(), logits.sigmoid(), colors, origin)

    def splats(self) -> Splats:
        shown = self.can_show() & self.colors.isfinite().all(-1) & self.quats.any(-1)
        stored = self[shown].map(lambda tensor: tensor.detach().float()).unactivated().to("cpu")
        means, quats, log_scales, logits, harmonics = (tensor.numpy() for tensor in stored.tensors)
        return Splats(means, quats, log_scales, logits, harmonics, self.origin.cpu().numpy())

    def _page_viewpoints(self) -> list[Viewpoint]:
        return [
            Viewpoint(
                name,
                camera.shifted(-self.origin).camera_to_world[0].tolist(),
                tuple(camera.focal[0].tolist()),
                tuple(camera.principal_point[0].tolist()),
                camera.size,
                tuple(self.exposure.gains_for(camera)[0].tolist()) if self.exposure else (1, 1, 1),
            )
            for name, camera in self.viewpoints
        ]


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
        return Gaussians.cat([head for head in parts if head is not None] or [self.pixel[:0]])

    def map(self, function: Callable[[Tensor], Tensor]) -> "Reconstruction":
        volume, shell = (None if part is None else part.map(function) for part in (self.volume, self.shell))
        return Reconstruction(function(self.depth), self.pixel.map(function), volume, shell, self.features)
