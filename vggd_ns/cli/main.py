"""Choosing the subcommand."""

import sys
from importlib import import_module

from vggd_ns.support.errors import VggdError, exit_on_user_error, suggest
from vggd_ns.support.interrupts import exit_on_interrupt

COMMANDS = {
    "reconstruct": ("scenes", "one frame, or with --frames a whole drive, to a scene, a web page and a video"),
    "view": ("scenes", "look at any data with any model, in a browser"),
    "replay": ("scenes", "a whole dataset from another rig, along another path or with other traffic"),
    "export": ("scenes", "a whole drive for splatfacto and nerfstudio's other methods"),
    "demo": ("models", "the whole job on generated streets, with no dataset"),
    "train": ("models", "ns-train with the settings of a YAML file"),
    "eval": ("models", "score a model: on other data, with LiDAR or detail, on several GPUs"),
    "report": ("models", "one table and picture of several evaluated runs"),
    "setup": ("prepare", "build gsplat and fetch weights ahead of time"),
    "inspect": ("prepare", "what a dataset holds, and what is left out"),
    "check": ("prepare", "a few minutes' proof that a long run will work"),
    "label": ("prepare", "masks of the car's body, or depth labels from a teacher"),
}
"""Each command's folder and job. A command's file imports torch only once it runs, so that its help is quick."""


@exit_on_user_error()
@exit_on_interrupt()
def main(arguments: list[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        lines = (f"  {command:<12} {job}" for command, (_, job) in COMMANDS.items())
        print("usage: vggd COMMAND [--help]", "", "A car's cameras to 3D Gaussians in one pass.", "", *lines, sep="\n")
        return
    if name not in COMMANDS:
        raise VggdError(f"There is no command {name!r}. {suggest(name, COMMANDS)}")
    folder, _ = COMMANDS[name]
    command = import_module(f"vggd_ns.cli.{folder}.{name}")
    if name == "train":  # Its flags are ns-train's.
        command.run(rest)
    else:
        import tyro

        tyro.cli(command.run, args=rest, prog=f"vggd {name}", config=(tyro.conf.FlagCreatePairsOff,))
