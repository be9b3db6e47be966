"""Starting ns-train from our own commands."""

from pathlib import Path

import tyro

from vggd_ns.plugin import host
from vggd_ns.plugin.config import VggdTrainerConfig
from vggd_ns.support.errors import VggdError, suggest
from vggd_ns.training.overrides import Settings, apply_settings
from vggd_ns.training.recipes import METHODS


def configure(settings: Settings, source: Path, flags: list[str]) -> VggdTrainerConfig:
    """A method's defaults, then a file's settings, then ns-train's flags. Runs are named for the file."""
    settings = dict(settings)
    name = str(settings.pop("method", ""))
    if name not in METHODS:
        raise VggdError(f"{source} needs `method: vggd` or `method: vggd-lite`, not {name!r}. {suggest(name, METHODS)}")
    config = VggdTrainerConfig.of_method(name)
    config.experiment_name = source.stem
    apply_settings(config, settings, source)
    markers = (tyro.conf.SuppressFixed, tyro.conf.FlagConversionOff)
    config = tyro.cli(VggdTrainerConfig, default=config, args=flags, prog=f"vggd train {source.stem}", config=markers)
    config.note_typed({*settings, *host.names_in(flags)})
    return config


def train(config: VggdTrainerConfig, quiet: bool = False) -> Path:
    """Returns the run's folder. `quiet` silences nerfstudio's own messages."""
    from nerfstudio.scripts.train import main
    from nerfstudio.utils.rich_utils import CONSOLE

    was_quiet, CONSOLE.quiet = CONSOLE.quiet, quiet
    try:
        main(config)
    finally:
        CONSOLE.quiet = was_quiet
    return config.get_base_dir()
