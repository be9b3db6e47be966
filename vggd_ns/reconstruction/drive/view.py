"""Drawing a drive's scene: the street and its actors, over the sky."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.stretch import SKY_DISTANCE, Stretch
from vggd_ns.reconstruction.maps import resize
from vggd_ns.rendering import Render, render
from vggd_ns.support.transfers import upload_like

NO_ACTOR = -1
_SKY_SHRINK = 4
"""The sky's Gaussians are many pixels wide, so it is drawn this many times smaller."""


def render_sky(sky: Gaussians, camera: Cameras) -> Float[Tensor, "3 height width"]:
    small = camera.resized(*(-(-side // _SKY_SHRINK) for side in camera.size))
    return resize(render(sky, small.shifted(-camera.positions[0])).rgb[0], camera.size)


@dataclass(frozen=True, eq=False)
class PlacedActor:
    """An actor at one moment."""

    number: int
    node: Node
    """In the world."""
    is_body: Bool[Tensor, " gaussian"]
    """False for its shadow, and for the road at its wheels."""


@dataclass(frozen=True, eq=False)
class StretchView:
    """One camera's picture of one stretch. Each map is drawn when it is first asked for."""

    stretch: Stretch
    actors: Sequence[PlacedActor]
    logged_camera: Cameras

    @cached_property
    def camera(self) -> Cameras:
        return self.stretch.calibration.corrected(self.logged_camera)

    @cached_property
    def street(self) -> Node:
        return Node.cat([self.stretch.background, *(actor.node for actor in self.actors)])

    @cached_property
    def drawn(self) -> Render:
        return render(self.street.gaussians, self.camera)

    def rgb(self) -> Float[Tensor, "3 height width"]:
        gain = upload_like(self.stretch.calibration.exposure.gains_for(self.logged_camera)[0], self.drawn.rgb)
        sky = render_sky(self.stretch.sky.gaussians, self.camera)
        return (gain[:, None, None] * (self.drawn.rgb[0] + (1 - self.drawn.alpha) * sky)).clamp(0, 1)

    @cached_property
    def shares(self) -> Float[Tensor, "3 height width"]:
        """How much of each pixel is guessed, and how much is an actor's body."""
        is_body = [torch.zeros_like(self.stretch.background.guessed), *(actor.is_body for actor in self.actors)]
        return render(_flagged(self.street.gaussians, self.street.guessed, torch.cat(is_body)), self.camera).rgb[0]

    def guessed(self) -> Float[Tensor, "height width"]:
        sky = self.stretch.sky
        return (
            self.shares[0]
            + (1 - self.drawn.alpha[0]) * render_sky(_flagged(sky.gaussians, sky.guessed), self.camera)[0]
        )

    def instances(self) -> Int64[Tensor, "height width"]:
        """The actors alone are drawn with three bits of their numbers at a time, and each bit goes to the majority."""
        found = torch.zeros(self.camera.size, dtype=torch.long, device=self.street.guessed.device)
        if not self.actors:
            return found + NO_ACTOR
        bodies = Gaussians.cat([actor.node.gaussians for actor in self.actors])
        bodies = replace(bodies, opacities=bodies.opacities * torch.cat([actor.is_body for actor in self.actors]))
        places = torch.cat([found.new_full((len(actor.is_body),), place) for place, actor in enumerate(self.actors)])
        for first in range(0, (len(self.actors) - 1).bit_length(), 3):
            drawn = render(_flagged(bodies, *((places >> (first + bit)) & 1 for bit in range(3))), self.camera)
            for bit in range(3):
                found += (2 * drawn.rgb[0, bit] > drawn.alpha[0]).long() << (first + bit)
        numbers = upload_like(torch.tensor([actor.number for actor in self.actors]), found)
        return torch.where(self.shares[1] > 0.5, numbers[found.clamp(max=len(numbers) - 1)], NO_ACTOR)


def _flagged(gaussians: Gaussians, *flags: Tensor) -> Gaussians:
    """With up to three flags in place of the colours."""
    channels = [*flags, *[torch.zeros_like(flags[0])] * (3 - len(flags))]
    return replace(gaussians, colors=torch.stack(channels, dim=1).float())


class DriveView:
    """Pictures of a drive's scene. `unseen` and `instances` are drawn when they are first asked for."""

    rgb: Float[Tensor, "view 3 height width"]
    """In each camera's exposure, from 0 to 1."""
    depth: Float[Tensor, "view height width"]
    """Camera z, in metres. It is 4,000 in the sky."""
    alpha: Float[Tensor, "view height width"]
    """How much of the sky is covered."""
    tracks: list[str]
    """The actors' names, by their numbers in `instances`."""

    def __init__(self, blends: Sequence[Sequence[tuple[StretchView, float]]], tracks: list[str]) -> None:
        self._blends, self.tracks = blends, tracks
        self.rgb = torch.stack([sum(weight * view.rgb() for view, weight in blend) for blend in blends])  # pyright: ignore
        self.alpha = torch.cat([blend[0][0].drawn.alpha for blend in blends])
        depth = torch.cat([blend[0][0].drawn.depth for blend in blends])
        self.depth = torch.where(self.alpha > 0.5, depth / self.alpha, SKY_DISTANCE)

    @cached_property
    def unseen(self) -> Bool[Tensor, "view height width"]:
        """True where no frame saw what a pixel shows."""
        return torch.stack([blend[0][0].guessed() for blend in self._blends]) > 0.5

    @cached_property
    def instances(self) -> Int64[Tensor, "view height width"]:
        """Each pixel's place in `tracks`, or -1."""
        return torch.stack([blend[0][0].instances() for blend in self._blends])

    def __repr__(self) -> str:
        views, height, width = self.alpha.shape
        return f"DriveView({views} {'view' if views == 1 else 'views'} of {height} x {width} on {self.rgb.device})"

    def _repr_png_(self) -> bytes:
        return Render(self.rgb, self.depth, self.alpha)._repr_png_()
