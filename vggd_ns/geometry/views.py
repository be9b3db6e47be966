"""Posed images, and the bins that training and evaluation read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry.cameras import Cameras
from vggd_ns.support.transfers import upload


@dataclass(frozen=True, eq=False)
class Views:
    """Images with their cameras, and whatever else is known of each pixel."""

    images: Float[Tensor, "view 3 height width"]
    cameras: Cameras
    masks: Bool[Tensor, "view height width"] | None = None
    """False on the car's own body."""
    depth: Float[Tensor, "view height width"] | None = None
    """The training reference, 0 where it has no value."""
    confidence: Float[Tensor, "view height width"] | None = None
    """The reference's weight, 0..1."""
    lidar: Float[Tensor, "view height width"] | None = None
    """Depth of LiDAR returns, 0 elsewhere."""
    disparity: Float[Tensor, "view height width"] | None = None
    """Relative disparity, the reference of PCC."""

    @staticmethod
    def cat(parts: Sequence["Views"]) -> "Views":
        """Join views. A map is kept only if every part has it; a part without a mask counts as unmasked."""
        if any(part.masks is not None for part in parts):
            parts = [replace(part, masks=part.valid()) for part in parts]
        maps = [part._maps() for part in parts]
        joined = {name: torch.cat([one[name] for one in maps]) for name in maps[0] if all(name in one for one in maps)}
        return Views(cameras=Cameras.cat([part.cameras for part in parts]), **joined)

    def _maps(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def map(self, function: Callable[[Tensor], Tensor], cameras: Cameras) -> "Views":
        return Views(cameras=cameras, **{name: function(value) for name, value in self._maps().items()})

    def valid(self) -> Bool[Tensor, "view height width"]:
        return torch.ones_like(self.images[:, 0], dtype=torch.bool) if self.masks is None else self.masks

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: slice | list[int]) -> "Views":
        chosen = upload(torch.tensor(index), self.images.device) if isinstance(index, list) and index else index
        return self.map(lambda tensor: tensor[chosen], self.cameras[index])

    def to(self, device: torch.device | str) -> "Views":
        return self.map(lambda tensor: upload(tensor, device), self.cameras.to(device))


@dataclass(frozen=True, eq=False)
class Bin:
    """Three frames of a drive, in the rig frame of the middle one, which is the network's input."""

    name: str
    start: Views
    context: Views
    end: Views
    sparse_depth: bool = False
    """Whether the depth reference is LiDAR, which never sees the sky."""

    @cached_property
    def novel(self) -> Views:
        """The start views, then the end views."""
        return Views.cat([self.start, self.end])

    @cached_property
    def target(self) -> Views:
        """The novel views, then the context's."""
        return Views.cat([self.start, self.end, self.context])

    def map(self, function: Callable[[Views], Views]) -> "Bin":
        return replace(self, start=function(self.start), context=function(self.context), end=function(self.end))

    def to(self, device: torch.device | str) -> "Bin":
        return self.map(lambda views: views.to(device))
