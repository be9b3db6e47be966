"""One process trains in a run's folder at a time, and none replaces a model that it does not resume."""

import atexit
from contextlib import ExitStack
from pathlib import Path

from vggd_ns.runs import checkpoints
from vggd_ns.runs.model_folder import FOLDER, WEIGHTS
from vggd_ns.support.errors import VggdError
from vggd_ns.support.outputs import exclusive

_held: dict[Path, ExitStack] = {}
"""Not on the run's settings, since those are pickled for each GPU's process."""


def claim(run: Path, checkpoint_folder: Path, resuming: bool) -> None:
    """Make the folder, and hold it until `release` or the end of this process."""
    with ExitStack() as lock:
        lock.enter_context(exclusive(run))
        has_checkpoint = bool(checkpoints.listed(checkpoint_folder))
        if has_checkpoint and not resuming:
            raise VggdError(
                f"{run} holds a trained run. Resume it with --load-config and its own config.yml, "
                "or start another with a new timestamp."
            )
        if not has_checkpoint and (run / FOLDER / WEIGHTS).exists():
            raise VggdError(
                f"{run} holds a trained model, but no checkpoint to resume from, and training would replace it. "
                f"Start another run with a new timestamp; `--load-model {run}` begins it from this model."
            )
        _held[run] = lock.pop_all()
    atexit.register(release, run)


def release(run: Path) -> None:
    if (lock := _held.pop(run, None)) is not None:
        lock.close()
