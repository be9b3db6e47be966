"""A run's settings, and what happens when nerfstudio saves or loads its config.yml."""

import inspect
import itertools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from nerfstudio.engine.trainer import TrainerConfig
from tyro.conf import Suppress

from vggd_ns.data.dataset import Dataset
from vggd_ns.plugin import stored
from vggd_ns.plugin.pipeline import VggdPipelineConfig
from vggd_ns.plugin.trainer import VggdTrainer
from vggd_ns.runs import checkpoints, migrations
from vggd_ns.runs.model_folder import find_model, read_card
from vggd_ns.runs.record import RunRecord, relocate, save_record
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError, exit_on_user_error
from vggd_ns.support.files import atomic
from vggd_ns.training.learner import TrainingConfig


def _file_being_loaded() -> tuple[Path, bool] | None:
    """The config.yml that nerfstudio is reading, and whether it does so to evaluate.

    nerfstudio hands YAML only the text, and has no flag for a run that has moved. Its frames know the path.
    """
    frame = inspect.currentframe()
    while frame is not None:
        place = (frame.f_code.co_name, Path(frame.f_code.co_filename).name)
        if place == ("eval_setup", "eval_utils.py"):
            return frame.f_locals["config_path"], True
        if place == ("main", "train.py") and getattr(frame.f_locals.get("config"), "load_config", None):
            return frame.f_locals["config"].load_config, False
        frame = frame.f_back
    return None


@dataclass
class VggdTrainerConfig(TrainerConfig):
    _target: type = field(default_factory=lambda: VggdTrainer)
    pipeline: VggdPipelineConfig = field(default_factory=VggdPipelineConfig)  # pyright: ignore[reportIncompatibleVariableOverride]
    training: TrainingConfig = field(default_factory=TrainingConfig)
    load_model: str | None = None
    """Fine-tune: take the network and its weights from this run, model folder or hub id, and start a new schedule."""

    progress_bar: bool = False
    """Show a progress bar. Best with --logging.local-writer.enable False."""

    format: Suppress[int] = migrations.SETTINGS.version
    run_folder: Suppress[Path | None] = None
    """Where a loaded config.yml was found."""
    # nerfstudio's settings that `training` and the network's own precision replace.
    optimizers: Suppress[dict[str, Any]] = field(default_factory=dict)
    gradient_accumulation_steps: Suppress[dict[str, int]] = field(default_factory=dict)
    mixed_precision: Suppress[bool] = False
    use_grad_scaler: Suppress[bool] = False
    log_gradients: Suppress[bool] = False
    load_scheduler: Suppress[bool] = True
    steps_per_eval_batch: Suppress[int] = 0

    @exit_on_user_error()
    def __setstate__(self, state: dict[str, Any]) -> None:
        if not stored.is_from_yaml(state):
            vars(self).update(state)
            return
        stored.restore(self, state, "config.yml")
        if (loading := _file_being_loaded()) is None:
            return
        path, evaluating = loading
        folder = path.resolve().parent
        if (folder / "run.json").exists() and (evaluating or path.name == "config.yml"):
            self.run_folder = folder
        self.pipeline.run_folder = self.get_base_dir()
        relocate(self.pipeline.datamanager, self.get_base_dir())
        if evaluating:
            self.load_step = checkpoints.newest_whole(self.get_checkpoint_dir())

    def get_base_dir(self) -> Path:
        return self.run_folder or super().get_base_dir()

    def set_timestamp(self) -> None:
        self._timestamp_is_ours = self.timestamp == "{timestamp}"
        super().set_timestamp()

    def print_to_terminal(self) -> None:
        """The settings are in config.yml. Printed, they would bury an error."""

    @exit_on_user_error()
    def save_config(self) -> None:
        """Check what can be checked before a folder is made, and save settings that hold from any directory."""
        self._check()
        data = self.pipeline.datamanager
        dataset = Dataset(data)
        dataset.for_training()
        self.data, data.data, data.version, data.resolution = (
            None,
            dataset.source.root,
            dataset.source.folder.name,
            dataset.size,
        )
        self.experiment_name = self.experiment_name or dataset.source.root.name
        self._settle_network()
        for owner, names in (
            (self, ("output_dir", "load_dir", "load_checkpoint")),
            (data, ("labels", "masks", "splits")),
        ):
            for name in names:
                setattr(owner, name, getattr(owner, name) and getattr(owner, name).absolute())
        if self.machine.machine_rank != 0:
            return
        run = self.pipeline.run_folder = self._claim_folder()
        save_record(run, RunRecord(self.experiment_name, str(self.method_name), data))
        with atomic(run / "config.yml") as temporary:
            temporary.write_text(stored.dump(replace(self, run_folder=None)), "utf-8")
        say(f"The run's settings are in {run / 'config.yml'}")

    def _check(self) -> None:
        machine, gpus = self.machine, torch.cuda.device_count()
        if machine.device_type == "mps":
            raise VggdError("There is no renderer for MPS. Pass --machine.device-type cpu.")
        if (
            machine.device_type == "cuda" or machine.num_devices * machine.num_machines > 1
        ) and machine.num_devices > gpus:
            raise VggdError(
                f"The run asks for {machine.num_devices} GPUs on each machine, and this one has {gpus}. "
                "Lower --machine.num-devices, or train on one CPU with --machine.device-type cpu."
            )
        loss = self.pipeline.model.loss
        if (
            min(
                self.max_num_iterations,
                self.training.bins_per_step,
                loss.views_at_once,
                1 if loss.views is None else loss.views,
            )
            < 1
        ):
            raise VggdError("The numbers of steps, of bins a step and of views must each be 1 or more.")
        if self.load_model and (self.load_dir or self.load_checkpoint):
            raise VggdError("--load-model starts anew from a model, and --load-dir resumes a run. Give one of them.")

    def _settle_network(self) -> None:
        model = self.pipeline.model
        if self.load_model and self.run_folder is None:
            folder = find_model(self.load_model).absolute()
            self.load_model = str(folder)
            model.network = replace(read_card(folder).network, memory=model.network.memory)
            say(f"The network's settings and first weights come from {folder}")
        backbone = model.network.backbone
        backbone.weights = os.environ.get("VGGD_BACKBONE") or backbone.weights
        if Path(backbone.weights).exists():
            backbone.weights = str(Path(backbone.weights).absolute())
        if backbone.kind == "vggt" and self.machine.device_type == "cpu":
            say("Without a GPU, vggd is very slow: minutes for each bin. `ns-train vggd-lite` is made for a CPU.")

    def _claim_folder(self) -> Path:
        """A folder that holds checkpoints is only ever resumed. Jobs that start in the same second get one each."""
        if getattr(self, "_timestamp_is_ours", False):
            moment = self.timestamp
            for number in itertools.count(2):
                try:
                    self.get_base_dir().mkdir(parents=True)
                    break
                except FileExistsError:
                    self.timestamp = f"{moment}-{number}"
        run = self.get_base_dir()
        resuming = self.run_folder is not None or (self.load_dir or Path("/")).resolve().is_relative_to(run.resolve())
        if checkpoints.listed(self.get_checkpoint_dir()) and not resuming:
            raise VggdError(
                f"{run} holds a trained run. Resume it with --load-config and its own config.yml, "
                "or start another with a new timestamp."
            )
        run.mkdir(parents=True, exist_ok=True)
        return run
