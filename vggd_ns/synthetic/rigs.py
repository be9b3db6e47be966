"""Random rigs on random roads. Their frames are made when they are asked for."""

import math
from dataclasses import replace
from random import Random

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Bin, Cameras, RigFrame, Views
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.geometry.rotations import rigid
from vggd_ns.synthetic.layout import Layout
from vggd_ns.synthetic.optics import Film, Light
from vggd_ns.synthetic.plan import OWN_LANE, Kind
from vggd_ns.synthetic.raycast import World

FARTHEST = 170.0
"""The depth that is given to the sky, and to whatever is farther."""
Heights = tuple[float, float, float]
"""The least, greatest and commonest metres from the road up to a rig's cameras."""
CAR_HEIGHTS = (1.2, 2.5, 1.35)
_KINDS: dict[Kind, float] = {"town": 32, "suburb": 32, "works": 12, "country": 14, "motorway": 10}


def _tilt(pitch: float, roll: float) -> Float[Tensor, "4 4"]:
    """In degrees."""
    return rigid(torch.from_numpy(cv2.Rodrigues(np.radians([roll, pitch, 0]))[0]), torch.zeros(3))


def random_rig(random: Random, count: int, size: tuple[int, int], heights: Heights = CAR_HEIGHTS) -> Cameras:
    """Cameras of 30 to 120 degrees, in order around the car from the front."""
    height, width = size
    up = random.triangular(*heights)
    pitch = random.gauss(0, 5 if random.random() < 0.1 else 0.7)
    usual_angle = random.triangular(45, 115, 70)
    spacing = min(360 / count, usual_angle * random.uniform(0.7, 1))
    intrinsics, poses = [], []
    for number in range(count):
        angle = usual_angle if random.random() < 0.75 else random.uniform(30, 120)
        focal = width / 2 / math.tan(math.radians(angle / 2))
        centre = (width * random.gauss(0.5, 0.015), height * random.triangular(0.33, 0.66))
        intrinsics.append([[focal, 0, centre[0]], [0, focal * random.gauss(1, 0.01), centre[1]], [0, 0, 1]])
        yaw = number * spacing + random.gauss(0, 2)
        forward, left = 0.8 * math.cos(math.radians(yaw)), 0.4 * math.sin(math.radians(yaw))
        mount = motion(forward, left, min(max(random.gauss(up, 0.03), heights[0]), heights[1]), yaw)
        poses.append(mount @ _tilt(random.gauss(pitch, 0.5), random.gauss(0, 0.8)) @ FACING_FORWARD)
    return Cameras(intrinsics, torch.stack(poses), height, width)


class SyntheticSample:
    """`cameras` neighbouring cameras of a rig of up to 8, at one place on a road, in some weather."""

    def __init__(self, random: Random, size: tuple[int, int], cameras: int = 1, heights: Heights = CAR_HEIGHTS) -> None:
        self._random = random
        kind = random.choices(list(_KINDS), list(_KINDS.values()))[0]
        self._layout = Layout(random, kind, clear=random.uniform(5, 20))
        self._world = World(self._layout, Light.random(random))
        count = cameras if random.random() < 0.45 else random.randint(max(cameras, 4), 8)
        whole = random_rig(random, count, size, heights)
        first = random.randrange(count)
        self._mounts = whole[[(first + number) % count for number in range(cameras)]]
        self._across = OWN_LANE + random.uniform(-0.5, 0.5)
        self._turn = random.gauss(0, 0.3 if random.random() < 0.12 else 0.02)
        self._pose = self._car(0, 0, 0)
        up = RigFrame.of(whole.transformed(self._pose)).rig_to_world[:3, 2]
        self._rig = RigFrame.of(self._mounts.transformed(self._pose), up=up)
        self._films: list[Film] = []
        self._masks = torch.stack([self._body(size) for _ in range(cameras)])

    def _car(self, forward: float, left: float, turn: float) -> Float[Tensor, "4 4"]:
        site = self._layout.site(forward, self._across + left, self._turn + turn)
        return motion(site.x, site.y, site.z, math.degrees(site.yaw)) @ _tilt(self._random.gauss(0, 0.3), 0)

    def _body(self, size: tuple[int, int]) -> Bool[Tensor, "height width"]:
        """False where a camera sees its own car, as a few do."""
        if self._random.random() > 0.1:
            return torch.ones(size, dtype=torch.bool)
        rows = torch.linspace(0, 1, size[0])
        columns = torch.linspace(-1, 1, size[1])
        return rows[:, None] < self._random.uniform(0.7, 0.92) + 0.15 * (columns - self._random.uniform(-1, 1)) ** 2

    def _film(self, camera: int, radiance: np.ndarray) -> Film:
        """Cameras are of one make, and each has an exposure of its own, which it keeps."""
        if not self._films:
            self._films.append(Film.random(self._random, radiance))
        elif camera == len(self._films):
            first = self._films[0]
            factor = math.exp(self._random.gauss(0, 0.15))
            red, green, blue = (gain * factor for gain in first.gain)
            self._films.append(replace(first, gain=(red, green, blue)))
        return self._films[camera]

    def _views(self, pose: Float[Tensor, "4 4"]) -> Views:
        cameras = self._mounts.transformed(pose)
        images, depths = [], []
        for number in range(len(cameras)):
            radiance, depth = self._world.expose(cameras[number])
            picture = self._film(number, radiance).develop(radiance, seed=self._random.getrandbits(32))
            images.append(picture.transpose(2, 0, 1))
            depths.append(np.minimum(depth, FARTHEST))
        pixels, depth = (torch.from_numpy(np.stack(maps)).float().contiguous() for maps in (images, depths))
        return Views(pixels, self._rig.from_world(cameras), self._masks, depth)

    def frame(self) -> Views:
        """In the rig frame, with dense depth."""
        return self._views(self._pose)

    def bin(self) -> Bin:
        """That frame, between two that are up to 3 m behind and ahead, and a little to the side."""
        random = self._random
        context = self.frame()
        start, end = (
            self._views(self._car(sign * random.uniform(1, 3), random.triangular(-0.6, 0.6), random.gauss(0, 0.02)))
            for sign in (-1, 1)
        )
        return Bin("synthetic", start, context, end)
