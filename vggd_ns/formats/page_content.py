"""What a web page shows. One frame's scene is a drive with one stretch, one layer and no path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from vggd_ns.formats.splats import Splats

Keyframes = Float[np.ndarray, "key 8"]
"""A rigid motion. Each row has seconds from the start, a position, and an xyzw quaternion of the last one's sign."""


@dataclass(frozen=True)
class Viewpoint:
    """A recorded camera. Its pose has OpenCV's axes."""

    name: str
    camera_to_world: list[list[float]]
    focal: tuple[float, float]
    principal_point: tuple[float, float]
    size: tuple[int, int]
    """Height and width."""
    gain: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """The camera's exposure: what the splats' red, green and blue are multiplied by in its view."""
    pose_error: tuple[float, ...] = (0.0,) * 6
    """From the true camera to this one: a small rotation vector and a translation."""


def poses_of(viewpoints: Sequence[Viewpoint]) -> Float[np.ndarray, "view 4 4"]:
    return np.array([viewpoint.camera_to_world for viewpoint in viewpoints], np.float64)


@dataclass(frozen=True, eq=False)
class PageStretch:
    """The page shows the one whose views are most like the user's."""

    views: Float[np.ndarray, "view 4 4"]
    knots: Sequence[Viewpoint]
    """Exposure and pose error are interpolated between them."""
    span: tuple[float, float] = (0.0, 0.0)
    """Seconds from the start."""


@dataclass(frozen=True, eq=False)
class Layer:
    """Gaussians that move and show together."""

    splats: Splats
    stretch: int | None = None
    """The one that it shows with. By default all."""
    is_sky: bool = False
    """It moves with the camera."""
    track: Keyframes | None = None
    """It shows from the first key to the last."""


@dataclass(frozen=True, eq=False)
class PageContent:
    layers: Sequence[Layer]
    stretches: Sequence[PageStretch]
    viewpoints: Sequence[Viewpoint]
    """Each has a button. They are where the car is at the start."""
    path: Keyframes | None = None
    """The car's."""

    @property
    def count(self) -> int:
        return sum(len(layer.splats) for layer in self.layers)

    def first_stretches(self, count: int) -> "PageContent":
        """The drive up to the end of so many."""
        assert self.path is not None
        end = self.stretches[count - 1].span[1]
        layers = [
            layer
            for layer in self.layers
            if (layer.stretch or 0) < count and (layer.track is None or layer.track[0, 0] <= end)
        ]
        path = self.path[: np.searchsorted(self.path[:, 0], end, "right")]
        return replace(self, layers=layers, stretches=self.stretches[:count], path=path)
