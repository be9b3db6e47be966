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
from vggd_ns.network.backbones.transformer import low_precision_names
from vggd_ns.network.backbones.vggt import VggtBackbone
from vggd_ns.network.dpt import DepthDpt

Shapes = dict[str, tuple[int, ...]]


def _shapes(module: torch.nn.Module, prefix: str = "") -> Shapes:
    return {prefix + name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}


def _vggt(tiny: bool) -> tuple[VggtBackbone, DepthDpt]:
    with torch.device("meta"):
        if tiny:
            return VggtBackbone(64, 2, 2, 5, 4), DepthDpt(128, (16, 24, 32, 32), 16, 32)
        return VggtBackbone(1024, 16, 24, 37, 24), DepthDpt(2048, (256, 512, 1024, 1024), 256, 32)


def vggt_shapes(tiny: bool = False) -> Shapes:
    backbone, head = _vggt(tiny)
    named = {
        name.replace(".output.", ".scratch.output_conv2."): shape
        for name, shape in _shapes(head, "depth_head.").items()
    }
    return _shapes(backbone) | named | {"aggregator.patch_embed.mask_token": (1, backbone.geometry_width // 2)}


def vggt_on(device: torch.device, dtype: torch.dtype, tiny: bool) -> tuple[VggtBackbone, dict[str, torch.Tensor]]:
    """A backbone as if loaded onto `device`, and its depth head's state. They come from torch's own generator."""
    backbone, head = _vggt(tiny)
    cast = low_precision_names(backbone)
    state = {
        name: _scaled(name, torch.randn(shape, device=device)).to(dtype if name in cast else torch.float32)
        for name, shape in _shapes(backbone).items()
    }
    backbone.load_state_dict(state, assign=True)
    head_state = {name: _scaled(name, torch.randn(shape)) for name, shape in _shapes(head).items()}
    return backbone.requires_grad_(False).eval(), head_state


def dino_shapes(width: int = 384, depth: int = 12, table_side: int = 37) -> Shapes:
    with torch.device("meta"):
        shapes = _shapes(DinoBackbone(width, depth, table_side).dino)
    return {name.replace("register_tokens", "reg_token"): shape for name, shape in shapes.items()}


def tiny_dino_shapes() -> Shapes:
    return dino_shapes(32, 4, 5)


def vgg_shapes() -> Shapes:
    layers = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
    widths = (3, 64, 64, 128, 128, 256, 256, 256) + (512,) * 6
    shapes: Shapes = {}
    for layer, inputs, outputs in zip(layers, widths, widths[1:]):
        shapes |= {f"features.{layer}.weight": (outputs, inputs, 3, 3), f"features.{layer}.bias": (outputs,)}
    return shapes


def _draw(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype(np.float32)
    return _scaled(name, torch.from_numpy(noise))


def _scaled(name: str, noise: torch.Tensor) -> torch.Tensor:
    if name.endswith("gamma"):
        return 0.2 + 0.05 * noise
    if name.endswith("weight"):
        return 1 + 0.1 * noise if noise.ndim == 1 else 0.7 * noise / math.sqrt(math.prod(noise.shape[1:]))
    return 0.1 * noise


def write(path: Path, shapes: Shapes) -> Path:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        save_file(dict(zip(shapes, pool.map(_draw, shapes, shapes.values()))), path)
    return path


if __name__ == "__main__":
    write(Path(sys.argv[1]), vggt_shapes())
