"""The model folder: config.json and model.safetensors. It holds no frozen weights, no dataset's path and no code."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from vggd_ns.data.segments import DriveSegment
from vggd_ns.geometry.sizes import checked_size, size_for
from vggd_ns.network.model import NetworkConfig, Vggd
from vggd_ns.runs.migrations import CARD
from vggd_ns.runs.plain import from_plain, to_plain
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic, read_json, write_json
from vggd_ns.support.hub import fetch, is_hub_id, open_weights

FOLDER = "model"
"""Its name within a run."""
WEIGHTS = "model.safetensors"
BUNDLED = "bundled"
"""The name of the model that ships in the package."""


@dataclass
class ModelConfig:
    """What config.json holds beside its format version."""

    network: NetworkConfig
    backbone_checksum: str
    resolution: tuple[int, int]
    image_aspect: float
    """Width over height of the training images before they were resized."""
    depth_reference: str
    trained_on: list[DriveSegment] | None = None
    """The scenes that it, and the model that it started from, learned from. Format 1 did not record them."""

    def size_for(self, aspect: float) -> tuple[int, int]:
        """The size that the model was trained at, or as many pixels in the shape of images that differ."""
        height, width = checked_size(self.resolution)
        if abs(aspect - self.image_aspect) < 0.05 * aspect:
            return height, width
        return checked_size(size_for(aspect, height * width))


def save_model(folder: Path, network: Vggd, card: ModelConfig, step: int) -> None:
    """A run's card fits all of its weights, so the pair is whole at every moment."""
    write_json(folder / "config.json", CARD.stamped(to_plain(card)))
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
    return from_plain(CARD.upgraded(read_json(path), path), ModelConfig, path)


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


def load_weights(folder: Path, network: Vggd, card: ModelConfig) -> int:
    """Returns the step at which they were saved."""
    state, step = read_weights(folder)
    network.load_trained_state(state, card.backbone_checksum, folder / WEIGHTS)
    return step


def load_model(folder: Path, device: torch.device, trust_code: bool = False) -> tuple[Vggd, ModelConfig, int]:
    """`trust_code` allows a backbone that the folder names by import path."""
    card = read_model_config(folder)
    network = Vggd.build(card.network, device, checksum=card.backbone_checksum, trust_code=trust_code).eval()
    return network, card, load_weights(folder, network, card)
