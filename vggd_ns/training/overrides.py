"""The YAML files of `vggd train`: a method, and the ns-train settings that differ from its defaults."""

import dataclasses
import functools
import math
import typing
from pathlib import Path
from typing import Any

import msgspec
import yaml

from vggd_ns.support.errors import VggdError, suggest

Settings = dict[str, str | list[str]]
"""Values as text, by dotted name. The setting's own type reads them, so that 1e-4 is a number and `no` is not lost."""


def shipped() -> dict[str, Path]:
    """The files of the top-level `configs`, by name. A wheel has them beside this module."""
    in_wheel, in_checkout = Path(__file__).with_name("configs"), Path(__file__).parents[2] / "configs"
    return {path.stem: path for path in sorted(in_wheel.glob("*.yaml")) or sorted(in_checkout.glob("*.yaml"))}


def find_file(name: str, beside: Path = Path()) -> Path:
    """A user's file, or else a shipped one: as `paper`, `paper.yaml` or `configs/paper.yaml`."""
    if (beside / name).is_file():
        return beside / name
    for path in shipped().values():
        if name in (path.stem, path.name, f"configs/{path.name}"):
            return path
    hint = suggest(Path(name).stem, shipped())
    raise VggdError(f"There is no file {beside / name}, and no shipped config of that name. {hint}")


def read_settings(path: Path, including: tuple[Path, ...] = ()) -> Settings:
    """Nested and dotted keys mean the same. `base` names a file whose settings come first."""
    if path.resolve() in including:
        raise VggdError(f"{path} is its own base. Remove the loop.")
    try:
        document = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise VggdError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}. Mend it, and save it as UTF-8."
        ) from None
    if not isinstance(document, yaml.MappingNode):
        raise VggdError(f"{path} must hold `key: value` lines, such as `method: vggd-lite`.")
    settings: Settings = {}

    def collect(node: yaml.Node, name: str) -> None:
        where = f"{path}, line {node.start_mark.line + 1}"
        if isinstance(node, yaml.MappingNode) and name.count(".") < 8:
            for key, value in node.value:
                collect(value, f"{name}.{key.value}".lstrip(".").replace("-", "_"))
        elif name in settings:
            raise VggdError(f"{where}: {name} is given twice. Keep one.")
        elif isinstance(node, yaml.ScalarNode):
            settings[name] = node.value
        elif isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
            settings[name] = [item.value for item in node.value]
        else:
            raise VggdError(f"{where}: {name} must be a value or a list of values.")

    collect(document, "")
    base = settings.pop("base", None)
    inherited = {} if base is None else read_settings(find_file(str(base), path.parent), (*including, path.resolve()))
    return inherited | settings


def flat_settings(config: object) -> dict[str, Any]:
    """The fields of nested dataclasses, by dotted name."""
    settings = {}
    for field in dataclasses.fields(config):  # pyright: ignore[reportArgumentType]
        value = getattr(config, field.name)
        if field.name.startswith("_"):
            continue
        if dataclasses.is_dataclass(value):
            settings |= {f"{field.name}.{name}": inner for name, inner in flat_settings(value).items()}
        else:
            settings[field.name] = value
    return settings


def set_setting(config: object, name: str, value: object) -> None:
    *owners, last = name.split(".")
    setattr(functools.reduce(getattr, owners, config), last, value)


def apply_settings(config: Any, settings: Settings, source: Path) -> None:
    """Set the fields of nested dataclasses."""
    for name, text in settings.items():
        owner, parts = config, name.split(".")
        for depth, part in enumerate(parts):
            known = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
            if part not in known or part.startswith("_"):
                prefix = "".join(f"{earlier}." for earlier in parts[:depth])
                hint = suggest(
                    prefix + part, [prefix + other for other in known if not other.startswith("_")] or [prefix[:-1]]
                )
                raise VggdError(f"{source}: there is no setting {name!r}. {hint}")
            if depth < len(parts) - 1:
                owner = getattr(owner, part)
        kind = typing.get_type_hints(type(owner))[parts[-1]]
        try:
            setattr(owner, parts[-1], _typed(text, kind))
        except (msgspec.ValidationError, TypeError, ValueError) as error:
            choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else None
            hint = suggest(str(text), choices) if choices else f"{error}."
            raise VggdError(f"{source}: {name} cannot be {text!r}. {hint}") from None


def _typed(text: str | list[str], kind: Any) -> Any:
    if isinstance(text, list):
        return msgspec.convert(text, kind, strict=False)
    if type(None) in typing.get_args(kind) and text in ("", "~", "null", "None"):
        return None
    if kind is Path or Path in typing.get_args(kind):
        return Path(text).expanduser()
    if kind is bool:
        return msgspec.convert(yaml.SafeLoader.bool_values.get(text.lower(), text), bool, strict=False)
    if kind in (int, float) and not math.isfinite(float(text)):
        raise ValueError("It must be finite")
    return msgspec.convert(float(text) if kind in (int, float) else text, kind, strict=False)
