"""The model folder: config.json and model.safetensors. It is made to be shared.

It holds no frozen weights, no code, no path of this machine, and nothing of a drive in the clear.
"""

import math
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from vggd_ns.data.segments import DriveSegment
from vggd_ns.geometry.sizes import checked_size, size_for
from vggd_ns.network.model import NetworkConfig, Vggd
from vggd_ns.runs.migrations import MODEL_CONFIG
from vggd_ns.runs.plain import from_plain, to_plain
from vggd_ns.runs.record import read_record, run_of
from vggd_ns.runs.training_scenes import TrainingScenes
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic, home, read_json, safe_name, write_json
from vggd_ns.support.hub import fetch, is_hub_id, open_weights

FOLDER = "model"
"""Its name within a run."""
WEIGHTS = "model.safetensors"
BUNDLED = "bundled"
"""The name of the model that ships in the package."""
LOCAL_BACKBONE = "$VGGD_BACKBONE"
"""What config.json holds in place of a backbone's local path."""


@dataclass
class ModelConfig:
    """What config.json holds beside its format version."""

    network: NetworkConfig
    backbone_checksum: str
    resolution: tuple[int, int]
    image_aspect: float
    """Width over height of the training images before they were resized."""
    depth_reference: str
    trained_on: TrainingScenes | None = None
    """The scenes that it, and the model that it started from, learned from. Format 1 did not record them."""
    least_pixels: int | None = None
    """A model that learned at many sizes takes smaller photos at their own, down to this area."""

    def was_trained_on(self, segments: Sequence[DriveSegment]) -> list[str]:
        """The names of those that share frames with a training scene."""
        return [segment.name for segment in segments if self.trained_on and self.trained_on.include(segment)]

    def size_for(self, aspect: float, photo_pixels: float = math.inf) -> tuple[int, int]:
        """The size that the model was trained at, or as many pixels in the shape of images that differ."""
        height, width = checked_size(self.resolution)
        if self.least_pixels and (pixels := max(photo_pixels, self.least_pixels)) < height * width:
            return checked_size(size_for(aspect, round(pixels)))
        if abs(aspect - self.image_aspect) < 0.05 * aspect:
            return height, width
        return checked_size(size_for(aspect, height * width))


def _backbone_note(config: ModelConfig) -> Path:
    """Where this machine remembers the local file of a backbone, for a model folder that has left its run."""
    return home() / "backbones" / f"{safe_name(config.backbone_checksum)}.json"


def _for_sharing(config: ModelConfig) -> ModelConfig:
    network, backbone = config.network, config.network.backbone
    path = Path(backbone.weights).expanduser()
    if backbone.weights and (path.is_absolute() or path.exists()):
        if path.exists():
            with suppress(VggdError):
                write_json(_backbone_note(config), {"weights": str(path.absolute())})
        network = replace(network, backbone=replace(backbone, weights=LOCAL_BACKBONE))
    return replace(config, network=network, trained_on=config.trained_on and config.trained_on.for_sharing)


def _local_backbone(folder: Path, config: ModelConfig) -> str:
    """Its file, if the model's run or this machine knows it. Its checksum is verified when it is loaded."""
    run, note = run_of(folder), _backbone_note(config)
    places = [run and read_record(run).backbone, note.exists() and read_json(note)["weights"]]
    return next((str(place) for place in places if place and Path(place).exists()), LOCAL_BACKBONE)


def save_model(folder: Path, network: Vggd, config: ModelConfig, step: int) -> None:
    """A run's config.json fits all of its weights, so the pair is whole at every moment."""
    write_json(folder / "config.json", MODEL_CONFIG.stamped(to_plain(_for_sharing(config))))
    state = {name: value.cpu().contiguous() for name, value in network.trained_state().items()}
    with atomic(folder / WEIGHTS) as temporary:
        temporary.write_bytes(save(state, metadata={"step": str(step)}))


def find_model(source: str | Path) -> Path:
    """The model folder that a run, its config.yml, a model folder or a hub id stands for."""
    if source == BUNDLED:
        return Path(__file__).with_name(BUNDLED)
    path = Path(source).expanduser()
    start = path.parent if path.is_file() else path
    for folder in (start / FOLDER, start):
        if (folder / "config.json").is_file():
            return folder
    remedy = "Give a run that has saved at least once, its config.yml, its `model` folder or a hub id."
    if path.exists() or not is_hub_id(str(source)) or path.parent.is_dir():
        raise VggdError(f"There is no model at {source}. {remedy}")
    fetch(str(source), "config.json", remedy)
    return fetch(str(source), WEIGHTS, remedy).parent


def read_model_config(folder: Path) -> ModelConfig:
    path = folder / "config.json"
    config = from_plain(MODEL_CONFIG.upgraded(read_json(path), path), ModelConfig, path)
    if config.network.backbone.weights == LOCAL_BACKBONE:
        config.network.backbone.weights = _local_backbone(folder, config)
    return config


def read_weights(folder: Path) -> tuple[dict[str, Tensor], int]:
    """The trained tensors, and the step at which they were saved."""
    with open_weights(fetch(str(folder), WEIGHTS, "Copy the whole model folder.")) as file:
        state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return state, int((file.metadata() or {}).get("step", 0))


def checksum(state: dict[str, Tensor]) -> str:
    """The same for a network's trained state and for its file."""
    total = 0
    for name in sorted(state):
        total = zlib.crc32(state[name].float().cpu().contiguous().numpy().data, total)
    return f"{total:08x}"


def load_weights(folder: Path, network: Vggd, config: ModelConfig) -> int:
    """Returns the step at which they were saved."""
    state, step = read_weights(folder)
    network.load_trained_state(state, config.backbone_checksum, folder / WEIGHTS)
    return step


def load_model(folder: Path, device: torch.device, trust_code: bool = False) -> tuple[Vggd, ModelConfig, int]:
    """`trust_code` allows a backbone that the folder names by import path."""
    config = read_model_config(folder)
    if config.network.backbone.weights == LOCAL_BACKBONE and not os.environ.get("VGGD_BACKBONE"):
        raise VggdError(
            f"{folder} was trained on a {config.network.backbone.kind} backbone from a local file, with the checksum "
            f"{config.backbone_checksum}. Set VGGD_BACKBONE to those weights, as a file or a hub id."
        )
    network = Vggd.build(config.network, device, checksum=config.backbone_checksum, trust_code=trust_code).eval()
    return network, config, load_weights(folder, network, config)
