"""config.yml. It names the classes of nerfstudio and of this folder, and holds all other settings as plain data."""

import dataclasses
import typing
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import yaml

from vggd_ns.runs import migrations
from vggd_ns.runs.plain import Plain, from_plain, to_plain
from vggd_ns.support.errors import VggdError

_NAMED = ("nerfstudio.", "vggd_ns.plugin.")

_being_read = ContextVar("being_read", default=False)


def _is_plain_data(kind: object) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind) and not kind.__module__.startswith(_NAMED)


class _Dumper(yaml.Dumper):
    def represent_data(self, data: Any) -> yaml.Node:
        return super().represent_data(to_plain(data) if _is_plain_data(type(data)) else data)


def dump(config: object) -> str:
    return yaml.dump(config, Dumper=_Dumper)


def read(path: Path) -> Any:
    """As nerfstudio does, so the file is as trusted as code."""
    token = _being_read.set(True)
    try:
        return yaml.load(path.read_text("utf-8"), yaml.Loader)
    except yaml.YAMLError as error:
        raise VggdError(f"{path} is damaged: {' '.join(str(error).split())}. Copy it again from the run.") from None
    finally:
        _being_read.reset(token)


def is_being_read() -> bool:
    """Whether `read` is at work, whose caller knows the path."""
    return _being_read.get()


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


def _read_as_plain_data(loader: yaml.Loader, node: Any) -> Any:
    return loader.construct_mapping(node, deep=True)


for _name in migrations.CLASSES_IN_SETTINGS_1:  # nerfstudio reads the file with this loader.
    yaml.Loader.add_constructor(f"tag:yaml.org,2002:python/object:{_name}", _read_as_plain_data)
