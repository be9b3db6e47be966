"""Flags beside --load-config, --load-dir and --load-model. Each takes effect, or is refused."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from vggd_ns.network import NetworkConfig, Vggd
from vggd_ns.runs.model_folder import load_weights, read_model_config
from vggd_ns.support.errors import VggdError
from vggd_ns.support.imports import is_import_path
from vggd_ns.training.overrides import flat_settings, set_setting

DATA = "pipeline.datamanager."
MODEL = "pipeline.model."
NETWORK = f"{MODEL}network."
WEIGHTS = f"{NETWORK}backbone.weights"

_ALIASES = ("data", "prompt", "load_config")
"""nerfstudio has passed these on already."""
_PLACE = ("output_dir", "experiment_name", "timestamp", "relative_model_dir")
_SOURCES = ("load_dir", "load_step", "load_checkpoint", "load_model")
_FREE_DATA = ("data", "labels", "workers", "depth_reference", "odd_rig", "find_masks", "augmentation.")
"""The other data settings decide what a run's bins are, and so what its scores mean."""
_FREE_NETWORK = ("memory.", "bfloat16", "cpu_bfloat16", "depth_from", "backbone.weights")
"""These cannot change a trained tensor's shape."""


def as_flags(names: Collection[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in sorted(names))


def given_settings(config: object, defaults: object, typed: Collection[str]) -> dict[str, Any]:
    """Those that were typed, and those that a program has changed from the method's defaults."""
    usual = flat_settings(defaults)
    return {
        name: value
        for name, value in flat_settings(config).items()
        if name not in _ALIASES and (name in typed or value != usual.get(name))
    }


def chosen(config: object, names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in flat_settings(config).items() if name in names}


def under(prefix: str, names: Collection[str]) -> set[str]:
    return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}


def changes(stored: object, given: dict[str, Any]) -> dict[str, Any]:
    """The given settings that differ from the stored ones."""
    before = flat_settings(stored)
    absolute = {name: value.absolute() if isinstance(value, Path) else value for name, value in given.items()}
    return {name: given[name] for name, value in absolute.items() if value != before.get(name)}


def apply(config: object, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        set_setting(config, name, value)


def inherited(stored: object, given: Collection[str]) -> dict[str, Any]:
    """What a run that resumes in a new folder takes from the old one."""
    fresh = {*given, *_ALIASES, *_SOURCES, "output_dir", "timestamp", "run_folder", "start_paused", "trust_code"}
    return {name: value for name, value in flat_settings(stored).items() if name not in fresh}


def require_trust(config: Any, prefix: str, given: Collection[str], source: Path) -> None:
    """Refuse an import path, among the settings under `prefix`, that came from `source` and not from the user."""
    for name, value in flat_settings(config).items():
        if config.trust_code or not name.startswith(prefix) or name in given:
            continue
        for text in value if isinstance(value, tuple | list) else [value]:
            if isinstance(text, str) and is_import_path(path := text.partition("=")[0]):
                raise VggdError(
                    f"{source} names the Python code {path} as {as_flags([name])}, and loading it runs that code. "
                    "If you trust it, pass --trust-code True."
                )


def refuse_in_own_folder(changed: Collection[str], run: Path) -> None:
    """A run keeps its folder, its start and its bins."""
    fixed = {name for name in changed if name in (*_PLACE, *_SOURCES)}
    fixed |= {DATA + name for name in under(DATA, changed) if not name.startswith(_FREE_DATA)}
    if fixed:
        raise VggdError(
            f"--load-config resumes {run} in its own folder, where {as_flags(fixed)} cannot change. "
            f"To go on in a new folder with other settings, pass `--load-dir {run}` instead."
        )


def refuse_other_method(stored: str | None, typed: str | None, source: Path) -> None:
    if stored != typed:
        raise VggdError(f"{source} is a run of {stored}, not of {typed}. Resume it with `ns-train {stored}`.")


def refuse_unloadable(network: NetworkConfig, checksum: str | None, model: Path, given: Collection[str]) -> None:
    """A network flag takes effect as long as the model's weights still fit."""
    model_config = read_model_config(model)
    trained, asked = flat_settings(model_config.network), flat_settings(network)
    suspects = [
        NETWORK + name
        for name in under(NETWORK, given)
        if not name.startswith(_FREE_NETWORK) and asked[name] != trained[name]
    ]
    if not suspects:
        return
    trial = Vggd.build(network, torch.device("cpu"), checksum=checksum, trust_code=True)
    try:
        load_weights(model, trial, model_config)
    except VggdError as error:
        raise VggdError(
            f"The weights of {model} do not fit the network that {as_flags(suspects)} asks for. "
            f"Leave that out, or train from the start. {error}"
        ) from None
