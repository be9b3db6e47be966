"""From `--data` to folders."""

import os
from pathlib import Path

from vggd_ns.support.errors import VggdError, suggest


def find_data(name: Path | None) -> Path:
    if name is None:
        raise VggdError("No data was given. Pass --data with a dataset's folder; `vggd demo` needs none.")
    root = os.environ.get("NUSCENES_ROOT")
    places = [name.expanduser(), Path("data") / name, *([Path(root)] if root and str(name) == "nuscenes" else [])]
    for place in places:
        if place.is_dir():
            return Path(os.path.abspath(place))  # noqa: PTH100 - a symlink keeps its name, which names the run
    tried = " or ".join(dict.fromkeys(str(place.absolute()) for place in places[:2]))
    raise VggdError(
        f"There is no folder {tried}, and NUSCENES_ROOT (used for `--data nuscenes`) is {root or 'not set'}. "
        "Pass --data with the folder that holds v1.0-trainval or v1.0-mini. If a run's data has moved, set VGGD_DATA."
    )


def _holds_data(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("sample_data.json", "bins_val_3.2m.json"))  # noqa: PTH113


def find_tables(folder: Path, version: str | None) -> tuple[Path, Path]:
    """The dataset's root, and its folder of tables or of Omni-Scene's bin lists. `folder` may be either."""
    if _holds_data(folder):
        beside = any((folder.parent / name).is_dir() for name in ("samples", "samples_small"))
        return (folder if beside or not folder.is_symlink() else folder.resolve()).parent, folder
    versions = sorted(child.name for child in folder.iterdir() if _holds_data(child))
    if not versions:
        raise VggdError(
            f"{folder} has no folder of nuScenes tables (such as v1.0-mini/sample_data.json). "
            "Unpack the metadata archive there, or write your own drives as docs/data.md shows."
        )
    if version is not None and version not in versions:
        raise VggdError(f"{folder} has no version {version!r}. {suggest(version, versions)}")
    versions = [name for name in versions if name != "v1.0-test"] or versions  # It has no train or val scene.
    if version is None and len(versions) > 1:
        raise VggdError(
            f"{folder} holds {' and '.join(versions)}. Choose one with --pipeline.datamanager.version "
            "(--version for `vggd` commands), or give its folder as --data."
        )
    return folder, folder / (version or versions[0])
