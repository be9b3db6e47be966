"""Choosing the subcommand."""

import sys
from importlib import import_module

from vggd_ns.errors import VggdError, exit_on_user_error, suggest

COMMANDS = {
    "demo": "the whole job on a generated street, with no dataset",
    "inspect": "what a dataset holds, and what is left out",
    "check": "a few minutes' proof that a long run will work",
    "train": "ns-train with the settings of a YAML file",
    "eval": "score a run: on other data, a subset or several GPUs",
    "report": "one table and picture of several evaluated runs",
    "reconstruct": "one frame to a PLY, a preview and a fly-through",
    "replay": "a whole drive from a moved or different rig",
    "label": "depth labels from Metric3D-v2 or Depth Anything V2",
}


@exit_on_user_error()
def main(arguments: list[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        lines = (f"  {command:<12} {job}" for command, job in COMMANDS.items())
        print("usage: vggd COMMAND [--help]", "", "A car's cameras to 3D Gaussians in one pass.", "", *lines, sep="\n")
        return
    if name not in COMMANDS:
        raise VggdError(f"There is no command {name!r}. {suggest(name, COMMANDS)}")
    command = import_module(f"vggd_ns.cli.{name}")
    try:
        if name == "train":  # Its flags are ns-train's.
            command.run(rest)
        else:
            import tyro

            tyro.cli(command.run, args=rest, prog=f"vggd {name}", config=(tyro.conf.FlagCreatePairsOff,))
    except KeyboardInterrupt:
        raise SystemExit(130) from None
