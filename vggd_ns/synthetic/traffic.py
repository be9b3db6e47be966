"""A generated drive among moving, boxed cars, and the truth about it at any time."""

import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.data.drives import Drive, open_drives
from vggd_ns.data.records import Box
from vggd_ns.data.sources.nuscenes.writer import save_image
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert
from vggd_ns.support.console import progress
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import write_json
from vggd_ns.synthetic.drive import LIDAR_RANGE, RATE, Street
from vggd_ns.synthetic.flow import FlowLayout
from vggd_ns.synthetic.raycast import World

_STRETCH = 100.0
"""A street's length is a multiple of this many metres, so that short drives of one seed share their street."""
_BOX_MARGIN = (0.1, 0.35, 0.05)
"""How much longer, wider and taller a box is than the car's body. It holds the mirrors."""


@dataclass(frozen=True, eq=False)
class Truth:
    rgb: Float[Tensor, "view 3 height width"]
    depth: Float[Tensor, "view height width"]
    """Infinite for the sky."""
    instances: Int64[Tensor, "view height width"]
    """An index into the street's `tracks`, or -1."""


class TrafficStreet(Street):
    """A street that is long enough for `frames` frames, at 12 a second. Every car has a track, parked or moving.

    `truth`, `boxes` and `pose` take times as `frame.time` gives them.
    """

    _layout: FlowLayout

    def __init__(self, seed: int, frames: int = 24) -> None:
        self.name = f"traffic-{seed}"
        self.frames = frames
        super().__init__(seed)
        self.tracks = [f"car-{number}" for number in range(len(self._layout.vehicles))]
        self.moving = [self.tracks[number] for number in self._layout.moving]
        """The first leads the ego car, and the second follows it. The others are in the left lane."""
        self._world = self._world_at(0)

    def _lay_out(self, looks: Random) -> FlowLayout:
        stretches = math.ceil(self._speed * self.frames / RATE / _STRETCH)
        return FlowLayout(looks, self._speed, stretches * _STRETCH)

    def _world_at(self, time: float) -> World:
        return World(self._layout.at(time)[0], self._light)

    def pose(self, time: float) -> Float[Tensor, "4 4"]:
        """The ego car's."""
        return self.ego_pose(time - self._start)

    def boxes(self, time: float) -> list[Box]:
        """Of the cars within the LiDAR's range."""
        ego = self.pose(time)[:3, 3]
        boxes = []
        for number, vehicle in enumerate(self._layout.vehicles):
            length, width, height = (side + margin for side, margin in zip(vehicle.size, _BOX_MARGIN))
            pose = self._to_map @ torch.from_numpy(self._layout.pose(number, time - self._start))
            if (pose[:3, 3] - ego).norm() < LIDAR_RANGE:
                boxes.append(Box(self.tracks[number], "car", pose @ motion(up=height / 2), (length, width, height)))
        return boxes

    def truth(self, cameras: Cameras, time: float, without: Collection[str] = ()) -> Truth:
        """What cameras in the drive's world see, with the tracks in `without` and their shadows left out."""
        layout, owners = self._layout.at(time - self._start, [self.tracks.index(track) for track in without])
        world = World(layout, self._light)
        images, depths, instances = [], [], []
        for view in range(len(cameras)):
            image, depth = self._see(world, cameras[view])
            camera = cameras[view].transformed(invert(self._to_map))
            hits = world.cast(motion(*camera.positions[0].tolist()).numpy(), camera.rays()[0].double().numpy())[2]
            images.append(torch.from_numpy(image).permute(2, 0, 1) / 255)
            depths.append(torch.from_numpy(depth).float())
            instances.append(torch.from_numpy(np.where(hits < 0, -1, owners[hits])))
        return Truth(torch.stack(images), torch.stack(depths), torch.stack(instances))

    def write(self, root: Path, size: tuple[int, int] = (144, 256)) -> Drive:
        """Record the drive into a new folder, as a drives.json, and open it."""
        if root.exists() and any(root.iterdir()):
            raise VggdError(f"{root} is not empty. Choose a new folder.")
        root.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            entries = pool.map(lambda frame: self._write_frame(root, frame, size), range(self.frames))
            write_json(root / "drives.json", {self.name: list(progress(entries, "Generating traffic", self.frames))})
        return open_drives(root, find_masks=False)[self.name]

    def _write_frame(self, root: Path, frame: int, size: tuple[int, int]) -> dict[str, Any]:
        """Its files, and its entry. Boxes are drawn at the LiDAR's time, as in real datasets."""
        photos, cloud = self.record(frame, size)
        cameras = {}
        for photo in photos:
            name = f"{photo.channel}-{frame:05}.jpg"
            save_image(photo.image, root / name)
            cameras[photo.channel] = {
                "image": name,
                "time": photo.time,
                "intrinsics": photo.camera.intrinsics[0].tolist(),
                "camera_to_world": photo.camera.camera_to_world[0].tolist(),
            }
        name = f"lidar-{frame:05}.npy"
        np.save(root / name, cloud.points.astype(np.float32))
        return {
            "time": cloud.time,
            "ego_to_world": cloud.ego_to_world.tolist(),
            "cameras": cameras,
            "lidar": {"points": name, "lidar_to_world": cloud.lidar_to_world.tolist()},
            "boxes": [
                {"track": box.track, "category": "car", "box_to_world": box.box_to_world.tolist(), "size": box.size}
                for box in self.boxes(cloud.time)
            ],
        }
