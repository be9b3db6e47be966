"""Weights that have learned nothing, in the published files' layouts. They prove arithmetic, time and memory.

python benchmarks/seeded.py vggt.safetensors
"""

import math
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from vggd_ns.network.backbones.dino import DinoBackbone
from vggd_ns.network.backbones.vggt import VggtBackbone
from vggd_ns.network.dpt import DepthDpt

Shapes = dict[str, tuple[int, ...]]


def _shapes(module: torch.nn.Module, prefix: str = "") -> Shapes:
    return {prefix + name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}


def vggt_shapes(tiny: bool = False) -> Shapes:
    with torch.device("meta"):
        backbone = VggtBackbone(64, 2, 2, 5, 4) if tiny else VggtBackbone(1024, 16, 24, 37, 24)
        head = DepthDpt(128, (16, 24, 32, 32), 16, 32) if tiny else DepthDpt(2048, (256, 512, 1024, 1024), 256, 32)
    named = {
        name.replace(".output.", ".scratch.output_conv2."): shape
        for name, shape in _shapes(head, "depth_head.").items()
    }
    return _shapes(backbone) | named | {"aggregator.patch_embed.mask_token": (1, backbone.geometry_width // 2)}


def tiny_dino_shapes() -> Shapes:
    shapes = _shapes(DinoBackbone(32, 4, 5).dino)
    return {name.replace("register_tokens", "reg_token"): shape for name, shape in shapes.items()}


def vgg_shapes() -> Shapes:
    layers = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
    widths = (3, 64, 64, 128, 128, 256, 256, 256) + (512,) * 6
    shapes: Shapes = {}
    for layer, inputs, outputs in zip(layers, widths, widths[1:]):
        shapes |= {f"features.{layer}.weight": (outputs, inputs, 3, 3), f"features.{layer}.bias": (outputs,)}
    return shapes


def _draw(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype(np.float32)
    if name.endswith("gamma"):
        return torch.from_numpy(0.2 + 0.05 * noise)
    if name.endswith("weight"):
        return torch.from_numpy(1 + 0.1 * noise if len(shape) == 1 else 0.7 * noise / math.sqrt(math.prod(shape[1:])))
    return torch.from_numpy(0.1 * noise)


def write(path: Path, shapes: Shapes) -> Path:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        save_file(dict(zip(shapes, pool.map(_draw, shapes, shapes.values()))), path)
    return path


if __name__ == "__main__":
    write(Path(sys.argv[1]), vggt_shapes())
