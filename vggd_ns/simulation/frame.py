"""A simulated frame, which reads as a recorded one does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from jaxtyping import Bool, Float, Float64, Int64, UInt8
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras, Views
from vggd_ns.geometry.resizing import resized_views
from vggd_ns.simulation.pictures import Picture


@dataclass(frozen=True, eq=False)
class LidarReturns:
    """One row for each beam that met something."""

    points: Float64[Tensor, "point 3"]
    """In the world."""
    range: Float[Tensor, " point"]
    ring: Int64[Tensor, " point"]
    time: Float64[Tensor, " point"]
    """Seconds, as `frame.time` is."""
    actor: Int64[Tensor, " point"]
    """A place in the frame's `tracks`, or -1."""
    intensity: Float[Tensor, " point"]
    """From 0 to 255. It is 0 where the recording had none."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SimulatedFrame(Frame):
    """Each sensor is drawn when it is first read. As in a recorded frame, the maps are undistorted and on the host."""

    tracks: list[str]
    """The actors' names, by their numbers in `instances` and `returns.actor`."""
    draw: Callable[[Cameras, float, Lens | None], Picture]
    scan: Callable[[], LidarReturns] | None

    @cached_property
    def pictures(self) -> list[Picture]:
        """Each camera's maps as a pinhole takes them, on the scene's device."""
        return [self.draw(camera, shot.timestamp / 1e6, None) for shot, camera in zip(self.shots, self.cameras)]

    @cached_property
    def raw(self) -> list[Picture]:
        """The same through each camera's lens, with its distortion, as its file would hold them."""
        return [
            picture if shot.lens is None else self.draw(camera, shot.timestamp / 1e6, shot.lens)
            for shot, camera, picture in zip(self.shots, self.cameras, self.pictures)
        ]

    @cached_property
    def images(self) -> list[UInt8[Tensor, "3 height width"]]:
        return [picture.image.cpu() for picture in self.pictures]

    @cached_property
    def masks(self) -> list[Bool[Tensor, "height width"] | None]:
        """The car's own body is not drawn, so no camera has one."""
        return [None] * len(self.shots)

    @cached_property
    def depth(self) -> list[Float[Tensor, "height width"]]:
        return [picture.depth.cpu() for picture in self.pictures]

    @cached_property
    def unseen(self) -> list[Bool[Tensor, "height width"]]:
        return [picture.unseen.cpu() for picture in self.pictures]

    @cached_property
    def instances(self) -> list[Int64[Tensor, "height width"]]:
        return [picture.instances.cpu() for picture in self.pictures]

    @property
    def returns(self) -> LidarReturns | None:
        """What is known of each of `points`. None without a LiDAR."""
        return None if self.scan is None else self.scan()

    def read(self, size: tuple[int, int]) -> Views:
        return resized_views(self.images, self.cameras, self.masks, size)
