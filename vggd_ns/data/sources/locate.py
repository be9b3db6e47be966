"""From `--data` to folders."""

import os
from pathlib import Path

from vggd_ns.data.containers.members import CONTAINERS
from vggd_ns.support.errors import VggdError, suggest

RELEASE_LIST = "bins_val_3.2m.json"
RELEASE_BINS = "bin_infos_3.2m"
SAMPLE = Path(__file__).parents[1] / "sample"
_TRY_SAMPLE = "To try it without data of your own, pass `--data sample`."


def find_data(name: Path | None) -> Path:
    if name is None:
        raise VggdError(f"No data was given. Pass --data with a dataset's folder. {_TRY_SAMPLE}")
    root = os.environ.get("NUSCENES_ROOT")
    places = [name.expanduser(), Path("data") / name, *([Path(root)] if root and str(name) == "nuscenes" else [])]
    for place in places:
        if place.exists():
            return Path(os.path.abspath(place))  # noqa: PTH100 - a symlink keeps its name, which names the run
    if str(name) == SAMPLE.name:
        return SAMPLE
    kind = "file" if name.suffix in (".json", *CONTAINERS) else "folder"
    tried = " or ".join(dict.fromkeys(str(place.absolute()) for place in places[:2]))
    raise VggdError(
        f"There is no {kind} {tried}, and NUSCENES_ROOT (used for `--data nuscenes`) is {root or 'not set'}. "
        "Pass --data with a dataset's folder, or a drives.json. If a run's data has moved, set VGGD_DATA. "
        + _TRY_SAMPLE
    )


def find_listing(path: Path, name: str) -> Path | None:
    """`path` itself if it is a file but no container, or else the file of this name in it."""
    return next((file for file in (path, path / name) if file.is_file() and file.suffix not in CONTAINERS), None)


def _holds_data(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("sample_data.json", RELEASE_LIST, RELEASE_BINS))  # noqa: PTH110


def find_tables(folder: Path, version: str | None) -> tuple[Path, Path] | None:
    """The dataset's root, and its folder of tables or of Omni-Scene's bin lists. `folder` may be either."""
    if not folder.is_dir():
        return None
    if _holds_data(folder):
        if version not in (None, folder.name):
            raise VggdError(f"{folder} is not the version {version!r}. Give the dataset's root, or no version.")
        beside = any((folder.parent / name).is_dir() for name in ("samples", "samples_small"))
        return (folder if beside or not folder.is_symlink() else folder.resolve()).parent, folder
    versions = sorted(child.name for child in folder.iterdir() if _holds_data(child))
    if not versions:
        return None
    if version is not None and version not in versions:
        raise VggdError(f"{folder} has no version {version!r}. {suggest(version, versions)}")
    versions = [name for name in versions if name != "v1.0-test"] or versions  # It has no train or val scene.
    if version is None and len(versions) > 1:
        raise VggdError(
            f"{folder} holds {' and '.join(versions)}. Choose one with --pipeline.datamanager.version "
            "(--version for `vggd` commands), or give its folder as --data."
        )
    return folder, folder / (version or versions[0])
