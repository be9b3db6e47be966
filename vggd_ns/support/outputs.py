"""A command's output folder: one writer at a time, and earlier output stays until the new is whole."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vggd_ns.support.errors import VggdError

_LOCK, _NEW, _OLD = ".vggd-lock", ".vggd-new", ".vggd-old"


def refuse_existing(folder: Path, names: Sequence[str], overwrite: bool) -> None:
    for name in names:
        if os.path.lexists(folder / name) and not overwrite:
            raise VggdError(f"{folder / name} exists. Choose another output, or pass --overwrite.")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make `folder`, and refuse every other process that asks for it meanwhile. A killed process holds nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise VggdError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()


@contextmanager
def replacing(folder: Path, names: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder to write `names` into. On success they replace those in `folder`, and nothing else."""
    with exclusive(folder):
        _undo_broken_swap(folder)
        refuse_existing(folder, names, overwrite)
        staging = folder / _NEW
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
            swap(staging, folder, names)
        except VggdError as error:
            raise VggdError(str(error).replace(str(staging), str(folder))) from None
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def swap(staging: Path, folder: Path, names: Sequence[str]) -> None:
    """Put the `names` of `staging` in place of those in `folder`, by renaming alone. Hold the folder exclusively."""
    old = folder / _OLD
    old.mkdir(exist_ok=True)
    for name in names:
        if os.path.lexists(folder / name):
            (folder / name).rename(old / name)
        if os.path.lexists(staging / name):
            (staging / name).rename(folder / name)
    shutil.rmtree(old)


def _undo_broken_swap(folder: Path) -> None:
    """After a kill in the middle of a swap, bring back what was moved aside and not replaced."""
    old = folder / _OLD
    for path in old.glob("*"):
        if not os.path.lexists(folder / path.name):
            path.rename(folder / path.name)
    shutil.rmtree(old, ignore_errors=True)
