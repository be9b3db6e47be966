"""One frame of a generated street, with its exact depth."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from vggd_ns import Cameras
from vggd_ns.synthetic import Street


@dataclass
class Truth:
    street: Street
    images: torch.Tensor
    cameras: Cameras
    depth: torch.Tensor
    points: torch.Tensor
    ego: torch.Tensor

    def moved(self, motion):
        return self.cameras.transformed(self.ego @ motion @ self.ego.inverse())

    def see(self, cameras):
        images, depths = zip(*(self.street.see(cameras[view]) for view in range(len(cameras))))
        return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255, torch.from_numpy(np.stack(depths)).float()


@cache
def truth(seed=7, size=(144, 256)):
    street = Street(seed)
    photos, cloud = street.record(0, size)
    images = torch.from_numpy(np.stack([photo.image for photo in photos])).permute(0, 3, 1, 2)
    pose = cloud.lidar_to_world
    points = torch.from_numpy(cloud.points).double() @ pose[:3, :3].T + pose[:3, 3]
    found = Truth(street, images, Cameras.cat([photo.camera for photo in photos]), None, points, cloud.ego_to_world)
    found.depth = found.see(found.cameras)[1]
    return found
