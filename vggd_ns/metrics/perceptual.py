"""LPIPS on timm's VGG-16, with the linear heads of LPIPS's authors. Both are loaded strictly."""

import os
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.support.errors import VggdError
from vggd_ns.support.hub import fetch, open_weights

Maps = Float[Tensor, "view channel height width"]
Vectors = Float[Tensor, "view height width channel"]

TRUNK = "timm/vgg16.tv_in1k"
MIN_SIDE = 16
_LEVEL_ENDS = (4, 9, 16, 23, 30)
"""In VGG's layers: each level ends with the last activation before a pooling."""
_SHIFT_AND_SCALE = ((-0.030, -0.088, -0.188), (0.458, 0.448, 0.450))
"""Of colours in -1..1."""


def fetch_trunk() -> Path:
    remedy = "Or download it elsewhere, and set VGGD_VGG16 to the file's path."
    return fetch(os.environ.get("VGGD_VGG16") or TRUNK, "model.safetensors", remedy)


class Lpips:
    """Not a torch module, so that no checkpoint holds it."""

    def __init__(self, device: torch.device) -> None:
        layers = _load_trunk().requires_grad_(False).to(device, memory_format=torch.channels_last)  # pyright: ignore
        self._levels = [layers[start:end] for start, end in zip((0, *_LEVEL_ENDS), _LEVEL_ENDS)]
        with as_file(files("lpips") / "weights" / "v0.1" / "vgg.pth") as path:
            heads = torch.load(path, map_location="cpu", weights_only=True)
        self._heads = [heads[f"lin{level}.model.1.weight"].flatten().to(device) for level in range(len(_LEVEL_ENDS))]
        self._shift, self._scale = torch.tensor(_SHIFT_AND_SCALE)[..., None, None].to(device)

    def __call__(self, images: Maps, truth: Maps) -> Float[Tensor, " view"]:
        """Of colours in 0..1. Without gradients, only one level's maps are held at a time."""
        ours, theirs = self._normalised(images), self._normalised(truth)
        distances = []
        for level, head in zip(self._levels, self._heads):
            ours = level(ours)
            theirs = level(theirs)
            distances.append(_distance(ours, theirs, head))
        return torch.stack(distances).sum(0)

    def _normalised(self, images: Maps) -> Maps:
        return ((2 * images - 1 - self._shift) / self._scale).contiguous(memory_format=torch.channels_last)


def _distance(ours: Maps, theirs: Maps, head: Float[Tensor, " channel"]) -> Float[Tensor, " view"]:
    """The weighted squared difference of unit vectors. The maps keep their precision, which autocast would raise."""
    with torch.autocast(ours.device.type, enabled=False):
        by_channel: Any = _SquaredDifference.apply(ours.permute(0, 2, 3, 1), theirs.permute(0, 2, 3, 1))
        return (by_channel * head).sum(1) / (ours.shape[2] * ours.shape[3])


class _SquaredDifference(torch.autograd.Function):
    """Of unit vectors, summed over the pixels. Autograd's own backward pass would read the maps twice as often."""

    @staticmethod
    def forward(ctx: Any, ours: Vectors, theirs: Vectors) -> Float[Tensor, "view channel"]:
        our_inverse, their_inverse = _inverse_length(ours), _inverse_length(theirs)
        difference = (ours * our_inverse).addcmul_(theirs, -their_inverse)
        ctx.save_for_backward(difference, ours, our_inverse, theirs, their_inverse)
        return difference.square().sum((1, 2)).float()

    @staticmethod
    def backward(ctx: Any, d_sums: Tensor) -> tuple[Tensor | None, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        difference, ours, our_inverse, theirs, their_inverse = ctx.saved_tensors
        d_unit = difference * (2 * d_sums).to(difference.dtype)[:, None, None]

        def through_length(vectors: Vectors, inverse: Tensor) -> Vectors:
            along = (d_unit * vectors).sum(-1, keepdim=True) * inverse * inverse
            return (d_unit * inverse).addcmul_(vectors, -along * inverse)

        return (
            through_length(ours, our_inverse) if ctx.needs_input_grad[0] else None,
            -through_length(theirs, their_inverse) if ctx.needs_input_grad[1] else None,
        )


def _inverse_length(vectors: Float[Tensor, "*batch channel"]) -> Float[Tensor, "*batch 1"]:
    return 1 / (torch.linalg.vector_norm(vectors, dim=-1, keepdim=True) + 1e-10)


def _load_trunk() -> nn.Sequential:
    import timm  # It takes seconds, which only those who score or train should pay.

    path = fetch_trunk()
    with torch.device("meta"):  # It would fill VGG's unused classifier with noise.
        vgg: Any = timm.create_model("vgg16")
    state = {}
    with open_weights(path) as file:
        for name, empty in vgg.features.state_dict().items():
            stored = f"features.{name}"
            if stored not in file.keys() or file.get_slice(stored).get_shape() != list(empty.shape):  # noqa: SIM118
                raise VggdError(f"{path} is not VGG-16: it has no fitting {stored}. Use the weights of {TRUNK}.")
            state[name] = file.get_tensor(stored).float().clone()
    vgg.features.load_state_dict(state, assign=True)
    return vgg.features
