"""The methods' settings, and what happens when nerfstudio saves or loads them as config.yml."""

import itertools
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from nerfstudio.configs.base_config import LoggingConfig, MachineConfig, ViewerConfig

from vggd_ns.plugin import flags, host, resolve, stored
from vggd_ns.plugin.datamanager import VggdDataManagerConfig
from vggd_ns.plugin.model import VggdModelConfig
from vggd_ns.plugin.pipeline import VggdPipelineConfig
from vggd_ns.plugin.trainer import TrainerSettings
from vggd_ns.runs import claims
from vggd_ns.runs.record import RunRecord, save_record
from vggd_ns.runs.training_scenes import all_scenes
from vggd_ns.support.console import say
from vggd_ns.support.devices import choose_device, default_device_type
from vggd_ns.support.errors import VggdError, exit_on_user_error
from vggd_ns.support.files import atomic
from vggd_ns.training.recipes import METHODS

THIS_MACHINE = "127.0.0.1"


@dataclass
class VggdTrainerConfig(TrainerSettings):
    _typed = frozenset()
    """The settings that `vggd train` got from its file and flags."""
    _given = None
    """The names of the settings that the user gave, once a stored file's are mixed with them."""
    _stamped_here = False

    @staticmethod
    def of_method(name: str) -> "VggdTrainerConfig":
        recipe = METHODS[name]()
        return VggdTrainerConfig(
            method_name=name,
            max_num_iterations=recipe.steps,
            steps_per_save=min(500, recipe.steps // 12),
            training=recipe.training,
            pipeline=VggdPipelineConfig(
                datamanager=VggdDataManagerConfig(default_pixels=recipe.pixels, augmentation=recipe.augmentation),
                model=VggdModelConfig(network=recipe.network, loss=recipe.loss),
            ),
            machine=MachineConfig(device_type="cuda" if default_device_type() == "cuda" else "cpu"),
            logging=LoggingConfig(profiler="none"),
            viewer=ViewerConfig(websocket_host=THIS_MACHINE, quit_on_train_completion=True),
            vis="tensorboard",
        )

    def note_typed(self, names: Collection[str]) -> None:
        self._typed = frozenset(names)

    def given_settings(self) -> dict[str, Any]:
        """By dotted name. For settings that come from a command line, not from a config.yml."""
        given = flags.given_settings(self, self.of_method(str(self.method_name)), self._typed | host.typed_names())
        if self.data is not None:
            given[f"{flags.DATA}data"] = self.data
        if self._stamped_here:
            del given["timestamp"]
        return given

    def set_timestamp(self) -> None:
        self._stamped_here = self.timestamp == "{timestamp}"
        super().set_timestamp()

    def print_to_terminal(self) -> None:
        """The settings are in config.yml. Printed, they would bury an error."""

    def __setattr__(self, name: str, value: Any) -> None:
        """ns-viewer puts in viewer settings of its own, which by default serve every address with no password."""
        is_replaced = name == "viewer" and "viewer" in vars(self)
        is_default_host = is_replaced and value.websocket_host == ViewerConfig.websocket_host
        if is_default_host and "viewer.websocket_host" not in host.names_in(sys.argv[1:]):
            value = replace(value, websocket_host=THIS_MACHINE)
        super().__setattr__(name, value)

    @exit_on_user_error()
    def __setstate__(self, state: dict[str, Any]) -> None:
        """YAML calls this as it reads a config.yml, which is the only moment at which nerfstudio lets a plugin act."""
        if not stored.is_from_yaml(state):
            vars(self).update(state)
            return
        reading = host.reading()
        stored.restore(self, state, reading.path if reading else "config.yml")
        self._given = set()
        if reading is None:
            cause = "A config.yml was loaded by code that does not tell its path"
            resolve.say_where_the_run_is_taken_to_be(self, cause)
        elif reading.command_line is None:
            choose_device()  # nerfstudio would take the CPU in place of a GPU that cannot be used.
            self._become(resolve.for_inference(self, reading.path))
        else:
            flags.refuse_other_method(self.method_name, reading.command_line.method_name, reading.path)
            resolved, given = resolve.with_load_config(self, reading.path, reading.command_line.given_settings())
            self._become(resolved)
            self._given = given

    def _become(self, resolved: "VggdTrainerConfig") -> None:
        """nerfstudio goes on with the object that it has."""
        vars(self).update(vars(resolved))

    @exit_on_user_error()
    def save_config(self) -> None:
        """Check what can be checked before a folder is made, and then save the settings."""
        given = self._given
        if given is None:
            given = set(self.given_settings())
            self._become(resolve.with_load_dir(self, given))
        self._check()
        resolved, dataset = resolve.for_training(self, given)
        self._become(resolved)
        if self.machine.machine_rank != 0:
            return
        run = self.pipeline.run_folder = self._claim_folder()
        names = (str(self.experiment_name), str(self.method_name))
        backbone = self.pipeline.model.network.backbone.weights
        save_record(run, RunRecord(*names, self.pipeline.datamanager, all_scenes(dataset), run, backbone))
        with atomic(run / "config.yml") as temporary:
            temporary.write_text(stored.dump(replace(self, run_folder=None)), "utf-8")
        say(f"The run's settings are in {run / 'config.yml'}")

    def _check(self) -> None:
        machine, loss = self.machine, self.pipeline.model.loss
        gpus = torch.cuda.device_count()
        if machine.device_type == "mps":
            raise VggdError("There is no renderer for MPS. Pass --machine.device-type cpu.")
        if machine.device_type == "cuda" and default_device_type() == "cuda":
            choose_device()
        needs_gpus = machine.device_type == "cuda" or machine.num_devices * machine.num_machines > 1
        if needs_gpus and machine.num_devices > gpus:
            raise VggdError(
                f"The run asks for {machine.num_devices} GPUs on each machine, and this one has {gpus}. "
                "Lower --machine.num-devices, or train on one CPU with --machine.device-type cpu."
            )
        if machine.device_type == "cpu" and gpus:
            say("This run trains on the CPU. Pass --machine.device-type cuda to use the GPU.")
        counts = (self.max_num_iterations, self.training.bins_per_step, loss.views_at_once, loss.views)
        if any(count is not None and count < 1 for count in counts):
            raise VggdError("The numbers of steps, of bins a step and of views must each be 1 or more.")
        sources = [name for name in ("load_model", "load_dir", "load_checkpoint") if getattr(self, name)]
        if len(sources) > 1:
            raise VggdError(f"{flags.as_flags(sources)} each say where the run begins. Give one of them.")
        if self.load_step is not None and self.load_dir is None:
            raise VggdError("--load-step chooses a checkpoint of --load-dir. Give both, or neither.")

    def _claim_folder(self) -> Path:
        """Jobs that start in the same second get a folder each."""
        if self._stamped_here:
            moment = self.timestamp
            for number in itertools.count(2):
                try:
                    self.get_base_dir().mkdir(parents=True)
                    break
                except FileExistsError:
                    self.timestamp = f"{moment}-{number}"
        run = self.get_base_dir()
        loads_itself = self.load_dir is not None and self.load_dir.resolve().is_relative_to(run.resolve())
        claims.claim(run, self.get_checkpoint_dir(), resuming=self.run_folder is not None or loads_itself)
        return run
