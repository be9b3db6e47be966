"""What a backbone gives to the neck."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

Images = Float[Tensor, "view 3 height width"]
Levels = list[Float[Tensor, "view patch channel"]]


@dataclass(frozen=True)
class Tokens:
    """Four levels for each path of the neck."""

    geometry: list[Float[Tensor, "view row column channel"]]
    appearance: list[Float[Tensor, "view row column channel"]]

    def chunk(self, frames: int) -> list["Tokens"]:
        """Each frame's, where the views of several follow each other."""
        views = len(self.geometry[0]) // frames
        parts = (slice(frame * views, (frame + 1) * views) for frame in range(frames))
        return [Tokens([t[part] for t in self.geometry], [t[part] for t in self.appearance]) for part in parts]


class Backbone(nn.Module):
    """A frozen image encoder. A subclass sets the two widths, and writes `load` and `levels`."""

    geometry_width: int
    appearance_width: int
    patch: int = 14
    """Pixels along a token's side."""
    fingerprint: str = ""
    """A checksum of the weights. If `load` sets none, it is taken from the state dict."""

    @classmethod
    def load(cls, weights: str, dtype: torch.dtype) -> "Backbone":
        """On the CPU. It will run under autocast to `dtype`, so casting its matrices only saves memory and time."""
        raise NotImplementedError

    def levels(self, images: Images) -> tuple[Levels, Levels]:
        """Four levels of tokens, row by row, for the geometry path, and four for the appearance path.

        The images are in 0..1, and their sides are multiples of `patch`.
        """
        raise NotImplementedError

    def batched_levels(self, images: Images, frames: int) -> tuple[Levels, Levels]:
        """`levels` of several frames, whose views follow each other. No frame may inform another."""
        if frames == 1:
            return self.levels(images)
        geometry, appearance = zip(*(self.levels(frame) for frame in images.chunk(frames)))
        return [torch.cat(level) for level in zip(*geometry)], [torch.cat(level) for level in zip(*appearance)]

    @classmethod
    def depth_head(cls, weights: str) -> dict[str, Tensor]:
        """The state of a DPT head like VGGT's, if there is one from which the geometry path can start."""
        return {}

    def forward(self, images: Images, zoom: float, frames: int = 1) -> Tokens:
        rows, columns = (max(round(side * zoom / self.patch), 1) for side in images.shape[-2:])
        size = (rows * self.patch, columns * self.patch)
        resized = F.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1)
        geometry, appearance = self.batched_levels(resized, frames)
        return Tokens(
            geometry=[level.unflatten(1, (rows, columns)) for level in geometry],
            appearance=[level.unflatten(1, (rows, columns)) for level in appearance],
        )

    def train(self, mode: bool = True) -> "Backbone":
        """Frozen also means no dropout and no running statistics."""
        return super().train(False)
