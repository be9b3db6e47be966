"""Joins data and model, loads weights strictly, and hands evaluation to our own code."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from nerfstudio.pipelines.base_pipeline import Pipeline, VanillaPipelineConfig
from tyro.conf import Suppress

from vggd_ns.data.dataset import Dataset
from vggd_ns.evaluation.benchmark import Benchmark, Request
from vggd_ns.evaluation.watch import Watch
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.plugin.datamanager import VggdDataManager, VggdDataManagerConfig
from vggd_ns.plugin.model import VggdModel, VggdModelConfig
from vggd_ns.plugin.viewer.sequences import sequences_of_bins
from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import require_gsplat
from vggd_ns.runs import places
from vggd_ns.runs.migrations import CHECKPOINT
from vggd_ns.runs.model_folder import ModelConfig, load_weights, read_model_config
from vggd_ns.runs.plain import from_plain, to_plain
from vggd_ns.runs.training_scenes import TrainingScenes
from vggd_ns.support import ranks
from vggd_ns.support.console import say
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import VggdError, exit_on_user_error


@dataclass
class VggdPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: VggdPipeline)
    datamanager: VggdDataManagerConfig = field(default_factory=VggdDataManagerConfig)  # pyright: ignore[reportIncompatibleVariableOverride]
    model: VggdModelConfig = field(default_factory=VggdModelConfig)  # pyright: ignore[reportIncompatibleVariableOverride]
    eval_bins: int = 8
    """Val bins, evenly spread and always the same, that are scored during training. 0 scores none."""
    run_folder: Suppress[Path] = Path()
    seed: Suppress[int] = 0
    backbone_checksum: Suppress[str | None] = None
    """Of the backbone that the weights to be loaded were trained on."""


class VggdPipeline(Pipeline):
    datamanager: VggdDataManager  # pyright: ignore[reportIncompatibleVariableOverride]
    _model: VggdModel  # pyright: ignore[reportIncompatibleVariableOverride]

    @exit_on_user_error()
    def __init__(
        self, config: VggdPipelineConfig, device: str | torch.device, test_mode: str = "val", **_: Any
    ) -> None:
        super().__init__()
        self.config = config
        self.step = 0
        device = choose_device(device)
        require_gsplat(device)
        self.datamanager = config.datamanager.setup(device=device, test_mode=test_mode, run_folder=config.run_folder)
        dataset = self.datamanager.dataset
        if ranks.rank() == 0:
            say(dataset.describe())
        # The settings are the user's own flags, or a config.yml, which nerfstudio has already run as code.
        checksum = config.backbone_checksum
        network = Vggd.build(config.model.network, device, config.seed, checksum=checksum, trust_code=True)
        fingerprint = network.backbone.fingerprint
        model_config = ModelConfig(
            network.config, fingerprint, dataset.size, dataset.aspect, dataset.depth_reference, TrainingScenes()
        )
        self.reconstructor = Reconstructor(network, model_config)
        is_training = test_mode == "val"
        options = DisplayOptions.from_environment(detail=not is_training)
        shown = dataset if is_training else Dataset(config.datamanager, benchmark=False)
        state = ViewerState(self.reconstructor, sequences_of_bins(shown), options)
        self._model = VggdModel(config.model, state, config.run_folder / "exports", dataset)

    @property
    def model(self) -> VggdModel:
        return self._model

    @cached_property
    def lpips(self) -> Lpips:
        return Lpips(self.device)

    @cached_property
    def watch(self) -> Watch:
        return Watch(self.reconstructor, self.datamanager.dataset, self.config.eval_bins)

    def saved_state(self) -> dict[str, Any]:
        network = self.reconstructor.network
        state = {
            "backbone": network.backbone.fingerprint,
            "weights": network.trained_state(),
            "trained_on": to_plain(self.reconstructor.model_config.trained_on),
        }
        return CHECKPOINT.stamped(state)

    @exit_on_user_error()
    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        source = f"The checkpoint of step {step}"
        if "weights" not in loaded_state:
            raise VggdError(f"{source} is of another method. Check the path.")
        state = CHECKPOINT.upgraded(loaded_state, source)
        self.reconstructor.network.load_trained_state(state["weights"], state["backbone"], source)
        if state["trained_on"] is None:  # Format 1. Its run keeps its split.
            self.note_training_scenes()
        else:
            self.reconstructor.model_config.trained_on = from_plain(state["trained_on"], TrainingScenes, source)
        self.model.forget_scene()
        self.step = step

    def start_from(self, model: Path) -> None:
        """Take a model folder's weights, and its record of the scenes that they learned from."""
        load_weights(model, self.reconstructor.network, read_model_config(model))
        trained_on = places.trained_on(model)
        if trained_on is None and ranks.rank() == 0:
            say(f"It is not recorded which scenes {model} was trained on. Scores of this run will say so.")
        self.reconstructor.model_config.trained_on = trained_on or TrainingScenes(complete=False)
        self.model.forget_scene()

    def note_training_scenes(self) -> None:
        config = self.reconstructor.model_config
        config.trained_on = (config.trained_on or TrainingScenes()).with_segments(
            self.datamanager.dataset.seen("train")
        )

    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, float], dict[str, torch.Tensor]]:
        picture = self.watch.picture()
        return {}, {} if picture is None else {"bin": torch.from_numpy(picture) / 255}

    @exit_on_user_error()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, Any]:
        """Every val bin for ns-eval. In training, which gives a step, the watched ones."""
        if step is not None:
            # On a CPU, LPIPS of the watched bins would take longer than a hundred steps.
            return self.watch.scores(self.lpips if self.device.type == "cuda" else None)
        request = Request(pictures=output_path)
        return Benchmark(self.reconstructor, self.datamanager.dataset, self.config.run_folder, self.step, request).run()

    def get_training_callbacks(self, training_callback_attributes: Any) -> list:
        return []

    def get_param_groups(self) -> dict[str, list]:
        return {}
