"""One simulated camera's picture, through its lens or as a pinhole takes it."""

from collections.abc import Callable
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int64, UInt8
from torch import Tensor

from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.drive.stretch import blend
from vggd_ns.reconstruction.drive.view import NO_ACTOR, DriveView
from vggd_ns.reconstruction.ibr.lenses import LensWarp
from vggd_ns.simulation.photos import RecordedPhotos
from vggd_ns.support.transfers import upload_like


class Picture:
    """On the scene's device. Each map is drawn when it is first asked for."""

    def __init__(
        self,
        scene: DriveScene,
        camera: Cameras,
        time: float,
        lens: Lens | None = None,
        photos: RecordedPhotos | None = None,
    ) -> None:
        self._scene, self._camera, self._time, self._photos = scene, camera, time, photos
        self._warp = None if lens is None else LensWarp.of(camera, lens)
        self._pinholes = [camera] if self._warp is None else self._warp.cameras

    @cached_property
    def _views(self) -> list[DriveView]:
        return [self._scene.render(pinhole, self._time) for pinhole in self._pinholes]

    def _gathered(self, map_of: Callable[[DriveView], Tensor]) -> Tensor:
        """0 where the lens puts no ray."""
        maps = [map_of(view)[0] for view in self._views]
        return maps[0] if self._warp is None else self._warp.gather(maps).to(maps[0].dtype)

    @cached_property
    def rgb(self) -> Float[Tensor, "3 height width"]:
        photos = self._photos
        colors = [
            view.rgb[0] if photos is None else photos.sharpened(view.rgb[0], view.depth[0], pinhole, self._time)
            for view, pinhole in zip(self._views, self._pinholes)
        ]
        if self._warp is None:
            return colors[0]
        # The faces of a cube map look different ways, and would each take another camera's exposure.
        exposure = blend(self._scene.stretches, self._camera, self._time)[0][0].calibration.exposure
        ratios = [exposure.gains_for(self._camera) / exposure.gains_for(pinhole) for pinhole in self._pinholes]
        faces = [face * upload_like(ratio, face).T[..., None] for face, ratio in zip(colors, ratios)]
        return self._warp.gather(faces, "bicubic").clamp(0, 1)

    @cached_property
    def image(self) -> UInt8[Tensor, "3 height width"]:
        return (255 * self.rgb).round().to(torch.uint8)

    @cached_property
    def depth(self) -> Float[Tensor, "height width"]:
        """Metres along the camera's axis: 4,000 in the sky, and 0 where the lens puts no ray."""
        maps = [view.depth[0] for view in self._views]
        return maps[0] if self._warp is None else self._warp.depth(maps)

    @cached_property
    def unseen(self) -> Bool[Tensor, "height width"]:
        return ~self._gathered(lambda view: ~view.unseen)

    @cached_property
    def instances(self) -> Int64[Tensor, "height width"]:
        """Each pixel's place in the frame's `tracks`, or -1."""
        return self._gathered(lambda view: view.instances - NO_ACTOR) + NO_ACTOR
