"""A car with nuScenes-like sensors that drives down a generated street."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from vggd_ns.data.records import NUSCENES_CAMERAS
from vggd_ns.data.sources.nuscenes.writer import Cloud, DriveWriter, Photo
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.geometry.rotations import invert
from vggd_ns.support.console import progress
from vggd_ns.synthetic.layout import Layout
from vggd_ns.synthetic.optics import Film, Light
from vggd_ns.synthetic.plan import OWN_LANE
from vggd_ns.synthetic.raycast import World

RATE = 12
_KEY_EVERY = 6
LIDAR_RANGE = 80.0
_MOUNTS = (  # forward, left, yaw, focal length over image width, seconds before the LiDAR's time
    (1.70, 0.0, 0, 0.79, 0.035),
    (1.55, -0.5, -55, 0.79, 0.027),
    (1.52, 0.5, 55, 0.79, 0.043),
    (0.03, 0.0, 180, 0.505, 0.010),
    (1.04, 0.48, 109, 0.785, 0.001),
    (1.02, -0.48, -111, 0.785, 0.020),
)


class Street:
    """A straight town street on a fair day. The same seed always gives the same street and drive."""

    def __init__(self, seed: int) -> None:
        random = np.random.default_rng(seed)
        self._speed = random.uniform(6, 10)
        self._phase = random.uniform(0, 6)
        looks = Random(random.random())
        self._to_map = motion(*random.uniform(300, 1500, 2), yaw=random.uniform(0, 360))
        self._layout = self._lay_out(looks)
        self._light = Light.random(looks, fair=True)
        self._world = World(self._layout, self._light)
        self._start = 1.6e9 + 1000 * seed

    def _lay_out(self, looks: Random) -> Layout:
        return Layout(looks, "town", clear=45, plain=True)

    def _world_at(self, time: float) -> World:
        return self._world

    def ego_pose(self, time: float) -> Float[Tensor, "4 4"]:
        """The car weaves gently in its lane. `time` is in seconds from the drive's start."""
        x = self._speed * time
        angle = x / 12 + self._phase
        return self._to_map @ motion(x, OWN_LANE + 0.8 * math.sin(angle), yaw=math.degrees(0.8 / 12 * math.cos(angle)))

    def see(self, camera: Cameras) -> tuple[UInt8[np.ndarray, "height width 3"], Float[np.ndarray, "height width"]]:
        """What one camera in map coordinates sees, and its exact depth, which is infinite for the sky."""
        return self._see(self._world, camera)

    def _see(self, world: World, camera: Cameras) -> tuple[UInt8[np.ndarray, "h w 3"], Float[np.ndarray, "h w"]]:
        radiance, depth = world.expose(camera.transformed(invert(self._to_map)))
        return (255 * Film().develop(radiance)).round().astype(np.uint8), depth

    def poles_and_signs(self, camera: Cameras) -> Bool[np.ndarray, "height width"]:
        """The pixels of `see` whose depth is that of a lamp post, traffic light, road sign, bollard or utility pole."""
        return self._world.poles_and_signs(camera.transformed(invert(self._to_map)))

    def record(self, frame: int, size: tuple[int, int]) -> tuple[list[Photo], Cloud]:
        """Six staggered images, each from the pose of its own moment, and a sweep of 32 beams."""
        height, width = size
        time = frame / RATE
        photos = []
        for channel, (forward, left, yaw, focal, early) in zip(NUSCENES_CAMERAS, _MOUNTS):
            ego = self.ego_pose(time - early)
            intrinsics = [[focal * width, 0, 0.51 * width], [0, focal * width, 0.545 * height], [0, 0, 1]]
            camera = Cameras(intrinsics, ego @ motion(forward, left, 1.52, yaw) @ FACING_FORWARD, height, width)
            image = self._see(self._world_at(time - early), camera)[0]
            photos.append(Photo(channel, image, camera, self._start + time - early, ego))

        ego = self.ego_pose(time)
        pose = ego @ motion(0.94, 0, 1.84, yaw=-90)
        azimuth, rise = np.meshgrid(np.radians(np.arange(0, 360, 0.5)), np.radians(np.linspace(-30.67, 10.67, 32)))
        rays = np.stack([np.cos(rise) * np.cos(azimuth), np.cos(rise) * np.sin(azimuth), np.sin(rise)], axis=-1)
        distances = self._world_at(time).cast((invert(self._to_map) @ pose).numpy(), rays)[1]
        near = distances < LIDAR_RANGE
        return photos, Cloud(rays[near] * distances[near, None], pose, self._start + time, ego)


def write_streets(root: Path, scenes: int, frames: int, size: tuple[int, int] = (225, 400), seed: int = 0) -> None:
    """Drives in nuScenes' layout. The scene `street-N` is `Street(N)`, and the last one is held out."""
    streets = {f"street-{number}": Street(number) for number in range(seed, seed + scenes)}
    moments = [(name, frame) for name in streets for frame in range(frames)]
    writer = DriveWriter(root)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        recorded = pool.map(lambda moment: streets[moment[0]].record(moment[1], size), moments)
        for (name, frame), (photos, cloud) in progress(zip(moments, recorded), "Generating streets", len(moments)):
            writer.add_frame(name, photos, cloud, key=frame % _KEY_EVERY == 0)
    *train, val = streets
    writer.finish({"train": train, "val": [val]} if train else None)
