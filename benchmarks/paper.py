"""The paper's recipe with seeded weights, and a frame and a bin of its size. It needs no dataset or download."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import seeded
import torch
import torch.nn.functional as F
from torch import Tensor

from vggd_ns import Cameras, Reconstructor, open_drives
from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.geometry import Bin
from vggd_ns.network import Vggd
from vggd_ns.network.backbones.loading import Pretrained
from vggd_ns.runs.model_folder import ModelConfig
from vggd_ns.synthetic import write_streets
from vggd_ns.training.learner import Learner
from vggd_ns.training.recipes import Recipe


@dataclass
class Inputs:
    """All on the CPU, as a user has them."""

    images: Tensor
    cameras: Cameras
    points: Tensor
    bin: Bin


def working_size(small: bool) -> tuple[int, int]:
    return (32, 56) if small else (224, 400)


def write_files(folder: Path) -> None:
    """A generated street, and seeded weights for LPIPS."""
    write_streets(folder / "street", scenes=2, frames=6, size=(27, 48))
    seeded.write(folder / "vgg.safetensors", seeded.vgg_shapes())


def read_inputs(folder: Path, small: bool) -> Inputs:
    """The photos are enlarged to 1600 x 900, and given grain so that they have detail."""
    frame = open_drives(folder / "street")["street-0"][3]
    size = (90, 160) if small else (900, 1600)
    images = F.interpolate(torch.stack(list(frame.images)), size)
    grain = torch.randint(0, 16, images.shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    cameras = Cameras.cat(frame.cameras).resized(*size)
    bin = Dataset(DataConfig(folder / "street", resolution=working_size(small))).for_training().load(0)
    return Inputs(images ^ grain, cameras, frame.points, bin)


def recipe_of(small: bool) -> Recipe:
    recipe = Recipe()
    recipe.training.bins_per_step = 1
    if small:
        network = recipe.network
        network.neck = replace(network.neck, level_widths=(8, 8, 8, 8), fused_width=16)
        network.pixel = replace(network.pixel, widths=(16, 16), key_strides=(8, 2), heads=2)
        network.volume = replace(network.volume, grid=(8, 8, 2), width=16, heads=2, plane_anchors=2)
    return recipe


def network_on(device: torch.device, small: bool) -> Vggd:
    """Its backbone is drawn on the device, which saves a file of 5 GB."""
    config = recipe_of(small).network
    torch.manual_seed(0)
    backbone, depth_head = seeded.vggt_on(device, config.dtype(device), tiny=small)
    return Vggd(config, Pretrained(backbone, depth_head)).to(device, memory_format=torch.channels_last)


def reconstructor_of(network: Vggd, small: bool) -> Reconstructor:
    return Reconstructor(network, ModelConfig(network.config, "", working_size(small), 16 / 9, "lidar"))


def learner_of(network: Vggd, folder: Path, small: bool) -> Learner:
    os.environ["VGGD_VGG16"] = str(folder / "vgg.safetensors")
    recipe = recipe_of(small)
    return Learner(network, recipe.training, recipe.loss, recipe.steps)
