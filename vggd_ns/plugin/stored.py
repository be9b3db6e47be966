"""config.yml. It names the classes of nerfstudio and of this folder, and holds all other settings as plain data."""

import dataclasses
import typing
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig, writer

from vggd_ns.plugin.datamanager import VggdDataManagerConfig
from vggd_ns.plugin.model import VggdModelConfig
from vggd_ns.plugin.pipeline import VggdPipelineConfig
from vggd_ns.runs import migrations
from vggd_ns.runs.plain import Plain, from_plain, to_plain
from vggd_ns.support.errors import VggdError

_NAMED = ("nerfstudio.", "vggd_ns.plugin.")
_PYTHON = "tag:yaml.org,2002:python/"

T = TypeVar("T")


def _is_plain_data(kind: object) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind) and not kind.__module__.startswith(_NAMED)


class _Dumper(yaml.Dumper):
    def represent_data(self, data: Any) -> yaml.Node:
        return super().represent_data(to_plain(data) if _is_plain_data(type(data)) else data)


def dump(config: object) -> str:
    return yaml.dump(config, Dumper=_Dumper)


class _SafeLoader(yaml.SafeLoader):
    """Builds only the classes that a config.yml is known to name, and imports nothing."""


def read(path: Path, kind: type[T]) -> T:
    """The trainer's settings, without running code as nerfstudio's reader can."""
    remedy = "Copy it again from the run."
    try:
        state = yaml.load(path.read_text("utf-8"), _SafeLoader)
    except (yaml.YAMLError, ValueError, TypeError, KeyError) as error:
        raise VggdError(f"{path} is damaged: {' '.join(str(error).split())}. {remedy}") from None
    if not isinstance(state, dict) or not isinstance(state.get("pipeline"), VggdPipelineConfig):
        raise VggdError(f"{path} holds no settings of a run of vggd_ns. {remedy}")
    config = kind.__new__(kind)
    restore(config, state, path)
    return config


def is_from_yaml(state: Plain) -> bool:
    """A copy or a pickle of the trainer's settings holds dataclasses instead."""
    return isinstance(state.get("training"), dict)


def restore(config: Any, state: Plain, source: object) -> None:
    """Fill an empty trainer config from what YAML read of it, in any format."""
    pipeline = state["pipeline"]
    stored = {
        "format": state.pop("format", 1),
        "trainer": state,
        "pipeline": vars(pipeline),
        "datamanager": vars(pipeline.datamanager),
        "model": vars(pipeline.model),
    }
    settings = migrations.SETTINGS.upgraded(stored, source)
    _fill(pipeline.datamanager, settings["datamanager"], source)
    _fill(pipeline.model, settings["model"], source)
    _fill(pipeline, settings["pipeline"], source)
    _fill(config, settings["trainer"], source)


def _fill(owner: Any, stored: Plain, source: object) -> None:
    """Through the constructor, so that a setting which the file lacks takes its default."""
    kinds = typing.get_type_hints(type(owner))
    values = {}
    for name, value in stored.items():
        if name not in kinds:
            raise VggdError(f"{source} has the unknown setting {name!r}. Mend it, or copy it again from the run.")
        values[name] = from_plain(value, kinds[name], source) if _is_plain_data(kinds[name]) else value
    owner.__init__(**values)


def _as_plain_data(loader: Any, node: yaml.Node) -> Plain:
    """Without `_target`, a class, which takes its default."""
    return {name: value for name, value in loader.construct_mapping(node, deep=True).items() if name != "_target"}


def _as_instance(kind: type, loader: Any, node: yaml.Node) -> Any:
    """Ours start empty, since `restore` fills them."""
    instance = kind() if kind.__module__.startswith("nerfstudio.") else object.__new__(kind)
    vars(instance).update(_as_plain_data(loader, node))
    return instance


def _as_call(function: Callable, loader: Any, node: yaml.Node) -> Any:
    return function(*loader.construct_sequence(node, deep=True))


def _add_constructors() -> None:
    for name in migrations.CLASSES_IN_SETTINGS_1:
        for loader in (yaml.Loader, _SafeLoader):  # nerfstudio reads the file with the first.
            loader.add_constructor(f"{_PYTHON}object:{name}", _as_plain_data)
    ours = (VggdPipelineConfig, VggdDataManagerConfig, VggdModelConfig)
    classes = (*ours, LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig)
    constructors = {f"object:{kind.__module__}.{kind.__name__}": partial(_as_instance, kind) for kind in classes}
    constructors |= {
        "object:vggd_ns.plugin.config.VggdTrainerConfig": _as_plain_data,
        "object/apply:nerfstudio.utils.writer.EventName": partial(_as_call, writer.EventName),
        # Early releases of Python 3.11, such as Debian 12's, write an enum's member by its name.
        "object/apply:builtins.getattr": partial(_as_call, lambda _, name: writer.EventName[name]),
        "object/apply:pathlib.PosixPath": partial(_as_call, Path),
        "object/apply:pathlib._local.PosixPath": partial(_as_call, Path),
        "tuple": partial(_as_call, lambda *items: items),
    }
    for name, constructor in constructors.items():
        _SafeLoader.add_constructor(_PYTHON + name, constructor)
    _SafeLoader.add_multi_constructor(f"{_PYTHON}name:", lambda *_: None)


_add_constructors()
