"""From the heads' raw outputs to Gaussians. A raw output of zero gives the start value, and none passes a bound."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Gaussians, Views
from vggd_ns.geometry.rotations import rotate_quaternions
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import constant

RAW = 14
"""Raw values for each Gaussian: 3 of position, 3 of size, 4 of rotation, 1 of opacity and 3 of colour."""

Sizes = tuple[float, float, float]


@dataclass
class BoundsConfig:
    """What the raw outputs mean. They are stored with a model, whose weights hold only for these values."""

    depth: tuple[float, float] = (0.5, 200.0)
    """The least and greatest predicted depth, in metres."""
    pixel_shift: float = 4.0
    """Pixels that a pixel's Gaussian may move across its ray."""
    pixel_slide: float = 0.25
    """How far it may move along its ray, in log depth."""
    pixel_sizes: tuple[float, float, float] = (0.03, 0.45, 16.0)
    """Its least, first and greatest scale, in pixel footprints."""
    pixel_opacity_logit: float = 4.0
    """The logit of its first opacity."""
    voxel_offset: float = 2.0
    """Voxels that a voxel's Gaussian may move along each axis."""
    voxel_sizes: tuple[float, float, float] = (0.005, 0.08, 2.0)
    """Its least, first and greatest scale, in voxels."""
    voxel_opacity: float = 0.01
    """Its first opacity."""
    shell_distance: float = 400.0
    """Metres. Gaussians are sorted by camera z, so this is behind the farthest pixel's up to 50 degrees off axis."""
    shell_size: float = 0.7
    """The scale of the shell's Gaussians, over their spacing."""
    shell_opacity: float = 0.95
    """Their opacity."""
    color_margin: float = 0.01
    """A first colour stays this far from 0 and 1, where it would have no gradient."""

    def check(self) -> None:
        rising = {
            "depth": (0, *self.depth, math.inf),
            "pixel_shift": (0, self.pixel_shift, math.inf),
            "pixel_slide": (0, self.pixel_slide, 10),
            "pixel_sizes": (0, *self.pixel_sizes, math.inf),
            "pixel_opacity_logit": (-20, self.pixel_opacity_logit, 20),
            "voxel_offset": (0, self.voxel_offset, math.inf),
            "voxel_sizes": (0, *self.voxel_sizes, math.inf),
            "voxel_opacity": (0, self.voxel_opacity, 1),
            "shell_distance": (0, self.shell_distance, math.inf),
            "shell_size": (0, self.shell_size, math.inf),
            "shell_opacity": (0, self.shell_opacity, 1),
            "color_margin": (0, self.color_margin, 0.5),
        }
        for name, values in rising.items():
            if not all(lower < higher for lower, higher in zip(values, values[1:])):  # noqa: RUF007
                raise VggdError(f"The network's bounds.{name} must meet {' < '.join(map(str, values))}. Change it.")


@dataclass(frozen=True)
class Composer:
    """Everything here is float32."""

    bounds: BoundsConfig

    def depth(self, log_depth: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch"]:
        low, high = math.log(self.bounds.depth[0]), math.log(self.bounds.depth[1])
        return (low + F.softplus(log_depth - low, beta=4) - F.softplus(log_depth - high, beta=4)).exp()

    def pixels(
        self, raw: Float[Tensor, "view height width 14"], depth: Float[Tensor, "view height width"], views: Views
    ) -> Gaussians:
        """Everything is predicted in the camera's own axes, and in units of the pixel's footprint."""
        bounds, cameras = self.bounds, views.cameras
        shift, slide, rest = raw.split((2, 1, RAW - 3), dim=-1)
        with torch.autocast(raw.device.type, enabled=False):
            axes = cameras.rotations.float()
            focal = cameras.focal.float()[:, None, None]
            z = depth[..., None] * (bounds.pixel_slide * slide.tanh()).exp()
            on_plane = bounds.pixel_shift * (shift / bounds.pixel_shift).tanh() / focal
            directions = cameras.rays() + on_plane @ axes[:, None, :, :2].mT
            local = self._compose(
                rest,
                means=cameras.positions.float()[:, None, None] + z * directions,
                unit=z / focal.mean(-1, keepdim=True),
                sizes=bounds.pixel_sizes,
                opacity_logit=bounds.pixel_opacity_logit,
                colors=views.images.permute(0, 2, 3, 1),
            )
            quats = rotate_quaternions(axes, local.quats.view(len(axes), -1, 4)).flatten(0, 1)
        return replace(local, quats=quats, opacities=local.opacities * views.valid().flatten())

    def voxels(
        self,
        raw: Float[Tensor, "x y z gaussian 14"],
        centres: Float[Tensor, "x y z 3"],
        voxel_size: list[float],
        colors: Float[Tensor, "x y z 3"],
    ) -> Gaussians:
        bounds = self.bounds
        offset, rest = raw.split((3, RAW - 3), dim=-1)
        voxel = constant(voxel_size, raw)
        return self._compose(
            rest,
            means=centres[..., None, :] + bounds.voxel_offset * voxel * offset.tanh(),
            unit=voxel,
            sizes=bounds.voxel_sizes,
            opacity_logit=math.log(bounds.voxel_opacity / (1 - bounds.voxel_opacity)),
            colors=colors[..., None, :],
        )

    def shell(
        self, raw: Float[Tensor, "point 3"], means: Float[Tensor, "point 3"], colors: Float[Tensor, "point 3"]
    ) -> Gaussians:
        """Only the colours are predicted."""
        spacing = self.bounds.shell_distance * math.sqrt(4 * math.pi / len(means))
        return Gaussians(
            means=means,
            quats=_no_rotation(means).expand(len(means), 4),
            scales=torch.full_like(means, self.bounds.shell_size * spacing),
            opacities=torch.full_like(means[:, 0], self.bounds.shell_opacity),
            colors=self._tint(colors, raw),
        )

    def _compose(
        self,
        raw: Float[Tensor, "*batch 11"],
        means: Float[Tensor, "*batch 3"],
        unit: Tensor,
        sizes: Sizes,
        opacity_logit: float,
        colors: Tensor,
    ) -> Gaussians:
        size, turn, opacity, color = raw.split((3, 4, 1, 3), dim=-1)
        return Gaussians(
            means=means.flatten(0, -2),
            quats=F.normalize(turn + _no_rotation(turn), dim=-1).flatten(0, -2),
            scales=(unit * _bounded(size, *sizes)).flatten(0, -2),
            opacities=(opacity + opacity_logit).sigmoid().flatten(),
            colors=self._tint(colors, color).flatten(0, -2),
        )

    def _tint(self, colors: Tensor, raw: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
        margin = self.bounds.color_margin
        return torch.sigmoid(colors.clamp(margin, 1 - margin).logit() + raw)


def _no_rotation(like: Tensor) -> Float[Tensor, "4"]:
    return torch.eye(4, dtype=like.dtype, device=like.device)[0]


def _bounded(raw: Tensor, low: float, start: float, high: float) -> Tensor:
    """A positive value between two bounds that is `start` where `raw` is 0, and grows about like exp(raw) there."""
    span = math.log(high / low)
    share = math.log(start / low) / span
    bias = math.log(share / (1 - share))
    return low * (span * torch.sigmoid(raw / (span * share * (1 - share)) + bias)).exp()
