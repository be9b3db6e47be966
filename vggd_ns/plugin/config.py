"""What happens when nerfstudio saves or loads a run's config.yml."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from nerfstudio.configs.base_config import LoggingConfig, MachineConfig, ViewerConfig

from vggd_ns.data.dataset import Dataset
from vggd_ns.network.backbones.loading import default_weights
from vggd_ns.plugin import flags, host, stored
from vggd_ns.plugin.datamanager import VggdDataManagerConfig
from vggd_ns.plugin.model import VggdModelConfig
from vggd_ns.plugin.pipeline import VggdPipelineConfig
from vggd_ns.plugin.trainer import TrainerSettings
from vggd_ns.runs import checkpoints, claims, places
from vggd_ns.runs.model_folder import BUNDLED, FOLDER, WEIGHTS, find_model, read_model_config
from vggd_ns.runs.record import RunRecord, is_run, save_record
from vggd_ns.runs.training_scenes import all_scenes
from vggd_ns.support.console import say
from vggd_ns.support.devices import choose_device, default_device_type
from vggd_ns.support.errors import VggdError, exit_on_user_error
from vggd_ns.support.files import atomic
from vggd_ns.training.recipes import METHODS

THIS_MACHINE = "127.0.0.1"


def _absolute(path: Path | None) -> Path | None:
    return path and path.absolute()


def _saved_model(run: Path | None) -> Path | None:
    return run / FOLDER if run is not None and (run / FOLDER / WEIGHTS).exists() else None


@dataclass
class VggdTrainerConfig(TrainerSettings):
    _typed = frozenset()
    """The settings that `vggd train` got from its file and flags."""
    _given = None
    """The names of the settings that the user gave, once a stored file's are mixed with them."""
    _stamped_here = False
    _is_for_viewing = False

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

    def get_base_dir(self) -> Path:
        return self.run_folder or super().get_base_dir()

    def set_timestamp(self) -> None:
        self._stamped_here = self.timestamp == "{timestamp}"
        super().set_timestamp()

    def print_to_terminal(self) -> None:
        """The settings are in config.yml. Printed, they would bury an error."""

    def __setattr__(self, name: str, value: Any) -> None:
        """ns-viewer assigns its own viewer settings, which by default serve every address with no password."""
        is_default_host = name == "viewer" and value.websocket_host == ViewerConfig.websocket_host
        if self._is_for_viewing and is_default_host and "viewer.websocket_host" not in host.typed_names():
            value = replace(value, websocket_host=THIS_MACHINE)
        super().__setattr__(name, value)

    @exit_on_user_error()
    def __setstate__(self, state: dict[str, Any]) -> None:
        if not stored.is_from_yaml(state):
            vars(self).update(state)
            return
        reading = host.reading()
        stored.restore(self, state, reading.path if reading else "config.yml")
        if reading is None:
            if not stored.is_being_read():
                self._say_where_the_run_is_taken_to_be("A config.yml was loaded by code that does not tell its path")
            self._given = set()
        elif reading.refusal is not None:
            raise VggdError(reading.refusal)
        elif reading.command_line is None:
            self._open_for_viewing(reading.path)
        else:
            self._open_for_training(reading.path, reading.command_line)

    def _say_where_the_run_is_taken_to_be(self, cause: str) -> None:
        say(f"{cause}, so its run is taken to be where it was trained, in {self.get_base_dir()}.")

    def _open_for_viewing(self, path: Path) -> None:
        choose_device()  # nerfstudio would take the CPU in place of a card that cannot be used.
        if is_run(path.resolve().parent):
            self.run_folder = path.resolve().parent
        else:
            self._say_where_the_run_is_taken_to_be(f"{path} does not lie in a run's folder")
        run = self.pipeline.run_folder = self.get_base_dir()
        self.load_step = checkpoints.newest_whole(self.get_checkpoint_dir())
        places.relocate(self.pipeline.datamanager, run)
        self._find_backbone(_saved_model(run))
        self._is_for_viewing = True

    def _find_backbone(self, model: Path | None) -> None:
        """For a user who has named none. A trained model's is known by its checksum."""
        self.pipeline.backbone_checksum = None if model is None else read_model_config(model).backbone_checksum
        if model is None:
            backbone = self.pipeline.model.network.backbone
            backbone.weights = default_weights(backbone)

    def _open_for_training(self, path: Path, command_line: Any) -> None:
        """A run's own config.yml resumes it. Any other starts a run with its settings."""
        flags.refuse_other_method(self.method_name, command_line.method_name, path)
        given = command_line.given_settings()
        changed = flags.changes(self, given)
        path = path.resolve()
        origin = self.get_base_dir()
        if is_run(path.parent) and path.name == "config.yml":
            origin = self.run_folder = path.parent
            if "load_dir" in changed and changed["load_dir"].resolve().is_relative_to(origin):
                del changed["load_dir"]
            if "load_model" in changed and self._starts_from(changed["load_model"]):
                del changed["load_model"]
            flags.refuse_in_own_folder(changed, origin)
        flags.apply(self, changed)
        self._given = {*changed} | ({*given} & {flags.WEIGHTS, f"{flags.DATA}data"})
        if is_run(origin):
            self._find_data(origin, self._given)

    def _starts_from(self, model: str) -> bool:
        return self.load_model is not None and self.load_model in (model, str(find_model(model).absolute()))

    def _find_data(self, origin: Path, given: Collection[str]) -> None:
        data, names = self.pipeline.datamanager, flags.under(flags.DATA, given)
        if "data" not in names:
            places.relocate(data, origin, names)
            return
        places.carry_over(data, origin, names)
        if self.run_folder is not None and places.is_other_data(data, origin):
            raise VggdError(f"{data.data} is not the data of {origin}. To learn from it, use `--load-model {origin}`.")

    @exit_on_user_error()
    def save_config(self) -> None:
        """Check what can be checked before a folder is made, and save settings that hold from any directory."""
        given = self._given
        if given is None:
            given = set(self.given_settings())
            self._inherit_from_resumed_run(given)
        self._check()
        self._settle_network(given)
        dataset = self._settle_data(given)
        self.output_dir = self.output_dir.absolute()
        self.load_dir = _absolute(self.load_dir)
        self.load_checkpoint = _absolute(self.load_checkpoint)
        if self.machine.machine_rank != 0:
            return
        run = self.pipeline.run_folder = self._claim_folder()
        names = (str(self.experiment_name), str(self.method_name))
        save_record(
            run,
            RunRecord(
                *names,
                self.pipeline.datamanager,
                all_scenes(dataset),
                run,
                self.pipeline.model.network.backbone.weights,
            ),
        )
        with atomic(run / "config.yml") as temporary:
            temporary.write_text(stored.dump(replace(self, run_folder=None)), "utf-8")
        say(f"The run's settings are in {run / 'config.yml'}")

    def _resumed_run(self) -> Path | None:
        """The run that --load-dir or --load-checkpoint lies in."""
        start = self.load_dir or (self.load_checkpoint and self.load_checkpoint.parent)
        candidates = () if start is None else (start.absolute(), start.absolute().parent)
        return next((run for run in candidates if is_run(run) and (run / "config.yml").is_file()), None)

    def _inherit_from_resumed_run(self, given: set[str]) -> None:
        if (origin := self._resumed_run()) is None:
            return
        earlier = stored.read(origin / "config.yml")
        flags.refuse_other_method(earlier.method_name, self.method_name, origin)
        if self.load_model and earlier._starts_from(self.load_model):
            self.load_model = None  # The command that began the run, with --load-dir added.
        flags.apply(self, flags.inherited(earlier, given))
        self._find_data(origin, given)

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

    def _take_network_of(self, folder: Path, given: set[str]) -> None:
        model, card = self.pipeline.model, read_model_config(folder)
        asked = flags.chosen(self, {name for name in given if name.startswith(flags.NETWORK)})
        if f"{flags.NETWORK}backbone.kind" not in asked:
            card.network.backbone.require_trust(self.trust_code)
        model.network = replace(card.network, memory=model.network.memory)
        flags.apply(self, asked)
        self.load_model = BUNDLED if self.load_model == BUNDLED else str(folder)
        say(f"The network's settings and first weights come from {self.load_model}")

    def _settle_network(self, given: set[str]) -> None:
        start = _saved_model(self.run_folder or self._resumed_run())
        if start is None and self.load_model:
            start = find_model(self.load_model).absolute()
            if "load_model" in given:
                self._take_network_of(start, given)
        self.pipeline.backbone_checksum = None
        if flags.WEIGHTS not in given:
            self._find_backbone(start)
        network = self.pipeline.model.network
        backbone = network.backbone
        if Path(backbone.weights).exists():
            backbone.weights = str(Path(backbone.weights).absolute())
        if start is not None:
            flags.refuse_misfit(network, self.pipeline.backbone_checksum, start, given)
        if backbone.kind == "vggt" and self.machine.device_type == "cpu":
            say("Without a GPU, vggd is very slow: minutes for each bin. `ns-train vggd-lite` is made for a CPU.")

    def _settle_data(self, given: set[str]) -> Dataset:
        data = self.pipeline.datamanager
        sets_area = f"{flags.DATA}default_pixels" in given
        if sets_area and f"{flags.DATA}resolution" not in given:
            data.resolution = None  # An inherited one would beat the flag.
        dataset = Dataset(data)
        dataset.for_training()
        if self.load_model and data.resolution is None and not sets_area:
            data.resolution = read_model_config(find_model(self.load_model)).size_for(
                dataset.aspect
            )  # As `vggd eval` would.
        self.data = None
        self.experiment_name = self.experiment_name or dataset.source.root.name
        data.data = dataset.source.location
        data.version = dataset.source.version
        data.resolution = data.resolution or dataset.size
        data.labels = _absolute(data.labels)
        data.masks = _absolute(data.masks)
        data.splits = _absolute(data.splits)
        return dataset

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
