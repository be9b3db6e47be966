"""Strict reading of a published safetensors file."""

import zlib
from pathlib import Path

import torch
from torch import Tensor

from vggd_ns.network.backbones.base import Backbone
from vggd_ns.support.errors import VggdError
from vggd_ns.support.hub import fetch, open_weights


class WeightsFile:
    def __init__(self, weights: str, kind: str) -> None:
        self.path = fetch_backbone(weights)
        self.kind = kind
        with open_weights(self.path) as file:
            self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118

    def shape(self, name: str, axes: int) -> tuple[int, ...]:
        if len(self.shapes.get(name, ())) != axes:
            raise VggdError(f"{self.path} is not a {self.kind} checkpoint: it lacks {name!r}. Check the weights' name.")
        return self.shapes[name]

    def count(self, pattern: str) -> int:
        """How many numbered blocks there are, and at least one."""
        number = 1
        while pattern.format(number) in self.shapes:
            number += 1
        return number

    def read(self, name: str) -> Tensor:
        """Mapping the file anew for each tensor keeps 5 GB of its pages out of the process."""
        with open_weights(self.path) as file:
            return file.get_tensor(name).float()

    def fill(self, backbone: Backbone, stored_as: dict[str, str], offered: set[str], dtype: torch.dtype) -> None:
        """Give a backbone on the meta device exactly the `offered` tensors. Only matrices take `dtype`."""
        wanted = {stored_as[name]: tuple(tensor.shape) for name, tensor in backbone.state_dict().items()}
        given = {name: self.shapes[name] for name in offered}
        if wrong := sorted(name for name in wanted | given if wanted.get(name) != given.get(name)):
            raise VggdError(
                f"{self.path} does not fit {self.kind}: {len(wrong)} tensors are missing, extra or of another shape, "
                f"such as {wrong[0]}. Use the published weights."
            )
        state = {}
        checksum = 0
        for name in sorted(stored_as):
            tensor = self.read(stored_as[name])
            checksum = zlib.crc32(tensor.numpy().data, checksum)
            state[name] = tensor.to(dtype if tensor.ndim == 2 else torch.float32, copy=True)
        backbone.load_state_dict(state, assign=True)
        backbone.fingerprint = f"{checksum:08x}"


def fetch_backbone(weights: str) -> Path:
    remedy = "Or download it elsewhere, and set VGGD_BACKBONE to the file's path."
    return fetch(weights, "model.safetensors", remedy)
