"""From stored settings and flags to the settings that a command works with.

Each public function returns new settings. It may read the run and its data, writes nothing, and knows nothing of how
nerfstudio calls it.
"""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from vggd_ns.data.dataset import Dataset
from vggd_ns.network.backbones.loading import default_weights
from vggd_ns.plugin import flags, stored
from vggd_ns.plugin.trainer import TrainerSettings
from vggd_ns.runs import checkpoints, places
from vggd_ns.runs.model_folder import BUNDLED, FOLDER, WEIGHTS, find_model, read_model_config
from vggd_ns.runs.record import is_run
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError

Settings = TypeVar("Settings", bound=TrainerSettings)


def for_inference(settings: Settings, path: Path) -> Settings:
    """The run that the config.yml at `path` lies in, with its newest checkpoint, its data and its backbone."""
    config = deepcopy(settings)
    if is_run(path.resolve().parent):
        config.run_folder = path.resolve().parent
    else:
        say_where_the_run_is_taken_to_be(config, f"{path} does not lie in a run's folder")
    run = config.pipeline.run_folder = config.get_base_dir()
    config.load_step = checkpoints.newest_whole(config.get_checkpoint_dir())
    places.relocate(config.pipeline.datamanager, run)
    _find_backbone(config, _saved_model(run))
    return config


def with_load_config(settings: Settings, path: Path, given: dict[str, Any]) -> tuple[Settings, set[str]]:
    """A run's own config.yml resumes it. Any other starts a run. Also returns the names of the flags that count."""
    config, path = deepcopy(settings), path.resolve()
    changed = flags.changes(config, given)
    origin = config.get_base_dir()
    if is_run(path.parent) and path.name == "config.yml":
        origin = config.run_folder = path.parent
        if "load_dir" in changed and changed["load_dir"].resolve().is_relative_to(origin):
            del changed["load_dir"]
        if "load_model" in changed and _starts_from(config, changed["load_model"]):
            del changed["load_model"]
        flags.refuse_in_own_folder(changed, origin)
    flags.apply(config, changed)
    names = {*changed} | ({*given} & {flags.WEIGHTS, f"{flags.DATA}data"})
    if is_run(origin):
        _find_data(config, origin, names)
    return config, names


def with_load_dir(settings: Settings, given: Collection[str]) -> Settings:
    """What the flags do not give comes from the run that --load-dir or --load-checkpoint lies in, if there is one."""
    config = deepcopy(settings)
    if (origin := _resumed_run(config)) is None:
        return config
    earlier = stored.read(origin / "config.yml", type(config))
    flags.refuse_other_method(earlier.method_name, config.method_name, origin)
    if config.load_model and _starts_from(earlier, config.load_model):
        config.load_model = None  # The command that began the run, with --load-dir added.
    flags.apply(config, flags.inherited(earlier, given))
    flags.require_trust(config, flags.MODEL, given, origin)
    _find_data(config, origin, given)
    return config


def for_training(settings: Settings, given: Collection[str]) -> tuple[Settings, Dataset]:
    """With the network, the backbone and the working size settled, and paths that hold from any directory."""
    config = deepcopy(settings)
    _settle_network(config, given)
    dataset = _settle_data(config, given)
    config.output_dir = config.output_dir.absolute()
    config.load_dir = _absolute(config.load_dir)
    config.load_checkpoint = _absolute(config.load_checkpoint)
    return config, dataset


def say_where_the_run_is_taken_to_be(config: TrainerSettings, cause: str) -> None:
    say(f"{cause}, so its run is taken to be where it was trained, in {config.get_base_dir()}.")


def _absolute(path: Path | None) -> Path | None:
    return path and path.absolute()


def _saved_model(run: Path | None) -> Path | None:
    return run / FOLDER if run is not None and (run / FOLDER / WEIGHTS).exists() else None


def _resumed_run(config: TrainerSettings) -> Path | None:
    start = config.load_dir or (config.load_checkpoint and config.load_checkpoint.parent)
    candidates = () if start is None else (start.absolute(), start.absolute().parent)
    return next((run for run in candidates if is_run(run) and (run / "config.yml").is_file()), None)


def _starts_from(config: TrainerSettings, model: str) -> bool:
    return config.load_model is not None and config.load_model in (model, str(find_model(model).absolute()))


def _find_backbone(config: TrainerSettings, model: Path | None) -> None:
    """For a user who has named none. A trained model's is known by its checksum."""
    config.pipeline.backbone_checksum = None if model is None else read_model_config(model).backbone_checksum
    if model is None:
        backbone = config.pipeline.model.network.backbone
        backbone.weights = default_weights(backbone)


def _find_data(config: TrainerSettings, origin: Path, given: Collection[str]) -> None:
    data, names = config.pipeline.datamanager, flags.under(flags.DATA, given)
    if "data" not in names:
        places.relocate(data, origin, names)
        return
    places.carry_over(data, origin, names)
    if config.run_folder is not None and places.is_other_data(data, origin):
        raise VggdError(f"{data.data} is not the data of {origin}. To learn from it, use `--load-model {origin}`.")


def _take_network_of(config: TrainerSettings, folder: Path, given: Collection[str]) -> None:
    model = config.pipeline.model
    asked = flags.chosen(config, {name for name in given if name.startswith(flags.NETWORK)})
    model.network = replace(read_model_config(folder).network, memory=model.network.memory)
    flags.apply(config, asked)
    flags.require_trust(config, flags.NETWORK, given, folder)
    config.load_model = BUNDLED if config.load_model == BUNDLED else str(folder)
    say(f"The network's settings and first weights come from {config.load_model}")


def _is_of_an_earlier_bundled_model(config: TrainerSettings) -> bool:
    """A stored config.yml holds the network of the model that its own release shipped."""
    widths = read_model_config(find_model(BUNDLED)).network.neck.level_widths
    return config.load_model == BUNDLED and tuple(config.pipeline.model.network.neck.level_widths) != widths


def _settle_network(config: TrainerSettings, given: Collection[str]) -> None:
    start = _saved_model(config.run_folder or _resumed_run(config))
    if start is None and config.load_model:
        start = find_model(config.load_model).absolute()
        if "load_model" in given or _is_of_an_earlier_bundled_model(config):
            _take_network_of(config, start, given)
    config.pipeline.backbone_checksum = None
    if flags.WEIGHTS not in given:
        _find_backbone(config, start)
    network = config.pipeline.model.network
    backbone = network.backbone
    if Path(backbone.weights).exists():
        backbone.weights = str(Path(backbone.weights).absolute())
    if start is not None:
        flags.refuse_unloadable(network, config.pipeline.backbone_checksum, start, given)
    if backbone.kind == "vggt" and config.machine.device_type == "cpu":
        say("Without a GPU, vggd is very slow: minutes for each bin. `ns-train vggd-lite` is made for a CPU.")


def _settle_data(config: TrainerSettings, given: Collection[str]) -> Dataset:
    data = config.pipeline.datamanager
    sets_area = f"{flags.DATA}default_pixels" in given
    if sets_area and f"{flags.DATA}resolution" not in given:
        data.resolution = None  # An inherited one would beat the flag.
    dataset = Dataset(data)
    dataset.for_training()
    if config.load_model and data.resolution is None and not sets_area:  # As `vggd eval` would.
        data.resolution = read_model_config(find_model(config.load_model)).size_for(dataset.aspect)
    config.data = None
    config.experiment_name = config.experiment_name or dataset.source.root.name
    data.data = dataset.source.location
    data.version = dataset.source.version
    data.resolution = data.resolution or dataset.size
    data.labels = _absolute(data.labels)
    data.masks = _absolute(data.masks)
    data.splits = _absolute(data.splits)
    return dataset
