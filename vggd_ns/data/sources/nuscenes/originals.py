"""A replay's side table: the source's name for each scene, sensor and category that has one of nuScenes'."""

from pathlib import Path

import msgspec

from vggd_ns.data.sources.nuscenes.rows import read_rows

ORIGINALS = "originals"


class _Original(msgspec.Struct):
    table: str
    name: str
    original: str


def renamed_scenes(folder: Path) -> dict[str, str]:
    """Their names in the tables, by their original ones."""
    if not (folder / f"{ORIGINALS}.json").is_file():
        return {}
    return {row.original: row.name for row in read_rows(folder, ORIGINALS, _Original) if row.table == "scene"}
