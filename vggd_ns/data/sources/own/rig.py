"""Another car's cameras, from a transforms.json whose images need not exist."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from vggd_ns.data.recordings.axes import above_road, z_is_up
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sources.locate import find_listing
from vggd_ns.data.sources.own import fields
from vggd_ns.data.sources.own.transforms import forward_first, read_shots
from vggd_ns.geometry import Cameras, RigFrame
from vggd_ns.geometry.plausibility import check_rig, check_way_up


@dataclass(frozen=True)
class Mountings:
    names: list[str]
    cameras: list[Cameras]
    """The forward one first. x is forward and z up, and the origin is the car's or the cameras' middle."""
    lenses: list[Lens | None]
    has_heights: bool
    """Whether z is the height above the road. If not, it is 0 at the cameras' middle."""
    in_cars_frame: bool
    """Whether x and y count from the car's origin too."""
    notes: list[str]

    def on_car(self, recorded: Sequence[Cameras]) -> list[Cameras]:
        """In the car's frame, as the `recorded` cameras are. Their middle gives what the file does not."""
        if self.in_cars_frame:
            return self.cameras
        middle = torch.cat([camera.positions for camera in recorded]).mean(0)
        if self.has_heights:
            middle[2] = 0
        return [camera.shifted(middle) for camera in self.cameras]


def read_rig(path: Path, odd_rig: bool = False) -> Mountings:
    path = find_listing(path, "transforms.json") or path
    shots, notes = read_shots(path, odd_rig)
    shots, axes = forward_first(shots, notes)
    cameras = Cameras.cat([shot.camera.resized(1, 1) for shot in shots])
    poses = cameras.camera_to_world.numpy()
    with fields.within(str(path)):
        listed = [shot.camera for shot in shots]
        check_rig(listed, odd_rig=odd_rig, names=[shot.channel for shot in shots], axes="OpenGL")
        if not odd_rig:
            check_way_up(listed)

    names, lenses = [shot.channel for shot in shots], [shot.lens for shot in shots]
    has_heights = above_road(poses)
    if has_heights and axes.is_cars_frame:
        return Mountings(names, listed, lenses, has_heights, True, notes)
    forward = None if axes.forward is None else axes.forward.tolist()
    rig = RigFrame.of(cameras, [0, 0, 1] if z_is_up(poses) else axes.up.tolist(), forward)
    lift = torch.tensor([0, 0, poses[:, 2, 3].mean() if has_heights else 0])
    mounted = [rig.from_world(shot.camera).shifted(lift) for shot in shots]
    return Mountings(names, mounted, lenses, has_heights, False, notes)
