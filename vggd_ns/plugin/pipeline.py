"""Joins data and model, loads weights strictly, and evaluates bin by bin."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from nerfstudio.pipelines.base_pipeline import Pipeline, VanillaPipelineConfig
from tyro.conf import Suppress

from vggd_ns.data.loading import read_ahead
from vggd_ns.evaluation.benchmark import Benchmark
from vggd_ns.evaluation.scoring import predict, score, summarise
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.pictures import sheets
from vggd_ns.plugin.datamanager import VggdDataManager, VggdDataManagerConfig
from vggd_ns.plugin.model import VggdModel, VggdModelConfig
from vggd_ns.rendering import require_gsplat
from vggd_ns.runs import checkpoints
from vggd_ns.support import ranks
from vggd_ns.support.console import say
from vggd_ns.support.errors import BadFileError, VggdError, exit_on_user_error


@dataclass
class VggdPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: VggdPipeline)
    datamanager: VggdDataManagerConfig = field(default_factory=VggdDataManagerConfig)  # pyright: ignore[reportIncompatibleVariableOverride]
    model: VggdModelConfig = field(default_factory=VggdModelConfig)  # pyright: ignore[reportIncompatibleVariableOverride]
    eval_bins: int = 8
    """Val bins, evenly spread and always the same, that are scored during training."""
    run_folder: Suppress[Path] = Path()
    seed: Suppress[int] = 0


class VggdPipeline(Pipeline):
    datamanager: VggdDataManager  # pyright: ignore[reportIncompatibleVariableOverride]
    _model: VggdModel  # pyright: ignore[reportIncompatibleVariableOverride]

    @exit_on_user_error()
    def __init__(
        self, config: VggdPipelineConfig, device: str | torch.device, test_mode: str = "val", **_: Any
    ) -> None:
        super().__init__()
        self.config, self.step, device = config, 0, torch.device(device)
        require_gsplat(device)
        self.datamanager = config.datamanager.setup(device=device, test_mode=test_mode)
        if ranks.own() == 0:
            say(self.datamanager.dataset.describe())
        self._model = config.model.setup(dataset=self.datamanager.dataset, device=device, seed=config.seed)

    @property
    def model(self) -> VggdModel:
        return self._model

    @cached_property
    def lpips(self) -> Lpips:
        return Lpips(self.device)

    def saved_state(self) -> dict[str, Any]:
        network = self.model.network
        return {
            "format": checkpoints.FORMAT,
            "backbone": network.backbone.fingerprint,
            "weights": network.trained_state(),
        }

    @exit_on_user_error()
    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        source = f"The checkpoint of step {step}"
        if loaded_state.get("format") != checkpoints.FORMAT:
            raise VggdError(f"{source} is of another method or a later release. Check the path, or upgrade vggd_ns.")
        self.model.network.load_trained_state(loaded_state["weights"], loaded_state["backbone"], source)
        self.model.forget_scene()
        self.step = step

    def _watched(self) -> range:
        count = len(self.datamanager.dataset.splits["val"].bin_names)
        return range(0, count, -(-count // max(self.config.eval_bins, 1)))

    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, float], dict[str, torch.Tensor]]:
        """The first watched bin that can be read."""
        for _, bin in read_ahead(self.datamanager.dataset.for_scoring().load, self._watched(), workers=0):
            if not isinstance(bin, BadFileError):
                bin = bin.to(self.device)
                drawn = predict(self.model.network, bin)
                sheet = torch.from_numpy(sheets.comparison_sheet(bin, drawn)) / 255
                return score(bin, drawn, self.lpips).values | {"num_rays": drawn.depth.numel()}, {"bin": sheet}
        return {"num_rays": 0}, {}

    @exit_on_user_error()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, Any]:
        """Every val bin for ns-eval. In training, which gives a step, the ranks share the watched ones."""
        network, dataset = self.model.network, self.datamanager.dataset
        if step is None:
            run = self.config.run_folder
            return Benchmark(
                network, dataset, run, self.step, dataset.depth_reference, picture_folder=output_path
            ).run()
        scores, numbers = {}, self._watched()
        for number, bin in read_ahead(dataset.for_scoring().load, numbers[ranks.own() :: ranks.count()], workers=1):
            if not isinstance(bin, BadFileError):
                bin = bin.to(self.device)
                scores[number] = score(bin, predict(network, bin), self.lpips)
        return summarise(numbers, {number: own for part in ranks.gather(scores) for number, own in part.items()})

    def get_training_callbacks(self, training_callback_attributes: Any) -> list:
        return []

    def get_param_groups(self) -> dict[str, list]:
        return {}
