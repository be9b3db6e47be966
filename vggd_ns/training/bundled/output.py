"""A training's output: its latest checkpoint in full precision, and a model folder in half precision."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from vggd_ns.network import NetworkConfig, Vggd
from vggd_ns.runs import checkpoints
from vggd_ns.runs.model_folder import FOLDER, ModelConfig, save_model
from vggd_ns.support.errors import VggdError


def with_depth_factor(config: NetworkConfig, factor: float) -> NetworkConfig:
    """The same network, with every depth times `factor`."""
    neck = config.neck
    road = replace(neck.road, usual_height=round(factor * neck.road.usual_height, 4))
    return replace(config, neck=replace(neck, road=road, street_depth=round(factor * neck.street_depth, 4)))


class Output:
    def __init__(self, folder: Path, config: ModelConfig, inputs: dict[str, Any]) -> None:
        """`inputs` are all that the weights depend on, by name. Only a checkpoint with the same ones is resumed."""
        self.model = folder / FOLDER
        self.checkpoints = folder / "checkpoints"
        self.config = config
        self.inputs = inputs

    def resume(self, network: Vggd) -> tuple[int, dict[int, Any]]:
        """Load the latest weights, if there are any. Returns the steps done and the optimizer's moments."""
        if not checkpoints.listed(self.checkpoints):
            if self.model.exists():
                raise VggdError(f"{self.model} exists, and has no checkpoint to resume. Choose another --output.")
            return 0, {}
        step = checkpoints.newest_whole(self.checkpoints)
        path = checkpoints.path_of(self.checkpoints, step)
        content = checkpoints.load(path)
        if changed := [name for name, value in self.inputs.items() if content.get("inputs", {}).get(name) != value]:
            raise VggdError(
                f"{path} was trained with another {', '.join(changed)}. Repeat its command to resume it, "
                "or choose another --output."
            )
        network.load_trained_state(content["weights"], self.config.backbone_checksum, path)
        return step, content["moments"]

    def save_checkpoint(self, step: int, network: Vggd, optimizer: torch.optim.Optimizer) -> None:
        content = {
            "inputs": self.inputs,
            "weights": network.trained_state(),
            "moments": optimizer.state_dict()["state"],
        }
        checkpoints.save(self.checkpoints, step, content)
        checkpoints.prune(self.checkpoints, keep=step)

    @cached_property
    def _half(self) -> Vggd:
        """A twin of the network, only to be saved."""
        return Vggd.build(self.config.network, torch.device("cpu")).half()

    def save_model(self, step: int, network: Vggd) -> None:
        self._half.load_state_dict(network.trained_state(), strict=False)
        save_model(self.model, self._half, self.config, step)
