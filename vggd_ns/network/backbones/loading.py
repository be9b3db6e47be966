"""The table of backbones, and finding the weights of one."""

import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from vggd_ns.network.backbones.base import Backbone
from vggd_ns.network.backbones.dino import DinoBackbone
from vggd_ns.network.backbones.published import WeightsFile
from vggd_ns.network.backbones.vggt import VggtBackbone
from vggd_ns.network.parts import Kinds
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.hub import is_hub_id

BACKBONES: dict[str, type[Backbone]] = {
    "vggt": VggtBackbone,
    "dinov2": DinoBackbone,
}
BACKBONE_KINDS = Kinds("backbone", Backbone, BACKBONES)


@dataclass
class BackboneConfig:
    kind: str = "vggt"
    """vggt, dinov2, or your own class as module:name. Its size is read from the weights."""
    weights: str = "facebook/VGGT-1B"
    """A hub id, such as facebook/VGGT-1B-Commercial, or a .safetensors or .pt file. VGGD_BACKBONE sets the default."""
    zoom: float = 1.0
    """The backbone sees the images enlarged by this, rounded to whole patches."""


@dataclass
class Pretrained:
    backbone: Backbone
    depth_head: dict[str, Tensor] = field(default_factory=dict)
    """VGGT's, from which the geometry path starts."""


def default_weights(config: BackboneConfig) -> str:
    """For a new run whose user names no weights: VGGD_BACKBONE, unless it holds another kind of backbone."""
    variable = _variable_for(config.kind)
    if variable is not None:
        say(f"The backbone comes from VGGD_BACKBONE: {variable}")
    return variable or config.weights


def load_backbone(
    config: BackboneConfig, dtype: torch.dtype = torch.float32, checksum: str | None = None, trust_code: bool = False
) -> Pretrained:
    """With the `checksum` of a stored model's backbone, VGGD_BACKBONE is a second place to look for it."""
    kind = BACKBONE_KINDS.find(config.kind, trust_code)
    if checksum is None:
        return Pretrained(_frozen(kind, config.weights, dtype), kind.depth_head(config.weights))

    faults = []
    for weights in _places(config):
        try:
            backbone = _frozen(kind, weights, dtype)
        except VggdError as error:
            faults.append(str(error))
            continue
        if backbone.fingerprint == checksum:
            if weights != config.weights:
                say(f"The backbone comes from VGGD_BACKBONE: {weights}")
            return Pretrained(backbone, kind.depth_head(weights))
        faults.append(
            f"The model was trained on other backbone weights than {weights} (checksum {checksum}, not "
            f"{backbone.fingerprint}). Set VGGD_BACKBONE to the weights that it was trained on."
        )
    raise VggdError("\n".join(faults))


def _frozen(kind: type[Backbone], weights: str, dtype: torch.dtype) -> Backbone:
    backbone = kind.load(weights, dtype).requires_grad_(False).eval()
    if not backbone.fingerprint:
        checksum = 0
        for _, tensor in sorted(backbone.state_dict().items()):  # Rounded, so that `dtype` does not change it.
            checksum = zlib.crc32(tensor.bfloat16().float().numpy().tobytes(), checksum)
        backbone.fingerprint = f"{checksum:08x}"
    return backbone


def _places(config: BackboneConfig) -> list[str]:
    """The stored file first if it is here. Otherwise the variable first, which may save a download."""
    variable = _variable_for(config.kind)
    if variable is None or variable == config.weights:
        return [config.weights]
    return [config.weights, variable] if Path(config.weights).exists() else [variable, config.weights]


def _variable_for(kind: str) -> str | None:
    """VGGD_BACKBONE, unless it is plainly for another kind. One shell may serve runs of several."""
    variable = os.environ.get("VGGD_BACKBONE")
    if not variable:
        return None
    if is_hub_id(variable) and not Path(variable).exists():  # Its name must do: it may be 5 GB.
        kinds = [name for name in BACKBONES if name in variable.lower()]
    else:
        try:
            names = WeightsFile(variable, kind).shapes
        except VggdError:
            return variable  # Loading it will say what is wrong.
        kinds = [name for name, backbone in BACKBONES.items() if getattr(backbone, "MARK", None) in names]
    return variable if not kinds or kind in kinds else None
