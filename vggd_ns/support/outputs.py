"""A command's output folder: one writer at a time, and earlier output stays until the new is whole."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vggd_ns.support.console import showing_as
from vggd_ns.support.errors import DISK_LIMITS, VggdError
from vggd_ns.support.manifests import Manifest

_LOCK, _STAGING = ".vggd-lock", ".vggd-new"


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
    """Yield an empty folder to write the files `names` into. On success each replaces the file of its name."""
    with exclusive(folder):
        refuse_existing(folder, names, overwrite)
        if taken := [folder / name for name in names if (folder / name).is_dir()]:
            raise VggdError(f"{taken[0]} is a folder, and is never replaced. Rename it, or choose another output.")
        with _staging(folder, folder / _STAGING) as staging:
            yield staging
            for path in list(staging.iterdir()):
                path.replace(folder / path.name)


@contextmanager
def replacing_tree(
    manifest: Manifest, index: str, unrecorded: Callable[[Path], Sequence[str]], overwrite: bool
) -> Iterator[Path]:
    """Yield an empty folder to write any files into. On success they replace those that the same job wrote before.

    `index` is the file that marks the output as whole. `unrecorded` lists the files of an output that has an index
    but no manifest, as earlier releases left it, and ends with the one that was written last.
    """
    folder = manifest.folder
    place = folder / f"{_STAGING}-{manifest.job}"
    with exclusive(folder):
        if manifest.is_pending():
            manifest.finish_publishing(place, index)
            shutil.rmtree(place, ignore_errors=True)
        refuse_existing(folder, [index], overwrite)
        with _staging(folder, place, keep=manifest.is_pending) as staging:
            yield staging
            if (folder / index).exists() and not manifest.exists():
                manifest.adopt(unrecorded(folder))
            manifest.publish(staging, index)


@contextmanager
def _staging(folder: Path, staging: Path, keep: Callable[[], bool] = lambda: False) -> Iterator[Path]:
    """Messages name its files by the places that they will have in `folder`."""
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        with showing_as(staging, folder):
            yield staging
    except VggdError as error:
        raise VggdError(str(error).replace(str(staging), str(folder))) from None
    except OSError as error:
        if error.errno not in DISK_LIMITS:
            raise
        raise VggdError(
            f"Cannot write to {folder}: {error.strerror or error}. Earlier files are untouched. "
            "Free some space or choose another folder."
        ) from None
    finally:
        if not keep():
            shutil.rmtree(staging, ignore_errors=True)
