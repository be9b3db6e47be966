"""Starting ns-train from our own commands."""

import copy
from pathlib import Path

import tyro

from vggd_ns.plugin import methods
from vggd_ns.plugin.config import VggdTrainerConfig
from vggd_ns.support.errors import VggdError, suggest
from vggd_ns.training.overrides import Settings, apply_settings

_METHODS = {"vggd": methods.vggd, "vggd-lite": methods.vggd_lite}


def configure(settings: Settings, source: Path, flags: list[str]) -> VggdTrainerConfig:
    """A method's defaults, then a file's settings, then ns-train's flags. Runs are named for the file."""
    settings = dict(settings)
    name = str(settings.pop("method", ""))
    if name not in _METHODS:
        raise VggdError(
            f"{source} needs `method: vggd` or `method: vggd-lite`, not {name!r}. {suggest(name, _METHODS)}"
        )
    config = copy.deepcopy(_METHODS[name].config)
    assert isinstance(config, VggdTrainerConfig)
    config.experiment_name = source.stem
    apply_settings(config, settings, source)
    markers = (tyro.conf.SuppressFixed, tyro.conf.FlagConversionOff)
    return tyro.cli(VggdTrainerConfig, default=config, args=flags, prog=f"vggd train {source.stem}", config=markers)


def train(config: VggdTrainerConfig) -> Path:
    """Returns the run's folder."""
    from nerfstudio.scripts.train import main

    main(config)
    return config.get_base_dir()
