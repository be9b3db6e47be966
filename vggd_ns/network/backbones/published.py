"""Strict reading of a published file: safetensors, or a state dict that torch saved."""

import pickle
import zipfile
import zlib
from pathlib import Path

import torch
from torch import Tensor

from vggd_ns.network.backbones.base import Backbone
from vggd_ns.network.backbones.transformer import low_precision_names
from vggd_ns.support.errors import VggdError
from vggd_ns.support.hub import fetch, open_weights

_TORCH_SUFFIXES = (".pt", ".pth")
_LOADS_SAFELY_FROM = "2.6"
"""Before it, a file could run code in spite of `weights_only` (CVE-2025-32434)."""


class WeightsFile:
    def __init__(self, weights: str, kind: str) -> None:
        self.path = fetch_backbone(weights)
        self.kind = kind
        is_torch_file = self.path.suffix in _TORCH_SUFFIXES or _is_zip(self.path)
        self._state = _mapped_state_dict(self.path) if is_torch_file else None
        if self._state is not None:
            self.shapes = {name: tuple(tensor.shape) for name, tensor in self._state.items()}
            return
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
        if self._state is not None:
            return self._state[name].detach().to(torch.float32, copy=True).contiguous()
        # Mapping the file anew for each tensor keeps 5 GB of its pages out of the process.
        with open_weights(self.path) as file:
            return file.get_tensor(name).float()

    def fill(self, backbone: Backbone, stored_as: dict[str, str], offered: set[str], dtype: torch.dtype) -> None:
        """Give a backbone on the meta device exactly the `offered` tensors. Its layers take `dtype`."""
        wanted = {stored_as[name]: tuple(tensor.shape) for name, tensor in backbone.state_dict().items()}
        given = {name: self.shapes[name] for name in offered}
        if wrong := sorted(name for name in wanted | given if wanted.get(name) != given.get(name)):
            raise VggdError(
                f"{self.path} does not fit {self.kind}: {len(wrong)} tensors are missing, extra or of another shape, "
                f"such as {wrong[0]}. Use the published weights."
            )
        state = {}
        checksum = 0
        cast = low_precision_names(backbone)
        for name in sorted(stored_as):
            tensor = self.read(stored_as[name])
            checksum = zlib.crc32(tensor.numpy().data, checksum)
            state[name] = tensor.to(dtype if name in cast else torch.float32, copy=True)
        backbone.load_state_dict(state, assign=True)
        backbone.fingerprint = f"{checksum:08x}"


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def _mapped_state_dict(path: Path) -> dict[str, Tensor]:
    """Tensors alone are unpickled, so no code runs."""
    remedy = "Use the published model.safetensors, which holds the same weights."
    if torch.__version__ < _LOADS_SAFELY_FROM:
        raise VggdError(f"torch {torch.__version__} cannot read {path} without the risk of running code. {remedy}")
    if not zipfile.is_zipfile(path):
        raise VggdError(f"{path} is not a whole file of torch's. Download or copy it again. Or: {remedy}")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError):
        raise VggdError(f"{path} is damaged, or holds code beside its tensors. Nothing was run. {remedy}") from None
    if not isinstance(state, dict) or not all(isinstance(tensor, Tensor) for tensor in state.values()):
        raise VggdError(f"{path} is not a state dict: it holds more than named tensors. {remedy}")
    return state


def fetch_backbone(weights: str) -> Path:
    """A file, a folder that holds model.safetensors or model.pt, or a hub id."""
    remedy = "Or download it elsewhere, and set VGGD_BACKBONE to the file's path."
    local = Path(weights).expanduser()
    if local.suffix in _TORCH_SUFFIXES and not local.exists():  # It could pass for a hub id.
        raise VggdError(f"There is no file {weights}. Check the path. {remedy}")
    only_torch_file = (local / "model.pt").is_file() and not (local / "model.safetensors").is_file()
    return fetch(weights, "model.pt" if only_torch_file else "model.safetensors", remedy)
