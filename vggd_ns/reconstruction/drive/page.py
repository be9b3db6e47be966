"""A drive's scene as a web page that plays it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float64
from torch import Tensor

from vggd_ns.formats.page import write_content
from vggd_ns.formats.page_content import Keyframes, Layer, PageContent, PageStretch, Viewpoint
from vggd_ns.formats.splats import Splats
from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.rotations import matrix_to_quaternion
from vggd_ns.reconstruction.drive.stretch import Stretch
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.support.files import atomic

if TYPE_CHECKING:
    from vggd_ns.reconstruction.drive.scene import DriveScene


def save_page(scene: "DriveScene", path: Path) -> None:
    with atomic(path) as temporary:
        write_content(temporary, _Start(scene).content(), scene.name)


class _Start:
    """A page's places and times count from the drive's start, so that it tells neither where nor when that was."""

    def __init__(self, scene: "DriveScene") -> None:
        self._scene = scene
        self._time = scene.span[0]
        self._place: Float64[Tensor, "3"] = scene.recording.path.poses[0, :3, 3]

    def content(self) -> PageContent:
        scene, layers = self._scene, []
        for number, stretch in enumerate(scene.stretches):
            layers.append(Layer(self._splats(stretch.background.gaussians), number))
            layers.append(Layer(stretch.sky.gaussians.splats(), number, is_sky=True))
        actors = scene.actors.values()
        if parked := [actor.gaussians.transformed(actor.pose(self._time)) for actor in actors if not actor.moves]:
            layers.append(Layer(self._splats(Gaussians.cat(parked))))
        layers += [Layer(actor.gaussians.splats(), track=self._keys(actor.track)) for actor in actors if actor.moves]
        viewpoints = list(map(self._viewpoint, scene.recording.cameras(self._time), scene.recording.names))
        stretches = [self._stretch(stretch) for stretch in scene.stretches]
        return PageContent(layers, stretches, viewpoints, self._keys(scene.recording.path))

    def _splats(self, gaussians: Gaussians) -> Splats:
        return replace(gaussians, origin=gaussians.origin.cpu() - self._place).splats()

    def _keys(self, track: Track) -> Keyframes:
        quats = matrix_to_quaternion(track.poses[:, :3, :3]).roll(-1, dims=1)
        quats[1:] *= torch.where((quats[1:] * quats[:-1]).sum(1, keepdim=True) < 0, -1, 1).cumprod(0)
        return torch.column_stack([track.times - self._time, track.poses[:, :3, 3] - self._place, quats]).numpy()

    def _viewpoint(self, camera: Cameras, name: str = "") -> Viewpoint:
        pose = camera.shifted(-self._place).camera_to_world[0].tolist()
        focal, principal_point = tuple(camera.focal[0].tolist()), tuple(camera.principal_point[0].tolist())
        return Viewpoint(name, pose, focal, principal_point, camera.size)

    def _stretch(self, stretch: Stretch) -> PageStretch:
        exposure, errors = stretch.calibration.exposure, stretch.calibration.pose_errors
        knots = [
            replace(self._viewpoint(exposure.cameras[number]), gain=tuple(gain), pose_error=tuple(error))
            for number, (gain, error) in enumerate(zip(exposure.gains.tolist(), errors.tolist()))
        ]
        first, last = stretch.span
        views = stretch.views.shifted(-self._place).camera_to_world.numpy()
        return PageStretch(views, knots, (first - self._time, last - self._time))
